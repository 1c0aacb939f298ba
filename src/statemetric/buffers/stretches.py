"""A stretch of a file's rows as columns by role, checked and of one length."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from statemetric.buffers.buffer import as_flags
from statemetric.buffers.layouts import (
    NOT_OBSERVED,
    Arrays,
    Layout,
)
from statemetric.buffers.observations import (
    Rows,
    as_batch,
    as_column,
    leaves,
    row_bytes,
)
from statemetric.buffers.rows import Joined, Parts, as_array, settled
from statemetric.errors import InputError, listed
from statemetric.files.archives import Member
from statemetric.limits import check_memory

OBSERVED = ("observations", "next_observations")
STEPS = ("actions", "rewards", "terminations")
FLAGS = ("episode_starts", "terminations", "truncations", "dones")
TRUTH = ("factors", "states")
APART = "If each row holds several environments, give a list with a dict for each."
Columns = dict[str, Any]  # by role


class Stretch(NamedTuple):
    columns: Columns
    padded: bool  # it had one more observation than steps, so it is one whole episode
    unused: set[str]


def _can_be(role: str, given: Any) -> bool:
    """A single value under a column's name is a setting, unless it is an episode's one flag."""
    if np.isscalar(given) or getattr(given, "shape", None) == ():
        return role in OBSERVED or (role in FLAGS and np.asarray(given).tolist() in (0, 1))
    return given is not None


def _by_role(arrays: Arrays, layout: Layout) -> tuple[Columns, set[str]]:
    """The arrays that have a role, and the names of those that have none."""
    left, columns = dict(arrays), {}
    for role, spellings in layout.names.items():
        for name in spellings:
            members = [key for key in left if key.startswith(f"{name}/")]
            if _can_be(role, left.get(name)):
                columns[role] = left.pop(name)
            elif members:
                columns[role] = {key.removeprefix(f"{name}/"): left.pop(key) for key in members}
            if role in columns:
                break
    if layout.others_observed:
        skipped = f"@.*|{layout.private}|{NOT_OBSERVED}"
        if parts := {key: left.pop(key) for key in list(left) if not re.fullmatch(skipped, key)}:
            columns["observations"] = parts if len(parts) > 1 else parts.popitem()[1]
    if "observations" not in columns:
        raise InputError(
            f"there is no array named observations. It holds: {listed(arrays) or 'nothing'}. "
            "Name the arrays observations, actions, rewards, next_observations and terminations."
        )
    unused = {name for name, array in left.items() if array is not None}
    for role, column in columns.items():
        if role in OBSERVED:
            columns[role], text = _observed(role, column)
            unused |= text
        elif role != "factors":
            columns[role] = _in_memory(role, column)
    return columns, unused


def _observed(role: str, given: Any) -> tuple[Rows, set[str]]:
    """The rows, and the names of those of their parts that are not numbers."""
    if not isinstance(given, Mapping):
        rows = as_batch(given)
        if not rows.shape or (isinstance(rows, Member) and rows.dtype.hasobject):
            raise InputError(f"{role} is {np.asarray(rows)!r:.40}. Give one observation per row.")
        return rows, set()
    parts = {
        key: p if hasattr(p, "packed_rows") else np.asarray(p) for key, p in leaves(given).items()
    }
    numeric = {key: part for key, part in parts.items() if part.dtype.kind in "biuf"}
    if len(lengths := {part.shape[:1] for part in numeric.values()}) != 1 or () in lengths:
        raise InputError(f"Each part of {role} needs one row of numbers per observation.")
    stored = any(hasattr(part, "packed_rows") for part in numeric.values())
    text = {f"{role}/{key}" for key in parts.keys() - numeric.keys()}
    return Parts(numeric) if stored else Parts(numeric)[:], text


def _in_memory(role: str, given: Any) -> NDArray[Any]:
    if isinstance(given, Mapping):
        return as_array(_observed(role, given)[0])
    if hasattr(given, "packed_rows") and given.shape and len(given) * row_bytes(given) > 1e8:
        check_memory(3 * len(given) * row_bytes(given), f"Reading {role}", "Use fewer episodes.")
    return as_column(role, given)


def read_stretch(arrays: Arrays, layout: Layout, bounded: bool) -> Stretch:
    """`bounded` says that the stretch is known to end an episode."""
    columns, unused = _by_role(arrays, layout)
    size = len(columns["observations"])
    counted = [columns[role] for role in STEPS if role in columns and columns[role].ndim]
    whole = bool(counted) and all(len(column) == size - 1 for column in counted)
    whole &= bounded or bool(columns.keys() & FLAGS)
    whole &= not columns.keys() & {"next_observations", "episode_starts"}
    evened = {}
    for role, column in columns.items():
        if role in OBSERVED or role in TRUTH:
            evened[role] = column
            continue
        if not column.ndim and role in FLAGS:  # said of the episode, so of its last step
            column = (np.arange(size - whole) == size - whole - 1) & as_flags(role, column[None])
        if column.shape[:1] != (size - whole,):
            raise InputError(
                f"{role} has shape {column.shape}, but there are {size} observations. "
                "Give one row each, with padding in an episode's last row."
            )
        if role in FLAGS and column.size > len(column):
            raise InputError(
                f"{role} must be one true or false value per row, not {column.shape[1:]}. {APART}"
            )
        column = as_flags(role, column) if role in FLAGS else column
        if whole and role in FLAGS and column[:-1].any() and not layout.one_episode:
            raise InputError(
                f"{role} ends several episodes, but only one has a last observation. "
                "Give next_observations, or one row of each array per observation."
            )
        padding = np.full((int(whole), *column.shape[1:]), role == "discounts", column.dtype)
        evened[role] = np.concatenate([column, padding]) if whole else column
    return Stretch(evened, whole, unused)


def _form(column: Any) -> object:
    parts = column.dtype.names or ()
    return {key: column.dtype[key].shape for key in parts} or column.shape[1:]


def check_alike(stretch: Stretch, first: Stretch) -> None:
    if odd := stretch.columns.keys() ^ first.columns.keys():
        raise InputError(f"it differs from the first episode in having {listed(odd)} or not.")
    if stretch.padded != first.padded:
        raise InputError("it differs from the first episode in having a last observation or not.")
    for role in sorted(first.columns.keys() - {"factors"}):
        if (found := _form(stretch.columns[role])) != (wanted := _form(first.columns[role])):
            raise InputError(f"the rows of {role} are {found}, but the first episode's {wanted}.")


def joined(stretches: list[Stretch], role: str) -> Any:
    pieces = [stretch.columns[role] for stretch in stretches]
    if role in OBSERVED:
        return settled(pieces[0] if len(pieces) == 1 else Joined(pieces))
    if len(pieces) == 1:
        return pieces[0]
    try:
        if isinstance(pieces[0], Mapping):
            return {key: np.concatenate([piece[key] for piece in pieces]) for key in pieces[0]}
        return np.concatenate(pieces)
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"The episodes differ in the form of their {role}.") from error
