"""Whether probabilities that miss a sum of 1 do so by rounding, or because one is missing."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

MOST_DIGITS = 6  # single precision holds no more
MOST_MISS = 0.02  # however coarse the digits
FEWEST_SIGNIFICANT = 3  # so that 0.9 and 0.08 do not pass for numbers rounded to one digit


def _decimals(numbers: NDArray[np.float64]) -> NDArray[np.int64]:
    exact = [np.isclose(numbers, numbers.round(k), 2e-7, 0) for k in range(MOST_DIGITS)]
    return MOST_DIGITS - np.sum(exact, axis=0)


def sums_to_one(
    row: NDArray[Any], probability: NDArray[np.float64], rows: int, printed: Any = 0
) -> NDArray[np.bool_]:
    """For each of the `rows`, whether rounding its entries to their digits explains their sum.

    Three times 0.33 passes, and a lone 0.98 does not. A row is rounded to a number of decimals, to
    a number of significant digits, or to half precision. `printed` gives each entry's decimals
    where a file shows them, since a number forgets its trailing zeros.
    """
    miss = np.abs(np.bincount(row, np.where(probability >= 0, probability, np.nan), rows) - 1)
    least = 10.0**-MOST_DIGITS / 2
    doubtful = ((least < miss) & (miss <= MOST_MISS + 1e-12))[row] & (probability > 1e-30)
    row, p = row[doubtful], probability[doubtful]

    def most(values: NDArray[Any]) -> NDArray[Any]:
        largest = np.zeros(rows)
        np.maximum.at(largest, row, values)
        return largest[row]

    size = 10 ** np.ceil(np.log10(p))
    decimals = most(np.maximum(_decimals(p), np.broadcast_to(printed, doubtful.shape)[doubtful]))
    significant = np.maximum(most(_decimals(p / size)), FEWEST_SIGNIFICANT)
    half = np.where(most(p != p.astype(np.float16)), 0, p * np.finfo(np.float16).eps)
    step = np.max([10**-decimals, size * 10**-significant, half], axis=0)
    return miss <= np.maximum(np.bincount(row, step / 2, rows), least) + 1e-12


def rows_sum_to_one(table: NDArray[Any]) -> NDArray[np.bool_]:
    """`sums_to_one` for the rows of a matrix."""
    row, column = np.nonzero(table)
    return sums_to_one(row, table[row, column].astype(np.float64), len(table))
