"""Buffers from rows of transitions, as D4RL's files and replay buffers keep them."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from statemetric.buffers.buffer import Buffer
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
            if a.dtype.kind == b.dtype.kind == "f":  # even a float64 may once have been rounded
                coarsest = f"f{min(a.itemsize, b.itemsize, 4)}"
                with np.errstate(over="ignore"):
                    a, b = a.astype(coarsest, copy=False), b.astype(coarsest, copy=False)
            differs = (a != b) & ~(np.isnan(a) & np.isnan(b)) if a.dtype.kind == "f" else a != b
            resets[part.start : part.start + len(a)] |= differs.any(tuple(range(1, a.ndim)))
    return resets


def with_final_rows(
    pool: Buffer, steps: Mapping[str, Any], ends: NDArray[np.bool_], final: NDArray[np.int64]
) -> Buffer:
    """Step i begins at row i of `pool`. Unless `final[i]` is -1, that row is added after it."""
    if len(pool) == len(ends) and (final < 0).all():
        return replace(pool, episode_starts=np.roll(ends, 1), **steps)
    step = np.arange(len(ends)).repeat(1 + (final >= 0))
    added = np.append(False, step[1:] == step[:-1])
    given = {"episode_starts": np.roll(ends, 1), **steps}
    columns: dict[str, Any] = {name: np.asarray(column)[step] for name, column in given.items()}
    for column in columns.values():
        column[added] = 0
    rows, obs = np.where(added, final[step], step), pool.observations
    columns |= {n: c[rows] for n in ("factors", "states") if (c := getattr(pool, n)) is not None}
    in_memory = all(type(source) is np.ndarray for source in getattr(obs, "sources", [obs]))
    obs = Selected(obs, rows)
    return replace(pool, observations=obs[:] if in_memory else random_access(obs), **columns)


def from_transitions(
    observations: Rows,
    next_obs: Rows,
    steps: Mapping[str, Any],
    ends: NDArray[np.bool_],
    categories: Mapping[str, Any],
) -> Buffer:
    """`steps` holds actions, rewards and terminations; `ends` marks each episode's last step."""
    ends = ends | find_resets(observations, next_obs)
    pool = Buffer(Joined([observations, next_obs]), categories=categories)
    return with_final_rows(pool, steps, ends, np.where(ends, np.arange(len(ends)) + len(ends), -1))
