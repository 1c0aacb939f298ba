"""Buffers from rows of transitions, as D4RL's files and replay buffers keep them."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from statemetric.buffers.buffer import COLUMNS, Buffer
from statemetric.buffers.observations import Rows, chunks, columns_of, row_shape, take
from statemetric.buffers.rows import Joined, Selected, random_access
from statemetric.errors import InputError


def find_resets(observations: Rows, next_obs: Rows) -> NDArray[np.bool_]:
    """Where the next row does not begin with this row's next observation."""
    if len(next_obs) != len(observations) or row_shape(next_obs) != row_shape(observations):
        raise InputError(
            f"next_observations has shape {row_shape(next_obs)} in each of {len(next_obs):,} rows, "
            f"but observations has {row_shape(observations)} in {len(observations):,}."
        )
    resets = np.arange(len(observations)) == len(observations) - 1
    for part in chunks(observations):
        obs = columns_of(take(observations, slice(part.start + 1, part.stop + 1)))
        for key, reached in columns_of(take(next_obs, part)).items():
            a, b = obs[key], reached[: len(obs[key])]
            if a.dtype.kind == b.dtype.kind == "f":  # one of the two may have been rounded
                coarser = min(a.dtype, b.dtype, key=lambda kind: kind.itemsize)
                a, b = a.astype(coarser, copy=False), b.astype(coarser, copy=False)
            differs = (a != b) & ~(np.isnan(a) & np.isnan(b)) if a.dtype.kind == "f" else a != b
            resets[part.start : part.start + len(a)] |= differs.any(tuple(range(1, a.ndim)))
    return resets


def with_final_rows(steps: Buffer, after: NDArray[np.bool_], next_obs: Rows | None) -> Buffer:
    """Add a row after the marked steps, with their next observation or else a copy of their own."""
    rows = np.arange(len(steps)).repeat(1 + after)
    added = np.append(False, rows[1:] == rows[:-1])
    source = steps.observations if next_obs is None else Joined([steps.observations, next_obs])
    source = Selected(source, rows + added * (len(source) - len(steps)))
    columns = {n: column[rows] for n in COLUMNS if (column := getattr(steps, n)) is not None}
    for name in columns.keys() - {"factors", "states"}:
        columns[name][added] = 0
    in_memory = type(steps.observations) is np.ndarray
    return replace(steps, observations=source[:] if in_memory else random_access(source), **columns)


def from_transitions(
    observations: Rows,
    next_obs: Rows,
    steps: Mapping[str, Any],
    ends: NDArray[np.bool_],
    categories: Mapping[str, int],
) -> Buffer:
    """`steps` holds actions, rewards and terminations; `ends` marks each episode's last step."""
    ends = ends | find_resets(observations, next_obs)
    rows = Buffer(observations, np.roll(ends, 1), categories=categories, **steps)
    return with_final_rows(rows, ends, next_obs)
