"""Numbers as people type them: decimal commas, grouped digits, fractions, percentages."""

import re
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from statemetric.errors import InputError

_TIDY = str.maketrans("−–－．\xa0\u202f", "---.  ", "’'")
_GROUPED = {m: re.compile(rf"[+-]?[1-9]\d{{0,2}}(\{m}\d{{3}})+") for m in ".,"}
_SPACED = re.compile(r"[+-]?[1-9]\d{0,2}( \d{3})+([.,]\d*)?")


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
    return marks[0] if marks and not _GROUPED[marks[0]].fullmatch(cell) else None


def _parse(cell: str, decimal: str) -> float:
    if cell.endswith("%"):
        return _parse(cell[:-1].strip(), decimal) / 100
    if fraction := re.fullmatch(r"([+-]?\d+) ?/ ?([1-9]\d*)", cell):
        return int(fraction[1]) / int(fraction[2])
    mark = _decimal_mark(cell) or decimal
    group = "," if mark == "." else "."
    whole, *rest = cell.split(mark)
    if "_" in cell or (group in whole and not _GROUPED[group].fullmatch(whole)):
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
    marks = {_decimal_mark(cell) for cell in tidied} - {None}
    if not marks and not any("," in cell for cell in tidied):
        marks = {"."}
    elif not marks and separator == ";":  # semicolons exist to free the comma
        marks = {","}
    decimal = marks.pop() if len(marks) == 1 else None
    values = np.empty(len(cells))
    for i, cell in enumerate(tidied):
        if not decimal and any(form.fullmatch(cell.rstrip("% ")) for form in _GROUPED.values()):
            raise InputError(
                f"{place(i)}: {cells[i]!r} could have a decimal mark or a thousands separator. "
                "Write numbers with a decimal point and no separator."
            )
        try:
            values[i] = _parse(cell, decimal or ".")
        except ValueError:
            found = f"{cells[i]!r} is not a number" if cell else "the cell is empty"
            raise InputError(f"{place(i)}: {found}. Give a number, or remove the row.") from None
    return values
