"""CSV and TSV files as cells of text, each of which knows its line."""

import io
import itertools
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from statemetric.errors import InputError, listed, notice
from statemetric.files.atomic import PathLike
from statemetric.files.numbers import is_number, parse_numbers
from statemetric.files.text import read_text
from statemetric.limits import check_memory

SEPARATORS = "\t;|, "
HEAD_LINES = 200
SUMMARIES = ("total", "totals", "grandtotal", "sum", "mean", "average")
BYTES_PER_CELL = 90  # at the peak: a Python string, and the arrays that point to it
INDEX_HEADERS = ("", "index", "idx", "id", "row", "unnamed0")


class MissingColumnError(InputError):
    pass


def plain_name(header: str) -> str:
    """`Next State`, `next-state` and `nextState` are one name."""
    return re.sub(r"[\W_]+", "", header.replace("'", "prime")).casefold()


@dataclass(frozen=True)
class Table:
    path: PathLike
    separator: str
    cells: NDArray[np.object_]  # (rows, columns) of trimmed text; short rows are padded with ""
    lines: NDArray[np.int64]
    header: Sequence[str] = ()

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, name: str) -> list[str]:
        return self.cells[:, self.header.index(name)].tolist()

    @cached_property
    def widths(self) -> NDArray[np.int64]:
        """Of each row, up to its last cell that holds anything."""
        return np.logical_or.accumulate(self.cells[:, ::-1] != "", axis=1).sum(1)

    def row(self, i: int) -> list[str]:
        return self.cells[i, : self.widths[i]].tolist()

    def take(self, rows: Any) -> "Table":
        return replace(self, cells=self.cells[rows], lines=self.lines[rows])

    def under(self, header: Sequence[str]) -> "Table":
        """With this header, and without its repeats, which joining two files leaves."""
        same = (self.cells[:, : len(header)] == header).all(1) & (self.widths == len(header))
        return replace(self.take(~same), header=header)

    def without_comments(self, width: float = np.inf) -> "Table":
        """In a row of the full `width`, "#3" is a name. "#N/A" and "#ff0000" are values."""

        def is_comment(first: str, cells: int) -> bool:
            if re.fullmatch(r"#(N/A|[A-Z/0]+[!?]|##+|[\da-fA-F]{6})", first):
                return not first.strip("#") and cells == 1
            return cells < width or first[1:2] in ("", " ")

        rows = zip(self.cells[:, 0], self.widths, strict=True)
        return self.take([first[:1] != "#" or not is_comment(first, n) for first, n in rows])

    def without_summaries(self) -> "Table":
        """Without last rows such as "Total" whose numbers are the sums or means of the others."""

        def label(row: int) -> int:
            cells = self.row(row)
            return next((i for i, c in enumerate(cells) if plain_name(c) in SUMMARIES), -1)

        def sums_up(row: int) -> bool:
            first, cells = self.cells[0], self.cells[row]
            after = range(label(row) + 1, len(cells))
            columns = [i for i in after if is_number(cells[i]) and is_number(first[i])]
            if not columns:
                return self.widths[row] < self.widths[0]
            values = self.take([*range(n), row]).numbers(columns)
            total = values[:-1].sum(0)
            return any(np.allclose(values[-1], total / k, 0.01, 0.01) for k in (1, n))

        n = len(self)
        while n > max(2, len(self) - len(SUMMARIES)) and label(n - 1) >= 0:
            n -= 1
        while n < len(self) and not all(map(sums_up, range(n, len(self)))):
            n += 1
        for row in range(n, len(self)):
            notice(f'{self.place(row)}: the row "{self.cells[row, label(row)]}" was left out.')
        return self.take(slice(n))

    def place(self, row: int, column: int | str | None = None) -> str:
        title = column + 1 if isinstance(column, int) else column
        return f"{self.path}, line {self.lines[row]}" + (f", column {title}" if title else "")

    def numbers(self, columns: Sequence[int | str]) -> NDArray[np.float64]:
        """(rows, columns). Read together, so that one column can settle another's decimal mark."""
        at, n = [self.header.index(c) if isinstance(c, str) else c for c in columns], len(columns)
        cells = self.cells[:, at].ravel()
        values = parse_numbers(cells, self.separator, lambda i: self.place(i // n, columns[i % n]))
        return values.reshape(len(self), n)


def split(path: PathLike, text: str, separator: str) -> Table:
    """Every row that holds anything. Titles and short rows stay, for the caller to sort out."""
    import pandas as pd

    text = text.replace("\t", " ") if separator == " " else text
    counts = [line.count(separator) + 1 for line in text.split("\n")]
    needed = BYTES_PER_CELL * len(counts) * (max(counts) + 1) + 4 * len(text)
    check_memory(needed, f"Reading {path}", "Save it as .npy or .npz.")
    padding = separator * (max(counts) - 1) + "\n"  # a first row as wide as any, and a line 0
    try:
        frame = pd.read_csv(
            io.BytesIO((padding + text).encode()),
            sep=separator,
            names=range(max(counts)),
            dtype=object,
            low_memory=len(counts) > max(counts),  # each chunk has a cost for every column
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        )
    except pd.errors.ParserError as error:
        line = "".join(re.findall(r"(?:row|line) (\d+)", str(error)))
        raise InputError(f"{path}, line {line}: a quote is left open. Check its quotes.") from error
    cells = frame.to_numpy()[1:]
    breaks = np.frompyfunc(str.count, 2, 1)(cells, "\n").sum(1) if '"' in text else 0
    lines = np.cumsum(np.ones(len(cells), np.int64) + breaks, dtype=np.int64)
    table = Table(path, separator, np.frompyfunc(str.strip, 1, 1)(cells), lines)
    fences = [bool(re.fullmatch(r"sep=.?|```\w*", first)) for first in table.cells[:, 0]]
    return table.take((table.widths > 0) & ~np.array(fences, bool))


def _head(text: str) -> str:
    """The first lines, and a comment that closes any quote which the cut left open."""
    filled = itertools.islice(re.finditer(r"\S.*", text), HEAD_LINES)
    return text[: max((line.end() for line in filled), default=0)] + '\n#"'


def find_separator(path: PathLike, text: str, words: bool = False) -> str:
    """The separator of a table that may have no header. With `words`, it may have no numbers."""
    head, numeric = _head(text), {}
    for separator in filter(head.count, SEPARATORS):
        rows = split(path, head, separator).without_comments()
        widths = Counter(rows.widths.tolist())
        count, width = max(((n, width) for width, n in widths.items()), default=(0, 0))
        if width == 1 and all(s[-1] == separator for s in re.findall(r"(.*\S).*\n", head)):
            return separator  # one column, and an empty one after it
        if width > 1 and 2 * count >= len(rows):
            if separator not in ", ":  # these never occur inside a number
                return separator
            cells = [cell for i in range(len(rows))[-20:] for cell in rows.row(i)[:50]]
            numeric[separator] = sum(map(is_number, cells)) / len(cells)
    if any(numeric.values()):
        return max(numeric, key=numeric.__getitem__)
    return "," if words and "," in numeric else "\t"


def read_columns(
    path: PathLike, spellings: Mapping[str, Sequence[str]], required: Sequence[str]
) -> Table:
    """The rows under the header that has the `required` columns, headed as in `spellings`."""
    text = read_text(path)
    known = {plain_name(s): name for name, others in spellings.items() for s in (name, *others)}

    def fit(row: list[str]) -> tuple[int, bool]:
        return len({known.get(plain_name(c)) for c in row} & {*required}), row[-1][-1] not in ",;|"

    heads = (split(path, _head(text), separator) for separator in SEPARATORS)
    rows = [(head, i) for head in heads for i in range(len(head))]
    head, at = max(rows, key=lambda row: fit(Table.row(*row)))
    header = head.row(at)
    names = [known.get(plain_name(cell), "") for cell in header]
    if missing := [name for name in required if name not in names]:
        raise MissingColumnError(
            f"{path} has no column named {', '.join(missing)}. "
            f"Give it a header row with: {', '.join(required)}."
        )
    if twice := [name for name, count in Counter(names).items() if name and count > 1]:
        raise InputError(f"{head.place(at)}: two columns mean {twice[0]}. Remove one.")
    table = split(path, text, head.separator)
    table = table.take(table.lines > head.lines[at]).under(header).without_comments(len(header))
    if not table:
        raise InputError(f"{path} has a header but no rows.")
    for row in np.flatnonzero(table.widths > len(header))[:1]:
        raise InputError(
            f"{table.place(row)}: {table.widths[row]} cells under a header of {len(header)}. "
            "Put quotes around a name or a decimal number that holds the separator."
        )
    if unused := [cell for cell in header if plain_name(cell) not in (*known, *INDEX_HEADERS)]:
        notice(f"{path}: not used: {listed(unused)}. The columns read are {', '.join(spellings)}.")
    return replace(table, header=names)
