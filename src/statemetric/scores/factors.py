"""The true factors behind the rows, each with its name."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from statemetric.buffers.buffer import Buffer
from statemetric.buffers.factors import read_factors
from statemetric.errors import InputError, notice
from statemetric.scores.inputs import as_table
from statemetric.scores.references import Pairs, Reference, pair_distances

MOST_CLASSES = 50


@dataclass(frozen=True, eq=False)
class Factor:
    name: str  # its position, if it was given none
    values: NDArray[np.float64]  # one per row; for words, positions in `words`
    words: tuple[str, ...] = ()  # categories, which have no order and no size

    @cached_property
    def count(self) -> int:
        return len(np.unique(self.values))

    @cached_property
    def is_discrete(self) -> bool:
        """Words, whole numbers with few values, or a few values that come up again and again."""
        whole = bool((self.values == np.round(self.values)).all())
        repeated = whole or 5 * self.count <= len(self.values)
        return bool(self.words) or (self.count <= MOST_CLASSES and repeated)

    @property
    def target(self) -> NDArray[Any]:
        """For a probe: classes, or a column of numbers."""
        return self.values.astype(int) if self.words else self.values[:, None]


Factors = tuple[Factor, ...]


def as_factors(given: Any, rows: int) -> Factors:
    """From an array, a dict of columns, a data frame or a buffer."""
    if isinstance(given, tuple) and given and isinstance(given[0], Factor):
        return given
    if hasattr(given, "detach"):
        given = as_table("factors", given)
    elif isinstance(given, list) and given and isinstance(given[0], Mapping):  # as infos give them
        given = {key: [row.get(key) for row in given] for key in given[0]}
    if isinstance(given, Buffer):
        if given.factors is None:
            raise InputError(f"{given!r} has no factors. Give them as an array or a table.")
        values, names, words = given.factors, given.factor_names, given.factor_words
    elif isinstance(name := getattr(given, "name", None), str):  # one column of a data frame
        values, names, words = read_factors({name: given})
    else:
        values, names, words = read_factors(given)
    if len(values) != rows:
        raise InputError(f"The factors have shape {values.shape}, but need {rows} rows.")
    factors = []
    for i, column in enumerate(values.T):
        name = names[i] if names else str(i)
        factor = Factor(name, column.astype(float), words[i] if words else ())
        for row in np.flatnonzero(~np.isfinite(factor.values))[:1]:
            raise InputError(
                f"The factors hold {column[row]} in row {row}, column {name}. "
                "Remove that row, or fix what produced it."
            )
        if not 1e-100 <= (np.abs(factor.values).max() or 1) <= 1e100:
            raise InputError(f"The size of factor {name} is not from 1e-100 to 1e100. Rescale it.")
        if factor.words and factor.count == rows > 2 and values.shape[1] > 1:
            notice(f"{name} has different text in every row, so it was left out.")
        else:
            factors.append(factor)
    if not factors:
        raise InputError("No text factor has the same value twice. Give numbers, or categories.")
    return tuple(factors)


def factor_reference(factors: Factors, pairs: Pairs) -> Reference:
    """L1. Any two categories are 1 apart, as neighbouring whole numbers are."""
    distances = np.zeros(len(pairs.first))
    if numbers := [factor.values for factor in factors if not factor.words]:
        distances = pair_distances(np.column_stack(numbers), pairs, 1)
    for factor in factors:
        if factor.words:
            distances += factor.values[pairs.first] != factor.values[pairs.second]
    return Reference(pairs, distances)
