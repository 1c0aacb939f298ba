"""A segment's arrays under the names of a buffer's columns, checked and of one length."""

import math
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from statemetric.buffers.buffer import as_flags
from statemetric.buffers.observations import Rows, as_batch, as_column, leaves, row_bytes, row_shape
from statemetric.buffers.rows import (
    Joined,
    Lazy,
    Parts,
    Selected,
    as_array,
    packed_rows,
    random_access,
)
from statemetric.datasets import boundaries
from statemetric.datasets.layout import Arrays, Layout
from statemetric.errors import InputError, listed
from statemetric.files.archives import Member
from statemetric.files.hdf5 import Dataset
from statemetric.limits import check_memory

OBSERVED = ("observations", "next_observations")
STEPS = ("actions", "rewards", "terminations")
FLAGS = ("episode_starts", "terminations", "truncations", "dones")
GROUND_TRUTH = ("factors", "states")
_ANY_FORM = ("factors", "next_factors")  # arrays, data frames or dicts of columns
_ON_DISK = (Lazy, Member, Dataset, np.memmap)
SPLIT_THEM = "If each row holds several environments, give a list with a dict for each."
Columns = dict[str, Any]


def _is_column(name: str, given: Any, layout: Layout) -> bool:
    """A single value under a column's name is a setting, unless it is an episode's one flag."""
    if np.isscalar(given) or getattr(given, "shape", None) == ():
        return name in OBSERVED or (name in FLAGS and np.asarray(given).tolist() in (0, 1))
    # `masks` may as well be segmentations, and `states` a simulator's.
    others = () if layout.name == "buffer" else ("discounts", "states", "next_states")
    wide = math.prod(getattr(given, "shape", ())[1:]) > 1
    return given is not None and not (wide and name in others)


def _pop_columns(rest: dict[str, Any], layout: Layout, unused: set[str]) -> Columns:
    arrays, columns = list(rest), {}
    for name, spellings in layout.names.items():
        for spelling in spellings.split():
            if _is_column(name, rest.get(spelling), layout):
                columns[name] = rest.pop(spelling)
            elif group := [key for key in rest if key.startswith((f"{spelling}/", f"{spelling}."))]:
                columns[name] = {key[len(spelling) + 1 :]: rest.pop(key) for key in group}
            if name in columns:
                break
    if "observations" not in columns:
        parts = {key: rest.pop(key) for key in list(rest) if re.fullmatch(layout.observed, key)}
        if not parts:
            raise InputError(
                f"there is no array named observations. It holds: {listed(arrays) or 'nothing'}. "
                "Name the arrays observations, actions, rewards, next_observations and "
                "terminations."
            )
        columns["observations"] = parts if len(parts) > 1 else parts.popitem()[1]
    for name, column in columns.items():
        if name in OBSERVED:
            columns[name] = _lazy_rows(name, column, unused)
        elif name not in _ANY_FORM:
            columns[name] = _in_memory(name, column, unused)
    return columns


def _lazy_rows(name: str, given: Any, unused: set[str]) -> Rows:
    if not isinstance(given, Mapping):
        rows = as_batch(given)
        if not rows.shape or (isinstance(rows, Member) and rows.dtype.hasobject):
            raise InputError(f"{name} is {np.asarray(rows)!r:.40}. Give one observation per row.")
        return rows
    parts = {k: p if isinstance(p, _ON_DISK) else as_column(k, p) for k, p in leaves(given).items()}
    numeric = {key: part for key, part in parts.items() if part.dtype.kind in "biuf"}
    if len(lengths := {part.shape[:1] for part in numeric.values()}) != 1 or () in lengths:
        raise InputError(f"Each part of {name} needs one row of numbers per observation.")
    unused |= {f"{name}/{key}" for key in parts.keys() - numeric.keys()}
    return Parts(numeric)


def _in_memory(name: str, given: Any, unused: set[str]) -> NDArray[Any]:
    if isinstance(given, Mapping):
        return as_array(_lazy_rows(name, given, unused))
    if isinstance(given, _ON_DISK) and given.shape and len(given) * row_bytes(given) > 1e8:
        check_memory(3 * len(given) * row_bytes(given), f"Reading {name}", "Use fewer episodes.")
    return as_column(name, given)


def read_segment(arrays: Arrays, layout: Layout, ends_episode: bool, unused: set[str]) -> Columns:
    """With one more observation than steps it is one episode, whose last row gets padding."""
    rest = dict(arrays)
    columns = _pop_columns(rest, layout, unused)
    if not (size := len(columns["observations"])):
        raise InputError("it is empty. It needs one row per observation.")
    markers = boundaries.pop_markers(rest, size)
    unused |= {key for key, array in rest.items() if array is not None}
    starts = np.ravel(columns.get("episode_starts", []))
    if 0 < len(starts) < size and starts[0] == 0 and (starts[1:] > starts[:-1]).all():
        markers["offsets"] = np.ravel(columns.pop("episode_starts"))
    if (kinds := columns.pop("step_types", None)) is not None:  # dm_env's: first, middle or last
        if not np.isin(kinds, (0, 1, 2)).all():
            raise InputError("step_type must be 0, 1 or 2 in each row.")
        columns.setdefault("episode_starts", kinds == 0)
    lengths = {len(columns[name]) for name in STEPS if name in columns and columns[name].ndim}
    padded = lengths == {size - 1} and (ends_episode or bool(columns.keys() & FLAGS))
    padded &= not columns.keys() & {"next_observations", "episode_starts"}
    for name in [name for name in columns if name not in (*OBSERVED, *_ANY_FORM, "states")]:
        column, n_steps = columns[name], size - padded
        if not column.ndim and name in FLAGS:  # said of the episode, so of its last step
            column = (np.arange(n_steps) == n_steps - 1) & as_flags(name, column[None])
        if column.shape[:1] != (n_steps,):
            raise InputError(
                f"{name} has shape {column.shape}, but there are {size} observations. "
                "Give one row each, with padding in an episode's last row."
            )
        if name in FLAGS:
            column = as_flags(name, column, SPLIT_THEM if column.size > n_steps else "")
            if padded and column[:-1].any() and not layout.one_episode:
                raise InputError(
                    f"{name} ends several episodes, but only one has a last observation. "
                    "Give next_observations, or one row of each array per observation."
                )
        padding = np.full((1, *column.shape[1:]), name == "discounts", column.dtype)
        columns[name] = np.concatenate([column, padding]) if padded else column
    if padded:
        return _in_time_order(columns, {}) | {"final observation": np.arange(size) == size - 1}
    return _in_time_order(columns, markers)


def flagged_rows(columns: Columns) -> NDArray[np.bool_]:
    """Where a flag says that an episode is over."""
    flags = [columns[name] for name in FLAGS[1:] if name in columns]
    return np.any([np.zeros(len(columns["observations"]), bool), *flags], axis=0)


def _reordered(name: str, column: Any, order: NDArray[np.int64]) -> Any:
    if isinstance(column, Mapping):
        return {key: _reordered(name, part, order) for key, part in column.items()}
    if len(column) != len(order):
        raise InputError(f"{name} has {len(column):,} rows, and the ids {len(order):,}.")
    if name in OBSERVED:
        return Selected(random_access(column), order)
    return column.iloc[order] if hasattr(column, "iloc") else as_column(name, column)[order]


def _in_time_order(columns: Columns, markers: Columns) -> Columns:
    """Adds `breaks`, where a row does not follow the one before, and any `episode_starts`."""
    order = boundaries.time_order(markers, flagged_rows(columns))
    if (np.diff(order) < 0).any():
        columns = {name: _reordered(name, column, order) for name, column in columns.items()}
        markers = {kind: _reordered(kind, marker, order) for kind, marker in markers.items()}
    starts, breaks = boundaries.find_starts(markers, flagged_rows(columns))
    if "episode_starts" in columns:
        starts.append(np.append(True, columns["episode_starts"][1:]))
    if (differ := np.any([one != starts[0] for one in starts], axis=0)).any():
        raise InputError(
            f"its episode_starts, ids and offsets disagree on whether row {differ.argmax():,} "
            "begins an episode. Correct them, or keep only one."
        )
    return columns | {"breaks": breaks} | ({"episode_starts": starts[0]} if starts else {})


def check_alike(segment: Columns, first: Columns) -> None:
    if odd := segment.keys() ^ first.keys():
        raise InputError(f"either it or the first episode lacks its {listed(odd)}.")
    for name in sorted(first.keys() - _ANY_FORM):
        if (found := row_shape(segment[name])) != (wanted := row_shape(first[name])):
            raise InputError(f"the rows of {name} are {found}, but the first episode's {wanted}.")


def concatenate(name: str, pieces: list[Any]) -> Any:
    if name in OBSERVED:
        rows = pieces[0] if len(pieces) == 1 else Joined(pieces)
        # Few of the next observations are kept, so they are read where they lie.
        return random_access(rows) if name == "observations" or packed_rows(rows) else rows
    if len(pieces) == 1:
        return pieces[0]
    try:
        if isinstance(pieces[0], Mapping) or hasattr(pieces[0], "columns"):
            return {key: np.concatenate([piece[key] for piece in pieces]) for key in pieces[0]}
        return np.concatenate(pieces)
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"The episodes differ in the shape or keys of their {name}.") from error
