"""Tables with a row for each step: data frames, parquet and CSV."""

import csv
import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from statemetric.buffers.factors import is_categorical
from statemetric.buffers.rows import Joined
from statemetric.datasets.boundaries import IDS, MARKERS
from statemetric.datasets.layout import NAMES, Arrays, Segments
from statemetric.datasets.parquet import from_cells
from statemetric.datasets.segments import FLAGS
from statemetric.errors import InputError, import_extra
from statemetric.files.archives import reading
from statemetric.files.numbers import is_number, parse_numbers
from statemetric.files.tables import HEAD_LINES, SEPARATORS, Table, plain_name, read_columns
from statemetric.files.text import read_text

_NAMES = NAMES | MARKERS | {"factors": "factors factor", "next_factors": "next_factors next_factor"}
_NAMES |= {"states": "states state", "next_states": "next_states next_state"}
_KINDS = {plain_name(name): kind for kind, names in _NAMES.items() for name in names.split()}
_KINDS |= {"nextreward": "rewards", "nextdone": "dones"}
_WIDE = ("observations", "actions", "factors", "states")
_OBSERVATIONS = NAMES["observations"].split()
_WORDS = {"true": "1", "yes": "1", "false": "0", "no": "0"}


def _meaning(header: str) -> tuple[str, str]:
    """A column's known name and entry: `Next Obs 3` and `obs_3_next` are ("nextobs", "3")."""
    header = re.sub(r"(?i)^(.+?)[\W_]*(?<![a-z])next$", r"next_\1", header)
    cuts = [match.start() for match in re.finditer(r"[\W_]|(?<!\d)\d|$", header)]
    for cut in reversed(cuts):
        name, entry = plain_name(header[:cut]), header[cut:].strip("._-/[]() ")
        if name in _KINDS and (not entry or _KINDS[name].removeprefix("next_") in _WIDE):
            return name, entry
    return "", ""


def _groups(headers: Iterable[str]) -> dict[str, dict[str, str]]:
    """For each kind of array, its headers by entry. As for arrays, the first name found counts."""
    named: dict[str, dict[str, str]] = defaultdict(dict)
    for header in headers:
        name, entry = _meaning(header)
        if name and (other := named[name].setdefault(entry, header)) != header:
            raise InputError(f"Both {other} and {header} mean {_KINDS[name]}. Remove one.")
    groups: dict[str, dict[str, str]] = {}
    for name in filter(named.__contains__, _KINDS):
        kind, group = _KINDS[name], named[name]
        if kind.endswith("states") and not named.keys() & map(plain_name, _OBSERVATIONS):
            kind = kind.replace("states", "observations")
        # `action_logp` is no part of `action` or `action_0`, and a state is one number.
        entries = sorted(filter(str.isdecimal, group), key=int)
        if "" in group or kind.endswith("states"):
            entries = [""] * ("" in group)
        elif not entries or (kind != "actions" and len(entries) < len(group)):
            entries = list(group)
        if entries:
            groups.setdefault(kind, {entry: group[entry] for entry in entries})
    return groups


def _dates(cells: NDArray[Any]) -> NDArray[Any]:
    import pandas as pd

    dates = pd.to_datetime(cells, format="ISO8601", utc=True, errors="coerce")
    return cells if dates.hasnans else dates.tz_localize(None).to_numpy()


def by_meaning(columns: dict[str, Any]) -> Arrays:
    """The columns under the names of arrays. `obs_0`, `obs_1`, ... become one vector."""
    if "episode_index" in columns and any(re.match(r"next\.[rds]|task_index", n) for n in columns):
        return columns  # LeRobot's names
    arrays = dict(columns)
    for kind, group in _groups(columns).items():
        parts = {entry: arrays.pop(header) for entry, header in group.items()}
        name, first = _NAMES[kind].split()[0], next(iter(parts.values()))
        if kind in FLAGS and first.dtype.kind == "f":  # empty beside a final observation
            arrays[name] = np.nan_to_num(first)
        elif kind == "clock" and first.dtype == object:
            arrays[name] = _dates(first)
        elif "" in parts:
            arrays[name] = first
        elif "factors" not in kind and all(
            p.ndim == 1 and p.dtype != object for p in parts.values()
        ):
            arrays[name] = np.column_stack(list(parts.values()))
        else:
            arrays |= {f"{name}/{entry}": part for entry, part in parts.items()}
    return arrays


def from_frame(frame: Any) -> Arrays:
    """From pandas, or from a table that converts to it, as those of Polars and Arrow do."""
    frame = frame.to_pandas() if hasattr(frame, "to_pandas") else frame
    if any(frame.index.names):
        frame = frame.reset_index([n for n in frame.index.names if n and n not in frame.columns])
    if not frame.columns.is_unique:
        raise InputError("Two columns of the data frame have the same name. Remove one.")
    found = (from_cells(str(name), column.to_numpy()) for name, column in frame.items())
    columns = {key: array for part in found for key, array in part.items()}
    factors = (name for name in frame if _KINDS.get(_meaning(str(name))[0]) == "factors")
    return by_meaning(columns | {n: frame[n] for n in factors if is_categorical(frame[n])})


def holds(path: Path) -> bool:
    """Whether it is a folder of parquet files, partitioned by episode or by environment."""
    by_id = (p for p in path.glob("*=*") if _KINDS.get(plain_name(p.name.split("=")[0])) in IDS)
    return any(any(part.rglob("*.parquet")) for part in by_id)


def load(path: Path) -> Arrays:
    with reading(path, "parquet", import_extra("pyarrow", "robotics").ArrowException):
        table = import_extra("pyarrow.parquet", "robotics").read_table(path)
    return from_frame(table)


def join_shards(files: Segments) -> Segments:
    """Consecutive tables are one log, until an episode's step occurs for a second time."""
    logs: list[list[str]] = []
    seen, last_shapes = set[tuple[Any, ...]](), None
    for name, arrays in files.items():
        shapes = {key: getattr(array, "shape", ()) for key, array in arrays.items()}
        keys = [key for key in ("episode_index", "frame_index", "env_id") if key in arrays]
        is_table = len({shape[:1] for shape in shapes.values()}) == 1 and all(shapes.values())
        if len(files) == 1 or not is_table or keys[:2] != ["episode_index", "frame_index"]:
            return files
        steps = set(zip(*(np.ravel(arrays[key]).tolist() for key in keys), strict=False))
        shapes = {key: shape[1:] for key, shape in shapes.items()}
        if shapes != last_shapes or not seen.isdisjoint(steps):
            logs.append([])
            seen, last_shapes = set(), shapes
        logs[-1].append(name)
        seen |= steps
    return {
        " to ".join(dict.fromkeys([log[0], log[-1]])): {
            key: _end_to_end([files[name][key] for name in log]) for key in files[log[0]]
        }
        for log in logs
    }


def _end_to_end(pieces: list[Any]) -> Any:
    if len(pieces) == 1:
        return pieces[0]
    if all(type(piece) is np.ndarray or is_categorical(piece) for piece in pieces):
        return np.concatenate(pieces)
    return Joined(pieces)


def _vectors(table: Table, header: str) -> NDArray[np.float64]:
    """Cells such as `[0.1 0.2]` or `[0.1, 0.2]`, as pandas writes arrays and lists."""
    rows = [re.findall(r"[^\s,\[\]()]+", cell) for cell in table[header]]
    width = max(map(len, rows))
    for i in (i for i, row in enumerate(rows) if 0 < len(row) < width):
        raise InputError(f"{table.place(i)}: {header} lacks some of its {width} numbers.")
    cells = np.array([row or ["nan"] * width for row in rows], object).ravel()
    numbers = parse_numbers(cells, ",", lambda i: f"{table.place(i // width)}, column {header}")
    return numbers.reshape(-1, width)


def read_csv(path: Path) -> Arrays:
    lines = [line[:100_000] for line in read_text(path).split("\n", HEAD_LINES)[:HEAD_LINES]]
    rows = (next(csv.reader([line], delimiter=mark)) for mark in SEPARATORS for line in lines)
    found = max(rows, key=lambda row: sum(bool(_meaning(cell.strip())[0]) for cell in row[:50]))
    groups = _groups(dict.fromkeys(cell.strip(' "') for cell in found))
    if "observations" not in groups:
        raise InputError(
            f"{path} has no column of observations. Give it a header such as: episode, obs_0, "
            "obs_1, action, reward, terminated."
        )
    kinds = {header: kind for kind, group in groups.items() for header in group.values()}
    table = read_columns(path, dict.fromkeys(kinds, ()), list(kinds))
    columns: dict[str, Any] = {}
    for header, kind in kinds.items():
        cells = table.cells[:, table.header.index(header)]
        if any(cell.startswith("[") for cell in cells):
            columns[header] = _vectors(table, header)
        elif kind in IDS or (
            kind.endswith(("actions", "factors", "step", "clock"))
            and not any(map(is_number, cells))
        ):
            columns[header] = cells
        else:  # a final observation has no action, reward or flag
            words = _WORDS | (
                {"": "nan"} if kind in ("actions", "rewards", "clock", *FLAGS) else {}
            )
            cells[:] = [words.get(cell.casefold(), cell) for cell in cells]
    numeric = [header for header in kinds if header not in columns]
    for header, column in zip(numeric, table.numbers(numeric).T, strict=True):
        whole = kinds[header] != "rewards" and all(
            re.fullmatch(r"[+-]?\d{1,15}", c) for c in table[header]
        )
        columns[header] = column.astype(np.int64) if whole else column
    return by_meaning({header: columns[header] for header in kinds})
