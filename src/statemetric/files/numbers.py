"""Numbers as people type them: decimal commas, grouped digits, fractions, percentages."""

import re
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from statemetric.errors import InputError

_TIDY = str.maketrans(
    {"−": "-", "–": "-", "－": "-", "．": ".", "’": None, "'": None, "\xa0": " ", "\u202f": " "}
)
_GROUPED = {m: re.compile(rf"[+-]?[1-9]\d{{0,2}}(\{m}\d{{3}})+") for m in ".,"}
_SPACED = re.compile(r"[+-]?[1-9]\d{0,2}( \d{3})+([.,]\d*)?")


class _AmbiguousError(ValueError):
    pass


def _tidy(cell: str) -> str:
    cell = cell.translate(_TIDY).strip()
    if cell.startswith("(") and cell.endswith(")"):  # an accountant's minus
        cell = "-" + cell[1:-1]
    return cell.replace(" ", "") if _SPACED.fullmatch(cell) else cell


def _decimal_mark(cell: str) -> str | None:
    """The mark that this cell alone proves to be the decimal one."""
    marks = [mark for mark in ".," if mark in cell]
    if len(marks) == 2:
        return max(marks, key=cell.rfind)
    if marks and not _GROUPED[marks[0]].fullmatch(cell):
        return marks[0]
    return None


def _parse(cell: str, decimal: str | None) -> float:
    if cell.endswith("%"):
        return _parse(cell[:-1].strip(), decimal) / 100
    if fraction := re.fullmatch(r"([+-]?\d+) ?/ ?([1-9]\d*)", cell):
        return int(fraction[1]) / int(fraction[2])
    if "." not in cell and "," not in cell:
        return float(cell.replace("_", "?"))
    mark = _decimal_mark(cell) or decimal
    if mark is None:
        raise _AmbiguousError
    group = "," if mark == "." else "."
    whole, *rest = cell.split(mark)
    if group in whole and not _GROUPED[group].fullmatch(whole):
        raise ValueError(cell)
    return float(".".join([whole.replace(group, ""), *rest]))


def is_number(cell: str) -> bool:
    try:
        _parse(_tidy(cell), ".")
    except ValueError:
        return False
    return True


def parse_numbers(
    cells: NDArray[np.object_], separator: str, place: Callable[[int], str]
) -> NDArray[np.float64]:
    """Read cells of one table, which share a decimal mark. `place(i)` says where cell i is."""
    try:
        return cells.astype(np.float64)
    except ValueError:
        tidied = [_tidy(cell) for cell in cells]
    proven = {_decimal_mark(cell) for cell in tidied} - {None}
    if proven:
        decimal = proven.pop() if len(proven) == 1 else None
    elif any("," in cell for cell in tidied):
        decimal = "," if separator == ";" else None  # semicolons exist to free the comma
    else:
        decimal = "."
    values = np.empty(len(cells))
    for i, cell in enumerate(tidied):
        try:
            values[i] = _parse(cell, decimal)
        except _AmbiguousError:
            raise InputError(
                f"{place(i)}: {cells[i]!r} could have a decimal mark or a thousands separator. "
                "Write numbers with a decimal point and no separator."
            ) from None
        except ValueError:
            found = f"{cells[i]!r} is not a number" if cell else "the cell is empty"
            raise InputError(f"{place(i)}: {found}. Give a number, or remove the row.") from None
    return values
