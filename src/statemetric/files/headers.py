"""Finding the data in a table that may have a title, a header and an index, or none of them."""

from collections import Counter
from collections.abc import Container, Iterable
from dataclasses import replace

import numpy as np

from statemetric.errors import InputError, notice
from statemetric.files.atomic import PathLike
from statemetric.files.numbers import is_number
from statemetric.files.tables import INDEX_HEADERS, Table, find_separator, plain_name, split
from statemetric.files.text import read_text

STATE_HEADERS = ("state", "states", "stateid", "statename")
COUNTER_HEADERS = ("no", "nr", "n", "number", "step", "steps", "timestep", "t", "frame", "sample")


def filled_rows(path: PathLike, text: str, words: bool = False) -> Table:
    """Without comments, and without the empty columns before a table that starts in column B."""
    table = split(path, text, find_separator(path, text, words)).without_comments()
    if not table:
        raise InputError(f"{path} is empty.")
    return replace(table, cells=table.cells[:, (table.cells != "").any(0).argmax() :])


def _counts_up(cells: Iterable[str], starts: tuple[int, ...] = (0, 1)) -> bool:
    return any(all(cell == str(i) for i, cell in enumerate(cells, start)) for start in starts)


def _all_whole(cells: np.ndarray) -> bool:
    return all(cell.lstrip("+-").isdigit() for cell in cells[:1000].flat if cell)


def _under_header(table: Table, expected: int | None, words: bool) -> Table:
    width, n = Counter(table.widths[::-1].tolist()).most_common(1)[0][0], len(table)

    def is_data(row: list[str]) -> bool:
        # The first cell may be a name. A row with one bad cell is data, so that it is reported.
        numeric = any(map(is_number, row[1:] or row))
        return (words or numeric) if is_number(row[0]) else numeric and len(row) == width

    start = next((i for i in range(n) if is_data(table.row(i))), n)
    if words and start == n:  # nothing but their count tells words from a header
        full = int((table.widths == width).argmax())
        start = full + (n - full != expected)
    body = table.take(slice(start, None))
    if len(body) > 1:  # pandas names unnamed columns 0, 1, 2, ...
        first = table.row(start)
        indexed = width > 1 and plain_name(first[0]) in INDEX_HEADERS + STATE_HEADERS
        surplus = len(body) == expected + 1 if expected else not _all_whole(body.cells[1:])
        if (indexed or (surplus and start == 0)) and _counts_up(first[indexed:], (0,)):
            return replace(body.take(slice(1, None)), header=first)
    # Of the rows above the data, the header is the fullest: a title or a row of units has gaps.
    above = [table.row(i) for i in reversed(range(start)) if table.widths[i] >= width - 1]
    if header := max(above, key=lambda cells: sum(map(bool, map(plain_name, cells))), default=None):
        body = body.under(header)
        if len(header) == width - 1 > 1 and _counts_up(body.cells[:, 0]):
            return replace(body, header=["", *header])  # R gives its row names no heading
        if not (len(header) == width or len(header) > width > 1):
            return replace(body, header=())
    return body


def _commented_header(table: Table, text: str) -> list[str]:
    """`numpy.savetxt` writes its header as a comment, right above the data."""
    above = "".join(text.split("\n", table.lines[0] - 1)[-2:-1])
    if not above.startswith("#") or above.count('"') % 2:
        return []
    comment = split(table.path, above.lstrip("# "), table.separator)
    header = comment.row(0) if comment else []
    # It may be prose, so it only gives names, and never takes a column away.
    names = {plain_name(c) for c in header if not is_number(c)} - {*INDEX_HEADERS, *STATE_HEADERS}
    return header if len(names) == len(header) == table.widths[0] else []


def read_data(path: PathLike, expected: int | None, words: bool = False) -> Table:
    """`expected` rows settle what a header is. With `words`, a row need not hold a number."""
    text = read_text(path)
    table = _under_header(filled_rows(path, text, words), expected, words)
    if not table:
        raise InputError(f"{path} has no rows of numbers.")
    table = table if len(table) == expected else table.without_summaries()
    header = table.header or (_commented_header(table, text) if words else ())
    width = len(header) or table.widths[0]
    for row in np.flatnonzero(table.widths != width)[:1]:
        raise InputError(
            f"{table.place(row)}: {table.widths[row]} cells where {width} are expected. "
            "Complete or remove the row, and put quotes around decimal commas."
        )
    return replace(table, cells=table.cells[:, :width], header=header)


def state_column(table: Table) -> int | None:
    return next((i for i, h in enumerate(table.header) if plain_name(h) in STATE_HEADERS), None)


def _is_shuffled(index: np.ndarray) -> bool:
    """Whether it holds each row's number once, in another order."""
    numbers = [int(cell) for cell in index if cell.isdecimal() and len(cell) < 19]
    ordered = sorted(numbers)
    return len(numbers) == len(index) and numbers != ordered and _counts_up(list(map(str, ordered)))


def counter_columns(table: Table) -> set[int]:
    """Columns that are headed like a counter, and count the rows."""
    named = (i for i, name in enumerate(table.header) if plain_name(name) in COUNTER_HEADERS)
    found = {i for i in named if len(table) > 2 and _counts_up(table.cells[:, i])}
    for i in found:
        notice(f'{table.path}: column "{table.header[i]}" counts the rows, and was left out.')
    return found


def index_columns(table: Table, repeating: Container[str]) -> set[int]:
    """Columns that only number the rows. Those headed as in `repeating` may hold a value twice."""
    names, cells, index = list(map(plain_name, table.header)), table.cells, set()
    if not names and len(table) > 2 and _counts_up(cells[:, 0]) and not _all_whole(cells[:, 1:]):
        notice(f"{table.path}: the first column counts the rows, so it was read as an index.")
        return {0}
    for i, name in enumerate(names):
        if name == "unnamed0" or (i == 0 and not table.header[0].strip("#")):  # as pandas writes
            index.add(i)
        elif name and name in INDEX_HEADERS:
            in_a_grid = name == "row" and not {"col", "column"}.isdisjoint(names)
            if not in_a_grid and (name in repeating or len(set(cells[:, i])) == len(table)):
                notice(
                    f'{table.path}: column "{table.header[i]}" was read as an index, and left out. '
                    "Rename it if it holds values."
                )
                index.add(i)
    if any(_is_shuffled(cells[:, i]) for i in index) and state_column(table) is None:
        raise InputError(
            f"{table.path}: its index is out of order, so the rows could be meant in either order. "
            'Sort the table by the index, remove the index, or name it "state" if it holds states.'
        )
    return index
