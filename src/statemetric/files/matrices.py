"""One array from any file: `.npy`, `.npz`, safetensors, or a table of numbers."""

import contextlib
from collections import Counter
from collections.abc import Container, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from statemetric.errors import InputError, notice
from statemetric.files.archives import existing_file, read_npy, read_npz
from statemetric.files.atomic import PathLike
from statemetric.files.numbers import is_number, parse_numbers
from statemetric.files.tables import (
    INDEX_HEADERS,
    MissingColumnError,
    Row,
    is_comment,
    plain_name,
    read_columns,
    sniff_separator,
    split_rows,
)
from statemetric.files.text import read_text

SUMMARIES = ("total", "grandtotal", "sum", "mean", "average")
STATE_HEADERS = ("state", "states", "stateid", "statename")
_PICKLES = {".pkl", ".pickle", ".pt", ".pth", ".joblib"}


class Matrix(NamedTuple):
    values: NDArray[Any]
    states: list[str] | None = None  # the rows' names, where a table has a column for them
    columns: list[str] | None = None  # from a table's header
    lines: Sequence[int] = ()  # of a table's rows in its file


def read_matrix(path: PathLike, name: str, rows: int | None = None) -> Matrix:
    """`name` picks among several arrays; `rows`, where known, settles what a header is."""
    array = read_binary(existing_file(path), name)
    return _read_table(path, rows) if array is None else Matrix(array)


def read_labels(path: PathLike, name: str, rows: int) -> NDArray[Any]:
    """One name or number per row, for `rows` rows."""
    array = read_binary(existing_file(path), name)
    if array is not None:
        return array
    text = read_text(path)
    table = _without_comments(path, text, sniff_separator(path, text))
    if len(table) > rows:
        with contextlib.suppress(MissingColumnError):
            return np.array(read_columns(path, {"state": STATE_HEADERS}, ["state"]).cells["state"])
    if len(table) == 1:
        return np.array(table[0].cells)
    above = table[: len(table) - rows]
    if len(above) <= 3 and all(not is_number(r.cells[-1]) or r.cells[-1] == "0" for r in above):
        table = table[-rows:]
    if len(table[-1].cells) > 2:
        raise InputError(f'{path} has several columns. Name the one to use "state".')
    return np.array([row.cells[-1] for row in table])


def read_binary(path: Path, name: str) -> NDArray[Any] | None:
    suffix = path.suffix.lower()
    if suffix in _PICKLES:
        raise InputError(f"{path} is a pickle, which is never loaded. Save it with numpy.save.")
    if suffix == ".npy":
        return read_npy(path)
    if suffix == ".npz":
        arrays = read_npz(path, only={name})
        arrays = read_npz(path) if name not in arrays and len(arrays) == 1 else arrays
    elif suffix == ".safetensors":
        arrays = _read_safetensors(path)
    else:
        return None
    if name not in arrays and len(arrays) != 1:
        raise InputError(
            f"{path} holds {', '.join(arrays) or 'no arrays'}. "
            f'Name the one to use "{name}", or save it alone.'
        )
    return arrays[name] if name in arrays else next(iter(arrays.values()))


def _read_safetensors(path: Path) -> dict[str, NDArray[Any]]:
    import safetensors

    def decode(tensor: dict[str, Any]) -> NDArray[Any]:
        kind, data = tensor["dtype"], tensor["data"]
        if kind == "BF16":  # the upper half of a float32, which NumPy has no type for
            return (np.frombuffer(data, "<u2").astype(np.uint32) << 16).view(np.float32)
        code = "?" if kind == "BOOL" else f"<{kind[0].lower()}{int(kind[1:]) // 8}"
        return np.frombuffer(data, code)

    try:
        tensors = safetensors.deserialize(path.read_bytes())
        return {key: decode(tensor).reshape(tensor["shape"]) for key, tensor in tensors}
    except (safetensors.SafetensorError, ValueError) as error:
        raise InputError(f"{path} is not a readable safetensors file ({error}).") from error


def _without_comments(path: PathLike, text: str, separator: str | None) -> list[Row]:
    rows = [row for row in split_rows(path, text, separator) if not is_comment(row)]
    if not rows:
        raise InputError(f"{path} is empty.")
    while not any(row.cells[0] for row in rows):  # a table that starts in column B
        rows = [Row(row.line, row.cells[1:]) for row in rows]
    return rows


def _counts_up(cells: Sequence[str], starts: tuple[int, ...] = (0, 1)) -> bool:
    return any(all(cell == str(i) for i, cell in enumerate(cells, start)) for start in starts)


def _all_whole(rows: list[Row], skip: int = 0) -> bool:
    return all(cell.lstrip("+-").isdigit() for row in rows[:1000] for cell in row.cells[skip:])


def _split_header(
    rows: list[Row], expected: int | None, words: bool
) -> tuple[list[str] | None, list[Row]]:
    width = Counter(len(row.cells) for row in reversed(rows)).most_common(1)[0][0]

    def is_data(row: Row) -> bool:
        values = row.cells[1:] or row.cells  # the first cell may be a name
        if words and is_number(row.cells[0]):
            return True
        # A row of numbers with one bad cell is data, so that its error is reported.
        return any(map(is_number, values)) and (len(row.cells) == width or is_number(row.cells[0]))

    start = next((i for i, row in enumerate(rows) if is_data(row)), len(rows))
    if words and start == len(rows):  # nothing but their count tells words from a header
        full = next(i for i, row in enumerate(rows) if len(row.cells) == width)
        start = full + (len(rows) - full != expected)
    body = rows[start:]
    if len(body) > 1:
        # pandas names unnamed columns 0, 1, 2, ...
        first = body[0].cells
        indexed = width > 1 and not is_number(first[0]) and _counts_up(first[1:], (0,))
        indexed = indexed and plain_name(first[0]) in INDEX_HEADERS + STATE_HEADERS
        surplus = len(body) == expected + 1 if expected else not _all_whole(body[1:])
        if indexed or (_counts_up(first, (0,)) and surplus and start == 0):
            return first, body[1:]
    # Of the rows above the data, the header is the fullest: a title or a row of units has gaps.
    above = [row.cells for row in reversed(rows[:start]) if len(row.cells) >= width - 1]
    if header := max(above, key=lambda cells: sum(map(bool, map(plain_name, cells))), default=None):
        body = [row for row in body if row.cells != header]
        if len(header) == width or len(header) > width > 1:
            return header, body
        if len(header) == width - 1 > 1 and _counts_up([row.cells[0] for row in body]):
            return ["", *header], body  # R gives its row names no heading
    return None, body


def _commented_header(
    path: PathLike, text: str, separator: str | None, first: Row
) -> list[str] | None:
    """`numpy.savetxt` writes its header as a comment, right above the data."""
    above = text.split("\n", first.line - 1)[-2:-1]
    if not above or not above[0].startswith("#"):
        return None
    for row in split_rows(path, above[0].lstrip("# "), separator):
        # It may be prose, so it only gives names, and never takes a column away.
        names = {plain_name(cell) for cell in row.cells if not is_number(cell)}
        if len(names - {*INDEX_HEADERS, *STATE_HEADERS}) == len(row.cells) == len(first.cells):
            return row.cells
    return None


class Cells(NamedTuple):
    """A table's rows, all of one width, under its header."""

    path: PathLike
    separator: str | None
    header: list[str] | None
    rows: list[Row]

    @property
    def names(self) -> list[str]:
        return (
            list(map(plain_name, self.header)) if self.header else ["?"] * len(self.rows[0].cells)
        )

    def column(self, i: int) -> list[str]:
        return [row.cells[i] for row in self.rows]

    def title(self, i: int) -> str:
        return f'column "{self.header[i]}"' if self.header else f"column {i + 1}"

    def numbers(self, kept: list[int]) -> NDArray[np.float64]:
        def place(i: int) -> str:
            row, column = divmod(i, len(kept))
            return f"{self.path}, line {self.rows[row].line}, column {kept[column] + 1}"

        cells = [row.cells[i] for row in self.rows for i in kept]
        values = parse_numbers(cells, self.separator, place)
        for bad in np.flatnonzero(~np.isfinite(values))[:1]:
            raise InputError(f"{place(bad)}: {values[bad]} is not a finite number. Fix the row.")
        return values.reshape(len(self.rows), len(kept))


def read_cells(path: PathLike, expected: int | None, words: bool = False) -> Cells:
    """`expected` rows settle what a header is. With `words`, a row need not hold a number."""
    text = read_text(path)
    separator = sniff_separator(path, text, words)
    header, rows = _split_header(_without_comments(path, text, separator), expected, words)
    if not rows:
        raise InputError(f"{path} has no rows of numbers.")
    if words and header is None:
        header = _commented_header(path, text, separator, rows[0])
    width = len(header or rows[0].cells)
    for row in rows:
        if len(row.cells) != width:
            raise InputError(
                f"{path}, line {row.line}: {len(row.cells)} cells where {width} are expected. "
                "Complete or remove the row, and put quotes around decimal commas."
            )
    return Cells(path, separator, header, rows)


def _is_shuffled(index: list[str]) -> bool:
    numbers = [int(cell) for cell in index if cell.isdecimal()]
    return len(set(numbers)) == len(index) and numbers != sorted(numbers)


def index_columns(table: Cells, repeating: Container[str]) -> set[int]:
    """Columns that only number the rows. Those headed as in `repeating` may hold a value twice."""
    names, rows = table.names, table.rows
    if table.header is None:
        if len(rows) > 2 and _counts_up(table.column(0)) and not _all_whole(rows, skip=1):
            notice(f"{table.path}: the first column counts the rows, so it was read as an index.")
            return {0}
        return set()
    index = set()
    for i, name in enumerate(names):
        if name == "unnamed0" or (i == 0 and not table.header[0].strip("#")):  # as pandas writes
            index.add(i)
        elif name and name in INDEX_HEADERS:
            in_a_grid = name == "row" and not {"col", "column"}.isdisjoint(names)
            if not in_a_grid and (name in repeating or len(set(table.column(i))) == len(rows)):
                notice(
                    f"{table.path}: {table.title(i)} was read as an index, and left out. "
                    "Rename it if it holds values."
                )
                index.add(i)
    if any(_is_shuffled(table.column(i)) for i in index) and state_column(table) is None:
        notice(
            f"{table.path}: its index is out of order, and the rows were taken as they stand. "
            "If the index tells which row each belongs to, sort the table by it."
        )
    return index


def state_column(table: Cells) -> int | None:
    return next((i for i, name in enumerate(table.names) if name in STATE_HEADERS), None)


def _ends_in_summary(values: NDArray[np.float64], label: str) -> bool:
    """Whether the last row is a spreadsheet's sum or mean of the others, by name and by value."""
    if plain_name(label) not in SUMMARIES or len(values) < 3:
        return False
    total = values[:-1].sum(0)
    return any(np.allclose(values[-1], total / n, 0.01, 0.01) for n in (1, len(values) - 1))


def _read_table(path: PathLike, expected: int | None) -> Matrix:
    table = read_cells(path, expected)
    kept, label = list(range(len(table.names))), None
    if len(kept) > 1:
        columns = zip(*(row.cells for row in table.rows[:1000]), strict=True)
        text = {i for i, c in enumerate(columns) if any(c) and not any(map(is_number, c))}
        if (label := state_column(table)) is None and 0 in text:
            label = 0
        index = index_columns(table, ("index", "idx", "id"))
        kept = [i for i in kept if i not in index | text and i != label]
        for i in sorted(text - index - {label}):
            notice(f"{path}: {table.title(i)} holds text, not numbers, and was left out.")
    if not kept:
        raise InputError(f"{path} has no column of numbers.")
    values, states = table.numbers(kept), None if label is None else table.column(label)
    if states and _ends_in_summary(values, states[-1]):
        notice(f'{path}, line {table.rows[-1].line}: the row "{states[-1]}" was left out.')
        values, states = values[:-1], states[:-1]
    lines = [row.line for row in table.rows[: len(values)]]
    return Matrix(values, states, table.header and [table.header[i] for i in kept], lines)
