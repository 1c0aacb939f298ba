"""A table of factors, whose columns hold numbers or words."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from statemetric.errors import InputError
from statemetric.files.atomic import PathLike
from statemetric.files.matrices import Cells, index_columns, read_cells, state_column
from statemetric.files.numbers import is_number
from statemetric.files.tables import plain_name

MISSING = ("", "na", "nan", "null")  # as plain names, so "#N/A" and "-" are among them


class FactorTable(NamedTuple):
    columns: dict[str, NDArray[Any]]
    states: list[str] | None  # the rows' names, where a column has them


def _holds_words(cells: list[str]) -> bool:
    """By majority, so that a slip among numbers is reported and does not make them categories."""
    sample = cells[:: -(-len(cells) // 1000)]
    numbers = sum(map(is_number, sample))
    words = sum(not is_number(cell) and plain_name(cell) not in MISSING for cell in sample)
    return words > numbers or not numbers


def _words(table: Cells, i: int) -> NDArray[np.str_]:
    for row in table.rows:
        if not row.cells[i]:
            raise InputError(
                f"{table.path}, line {row.line}, column {i + 1}: the cell is empty. "
                "Give a word, or remove the row."
            )
    return np.array(table.column(i))


def read_factor_table(path: PathLike, rows: int) -> FactorTable:
    table = read_cells(path, rows, words=True)
    kept, label = list(range(len(table.names))), None
    if len(kept) > 1:
        label, index = state_column(table), index_columns(table, ("index", "idx"))
        kept = [i for i in kept if i not in index and i != label and any(table.column(i))]
    if not kept:
        raise InputError(f"{path} has no column of factors, only an index or the states.")
    numeric = [i for i in kept if not _holds_words(table.column(i))]
    numbers = dict(zip(numeric, table.numbers(numeric).T, strict=True))
    columns: dict[str, NDArray[Any]] = {}
    for position, i in enumerate(kept):
        name = table.header[i] if table.header and table.header[i] else str(position)
        if name in columns:
            raise InputError(f'{path} has two columns named "{name}". Rename or remove one.')
        columns[name] = numbers[i] if i in numbers else _words(table, i)
    return FactorTable(columns, None if label is None else table.column(label))
