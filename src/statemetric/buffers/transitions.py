"""Buffers from rows of transitions, as D4RL's files and replay buffers keep them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from statemetric.buffers.buffer import Buffer, Selected
from statemetric.buffers.observations import Rows, chunks, take
from statemetric.errors import InputError


@dataclass(frozen=True)
class _Joined:
    """Two sources, one after the other."""

    first: Rows
    second: Rows

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self), *self.first.shape[1:])

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.first.dtype

    def __len__(self) -> int:
        return len(self.first) + len(self.second)

    def __getitem__(self, rows: NDArray[np.int64]) -> NDArray[Any]:
        joined, late = np.empty((len(rows), *self.shape[1:]), self.dtype), rows >= len(self.first)
        for source, mine, shift in ((self.first, ~late, 0), (self.second, late, len(self.first))):
            if mine.any():
                joined[mine] = take(source, rows[mine] - shift)
        return joined


def _jumps(observations: Rows, following: Rows) -> NDArray[np.bool_]:
    """Where the next row does not begin with this row's next observation: an unmarked reset."""
    jumps = np.ones(len(observations), bool)
    for part in chunks(observations):
        begun = take(observations, slice(part.start + 1, part.stop + 1))
        differs = take(following, part)[: len(begun)] != begun
        jumps[part.start : part.start + len(begun)] = differs.any(tuple(range(1, differs.ndim)))
    return jumps


def from_transitions(
    observations: Rows,
    next_observations: Rows | None,
    steps: Mapping[str, Any],
    ends: NDArray[np.bool_],
    categories: Mapping[str, int],
) -> Buffer:
    """`steps` holds actions, rewards and terminations; `ends` marks each episode's last step.

    Without `next_observations`, an episode's last observation is unknown, so its last step is lost.
    """
    if next_observations is None:
        starts = np.append(True, ends[:-1])
        kept: dict[str, Any] = {
            name: _padded(np.array(column), ends) for name, column in steps.items()
        }
        return Buffer(observations, starts, categories=categories, **kept)
    if next_observations.shape != observations.shape:
        raise InputError(
            f"next_observations has shape {next_observations.shape}, "
            f"but observations has {observations.shape}."
        )
    ends = ends | _jumps(observations, next_observations)
    step = np.repeat(np.arange(len(ends)), 1 + ends)
    last = np.append(False, step[1:] == step[:-1])
    joined: Any = Selected(_Joined(observations, next_observations), step + last * len(ends))
    if type(observations) is np.ndarray:
        joined = joined[:]
    columns: dict[str, Any] = {
        name: _padded(np.asarray(column)[step], last) for name, column in steps.items()
    }
    return Buffer(joined, np.append(True, last[:-1]), categories=categories, **columns)


def _padded(column: NDArray[Any], last: NDArray[np.bool_]) -> NDArray[Any]:
    column[last] = 0
    return column
