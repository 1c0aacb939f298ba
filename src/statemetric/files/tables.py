"""CSV and TSV files, split into cells however they were saved."""

import csv
import io
import itertools
import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from statemetric.errors import InputError, listed, notice
from statemetric.files.atomic import PathLike
from statemetric.files.numbers import is_number, parse_numbers
from statemetric.files.text import read_text

SEPARATORS = ("\t", ";", "|", ",", None)  # None: runs of white space
SNIFFED_ROWS = 200
INDEX_HEADERS = ("", "index", "idx", "id", "row", "unnamed0")


class MissingColumnError(InputError):
    pass


class Row(NamedTuple):
    line: int
    cells: list[str]


def plain_name(header: str) -> str:
    """`Next State`, `next-state` and `nextState` are one name."""
    return re.sub(r"[\W_]+", "", header.replace("'", "prime")).casefold()


def split_rows(path: PathLike, text: str, separator: str | None) -> Iterator[Row]:
    """Rows that hold anything, with trimmed cells and no empty cells at their end."""
    if separator is None:
        text = text.replace("\t", " ")
    reader = csv.reader(io.StringIO(text), delimiter=separator or " ", skipinitialspace=True)
    try:
        for raw in reader:
            cells = [cell.strip() for cell in raw]
            while cells and not cells[-1]:
                cells.pop()
            if cells and not re.fullmatch(r"sep=.?|```\w*", cells[0]):
                yield Row(reader.line_num, cells)
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: {error}. Check its quotes.") from error


def is_comment(row: Row, width: float = math.inf) -> bool:
    """In a row of the table's full `width`, "#3" is a name. "#N/A" and "#ff0000" are values."""
    first = row.cells[0]
    if not first.startswith("#") or re.fullmatch(r"#(N/A|[A-Z/0]+[!?]|##+|[\da-fA-F]{6})", first):
        return not first.strip("#") and len(row.cells) == 1
    return len(row.cells) < width or first[1:2] in ("", " ")


def sniff_separator(path: PathLike, text: str, words: bool = False) -> str | None:
    """The separator of a table that may have no header. With `words`, it may have no numbers."""
    lines = list(itertools.islice(filter(str.strip, io.StringIO(text)), SNIFFED_ROWS))
    head = "\n".join(lines)
    numeric: dict[str | None, float] = {}
    for separator in SEPARATORS:
        rows = [r.cells for r in split_rows(path, head, separator) if not is_comment(r)]
        width, count = max(
            Counter(map(len, rows)).items(), key=lambda item: item[::-1], default=(0, 0)
        )
        if width == 1 and separator and all(s.strip().endswith(separator) for s in lines):
            return separator  # one column, and an empty one after it
        if width > 1 and 2 * count >= len(rows):
            if separator not in (",", None):  # these never occur inside a number
                return separator
            cells = [cell for row in rows[-20:] for cell in row[:50]]
            numeric[separator] = sum(map(is_number, cells)) / len(cells)
    if any(numeric.values()):
        return max(numeric, key=numeric.__getitem__)
    return "," if words and "," in numeric else "\t"


@dataclass(frozen=True)
class Columns:
    """A table with a header, by column."""

    path: PathLike
    separator: str | None
    lines: list[int]
    cells: dict[str, list[str]]

    def place(self, row: int) -> str:
        return f"{self.path}, line {self.lines[row]}"

    def numbers(self, *names: str) -> NDArray[np.float64]:
        """(columns, rows). Read together, so that one column can settle another's decimal mark."""
        n = len(self.lines)
        cells = [cell for name in names for cell in self.cells[name]]
        values = parse_numbers(
            cells, self.separator, lambda i: f"{self.place(i % n)}, column {names[i // n]}"
        )
        return values.reshape(len(names), n)


def read_columns(
    path: PathLike, spellings: Mapping[str, Sequence[str]], required: Sequence[str]
) -> Columns:
    """Find the header that has the `required` columns, and read all known columns below it."""
    text = read_text(path)
    known = {plain_name(s): name for name, others in spellings.items() for s in (name, *others)}
    found, separator, header = max(
        (
            (len({known.get(plain_name(c)) for c in row.cells} & set(required)), separator, row)
            for separator in SEPARATORS
            for row in itertools.islice(split_rows(path, text[:100_000], separator), SNIFFED_ROWS)
        ),
        key=lambda found: (found[0], found[2].cells[-1][-1] not in ",;|"),
        default=(0, None, Row(0, [])),
    )
    names = [known.get(plain_name(cell)) for cell in header.cells]
    if found < len(required):
        missing = ", ".join(name for name in required if name not in names)
        raise MissingColumnError(
            f"{path} has no column named {missing}. "
            f"Give it a header row with: {', '.join(required)}."
        )
    if twice := [name for name, count in Counter(names).items() if name and count > 1]:
        raise InputError(f"{path}, line {header.line}: two columns mean {twice[0]}. Remove one.")
    rows = [
        row
        for row in split_rows(path, text, separator)
        if row.line > header.line and row.cells != header.cells and not is_comment(row, len(names))
    ]
    if not rows:
        raise InputError(f"{path} has a header but no rows.")
    for row in rows:
        if len(row.cells) > len(names):
            raise InputError(
                f"{path}, line {row.line}: {len(row.cells)} cells under a header of {len(names)}. "
                "Put quotes around a name or a decimal number that holds the separator."
            )
    pairs = zip(header.cells, names, strict=True)
    if unused := [
        cell for cell, name in pairs if not name and plain_name(cell) not in INDEX_HEADERS
    ]:
        notice(f"{path}: not used: {listed(unused)}. The columns read are {', '.join(spellings)}.")
    cells = {
        name: [row.cells[i] if i < len(row.cells) else "" for row in rows]
        for i, name in enumerate(names)
        if name
    }
    return Columns(path, separator, [row.line for row in rows], cells)
