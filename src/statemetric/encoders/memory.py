"""What carries an encoder's state through an episode: a GRU, or a stack of the latest frames.

A memory reads the trunks' features, and `previous`: the code of the action that led to the
observation, followed by a 1. In an episode's first step `previous` and the state are all zeros.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import linear
from torch.nn.utils.rnn import pack_sequence, unpack_sequence

from statemetric.buffers.buffer import Buffer
from statemetric.buffers.observations import Part, describe, from_columns
from statemetric.buffers.steps import steps_of
from statemetric.encoders.gru import CompiledGRU
from statemetric.encoders.inputs import Columns, Inputs, to_tensors
from statemetric.encoders.networks import initialised
from statemetric.errors import InputError

PREVIOUS, RESETS = "previous", "resets"  # beside the trunks' inputs, in a batch of subsequences
LONGEST_TIME_SCALE = 100  # steps, of an untrained GRU's slowest unit


def action_parts(buffer: Buffer) -> tuple[Part, ...]:
    if buffer.actions is None:
        return ()
    steps = steps_of(buffer, ["actions"])
    taken = buffer.actions[steps.taken]
    if steps.n_actions and taken.dtype.kind == "f" and taken.size == len(taken):
        taken = taken.astype(np.int64).ravel()
    return describe(taken, buffer.action_categories or {}, "flat")


class PreviousAction(nn.Module):
    """Makes `previous`, of `size` numbers. Without `parts` it reads no action."""

    def __init__(self, parts: Sequence[Part]) -> None:
        super().__init__()
        self.parts, self.inputs = tuple(parts), Inputs(parts, 1, flat=True) if parts else None
        self.size = 1 + (self.inputs.size if self.inputs else 0)

    def forward(self, actions: Columns, started: Tensor) -> Tensor:
        """`started` is (n, 1): 0 where the episode begins, and otherwise 1."""
        if self.inputs is None:
            return started
        return torch.cat([torch.where(started > 0, self.inputs(actions), 0), started], 1)

    def standardise(self, buffer: Buffer) -> None:
        if self.inputs is not None and buffer.actions is not None:
            taken = buffer.actions[buffer.steps_left > 0]
            self.inputs.standardise(self.checked(taken[:: 1 + len(taken) // 5000]))

    def any_actions(self, n: int, device: torch.device | str = "cpu") -> Columns:
        """Valid actions, for the first step of n episodes."""
        first = {p.key: np.transpose(p.entries)[0] if p.categories else 0.0 for p in self.parts}
        rows = {p.key: np.resize(first[p.key], (n, *p.shape)) for p in self.parts}
        return to_tensors(from_columns(rows), device) if rows else {}

    def checked(self, actions: NDArray[np.generic] | None) -> Columns:
        if self.inputs is None:
            return {}
        if actions is None:
            raise InputError(
                "This encoder remembers past actions, and the buffer has none. Store them with it."
            )
        return self.inputs.checked(actions, "actions")

    def of_rows(self, buffer: Buffer, rows: NDArray[np.int64], device: torch.device) -> Tensor:
        previous = torch.zeros(len(rows), self.size, device=device)
        later = np.flatnonzero((buffer.steps_left[rows - 1] > 0) & (rows > 0))
        if later.size:
            actions = None if buffer.actions is None else buffer.actions[rows[later] - 1]
            previous[later] = self(self.checked(actions), previous.new_ones(len(later), 1))
        return previous


class GRUMemory(nn.Module):
    """Its units start with time scales from 1 to `LONGEST_TIME_SCALE` steps, evenly on a log scale.

    So a gradient reaches far back from the first update on, as under chrono initialisation. In an
    episode's first step all units are fast: the empty state is not worth keeping, and a slow unit
    would take almost nothing of the first observation.
    """

    def __init__(self, width: int, previous: int, size: int, generator: torch.Generator) -> None:
        super().__init__()
        self.size, self.gru = size, initialised(lambda: nn.GRU(width + previous, size), generator)
        weight, _, _, bias = (own.data[size : 2 * size] for own in self.gru.parameters())
        bias.fill_(-1)  # of the update gates, whose last input is 0 in the first step and then 1
        weight[:, -1] = torch.linspace(0, 1 + math.log(LONGEST_TIME_SCALE), size)

    def forward(self, features: Tensor, previous: Tensor, state: Tensor) -> Tensor:
        """One step in each of n episodes: (n, size)."""
        input_weight, weight, input_bias, bias = self.gru.parameters()
        drives = linear(torch.cat([features, previous], 1), input_weight, input_bias).chunk(3, 1)
        sums = linear(state, weight, bias).chunk(3, 1)
        reset, update = (drives[0] + sums[0]).sigmoid(), (drives[1] + sums[1]).sigmoid()
        new = (drives[2] + reset * sums[2]).tanh()
        return new + update * (state - new)

    def along(self, features: Tensor, previous: Tensor, resets: Tensor, state: Tensor) -> Tensor:
        """(rows, size) for consecutive rows, from `state`, which becomes 0 before each reset."""
        inputs = torch.cat([features, previous], 1)
        if not inputs.is_cpu or inputs.dtype != torch.float32:
            return self._packed(inputs, resets, state)
        input_weight, weight, input_bias, bias = self.gru.parameters()
        drives = linear(inputs, input_weight, input_bias)
        return CompiledGRU.apply(drives, weight, bias, resets, state)

    def _packed(self, inputs: Tensor, resets: Tensor, state: Tensor) -> Tensor:
        pieces = inputs.tensor_split((resets[1:].nonzero()[:, 0] + 1).tolist())
        first = inputs.new_zeros(1, len(pieces), self.size)
        first[0, 0] = state * ~resets[0]
        self.gru.flatten_parameters()
        states, _ = self.gru(pack_sequence(list(pieces), enforce_sorted=False), first)
        return torch.cat(unpack_sequence(states))


class StackMemory(nn.Module):
    """The latest frames, oldest first, each with the action before it. Zeros pad the start."""

    def __init__(self, width: int, previous: int, frames: int) -> None:
        super().__init__()
        self.frames, self.width = frames, width + previous - 1
        self.size = frames * self.width

    def forward(self, features: Tensor, previous: Tensor, state: Tensor) -> Tensor:
        return torch.cat([state[:, self.width :], features, previous[:, :-1]], 1)

    def along(self, features: Tensor, previous: Tensor, resets: Tensor, state: Tensor) -> Tensor:
        frames = torch.cat(
            [state.view(self.frames, -1), torch.cat([features, previous[:, :-1]], 1)]
        )
        episodes = torch.cat([resets.new_zeros(self.frames), resets]).cumsum(0)
        rows = torch.arange(1, len(frames), device=frames.device).unfold(0, self.frames, 1)
        own = episodes[rows] == episodes[rows[:, -1:]]
        return (frames[rows] * own[..., None]).flatten(1)
