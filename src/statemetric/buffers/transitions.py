"""Buffers from rows of transitions, as D4RL's files and replay buffers keep them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from statemetric.buffers.buffer import Buffer
from statemetric.buffers.observations import Rows, chunks, columns_of, take
from statemetric.buffers.rows import Joined, Selected, settled
from statemetric.errors import InputError


def _jumps(observations: Rows, following: Rows) -> NDArray[np.bool_]:
    """Where the next row does not begin with this row's next observation: an unmarked reset."""
    jumps = np.arange(len(observations)) == len(observations) - 1
    for part in chunks(observations):
        begun = columns_of(take(observations, slice(part.start + 1, part.stop + 1)))
        for key, reached in columns_of(take(following, part)).items():
            a, b = begun[key], reached[: len(begun[key])]
            if a.dtype.kind == b.dtype.kind == "f":  # one of the two may have been rounded
                coarser = min(a.dtype, b.dtype, key=lambda kind: kind.itemsize)
                a, b = a.astype(coarser, copy=False), b.astype(coarser, copy=False)
            differs = (a != b) & ~(np.isnan(a) & np.isnan(b)) if a.dtype.kind == "f" else a != b
            jumps[part.start : part.start + len(a)] |= differs.any(tuple(range(1, a.ndim)))
    return jumps


def _form(rows: Rows) -> object:
    parts = rows.dtype.names
    return {key: (len(rows), *rows.dtype[key].shape) for key in parts} if parts else rows.shape


def from_transitions(
    observations: Rows,
    next_observations: Rows | None,
    steps: Mapping[str, Any],
    ends: NDArray[np.bool_],
    categories: Mapping[str, int],
    *,
    repeated: NDArray[np.bool_] | None = None,
) -> Buffer:
    """`steps` holds actions, rewards and terminations; `ends` marks each episode's last step.

    Without `next_observations`, an episode's last step leads nowhere and is lost, but for those
    marked `repeated`, which lead to a copy of their own observation.
    """
    if next_observations is None:
        source, longer = observations, np.zeros_like(ends) if repeated is None else repeated
    elif _form(next_observations) != _form(observations):
        raise InputError(
            f"next_observations has shape {_form(next_observations)}, "
            f"but observations has {_form(observations)}."
        )
    else:
        source = Joined([observations, next_observations])
        ends = longer = ends | _jumps(observations, next_observations)
    step = np.repeat(np.arange(len(ends)), 1 + longer)
    last = ends[step] & np.append(step[1:] != step[:-1], True)
    if longer.any():
        source = Selected(source, step + last * (len(source) - len(ends)))
        source = source[:] if type(observations) is np.ndarray else settled(source)
    columns: dict[str, Any] = {name: np.asarray(column)[step] for name, column in steps.items()}
    for column in columns.values():
        column[last] = 0
    return Buffer(source, np.append(True, last[:-1]), categories=categories, **columns)
