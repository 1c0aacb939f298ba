"""Buffers from rows of transitions, as D4RL's files and replay buffers keep them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from statemetric.buffers.buffer import Buffer
from statemetric.buffers.observations import Rows, chunks, columns_of, row_shape, take
from statemetric.buffers.rows import Joined, Selected, random_access
from statemetric.errors import InputError


def _unmarked_resets(observations: Rows, next_obs: Rows) -> NDArray[np.bool_]:
    """Where the next row does not begin with this row's next observation: an unmarked reset."""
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


def from_transitions(
    observations: Rows,
    next_observations: Rows | None,
    steps: Mapping[str, Any],
    ends: NDArray[np.bool_],
    categories: Mapping[str, int],
    repeated: NDArray[np.bool_] | None = None,
) -> Buffer:
    """`steps` holds actions, rewards and terminations; `ends` marks each episode's last step.

    Without `next_observations`, an episode's last step is lost, unless it is marked `repeated`:
    then its next observation is a copy of its own.
    """
    if next_observations is None:
        source, extended = observations, np.zeros_like(ends) if repeated is None else repeated
    elif len({(len(rows), str(row_shape(rows))) for rows in (observations, next_observations)}) > 1:
        raise InputError(
            f"next_observations has shape {row_shape(next_observations)} in each of "
            f"{len(next_observations):,} rows, but observations has {row_shape(observations)} in "
            f"{len(observations):,}."
        )
    else:
        source = Joined([observations, next_observations])
        ends = extended = ends | _unmarked_resets(observations, next_observations)
    step = np.repeat(np.arange(len(ends)), 1 + extended)
    last = ends[step] & np.append(step[1:] != step[:-1], True)
    if extended.any():
        source = Selected(source, step + last * (len(source) - len(ends)))
        source = source[:] if type(observations) is np.ndarray else random_access(source)
    columns: dict[str, Any] = {name: np.asarray(column)[step] for name, column in steps.items()}
    for column in columns.values():
        column[last] = 0
    return Buffer(source, np.append(True, last[:-1]), categories=categories, **columns)
