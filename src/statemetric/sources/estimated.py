"""From a buffer of discrete observations to the MDP that its transitions estimate."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from statemetric.buffers.buffer import Buffer
from statemetric.buffers.observations import columns_of, row_bytes, take
from statemetric.buffers.steps import steps_of
from statemetric.errors import InputError, notice
from statemetric.limits import check_memory
from statemetric.mdp.counts import check_size, counted
from statemetric.mdp.model import MDP, Names
from statemetric.mdp.outcomes import Outcomes

MOST_NUMBERS_IN_A_NAME = 16


def _whole_numbers(batch: NDArray[Any]) -> NDArray[np.int64] | None:
    """(rows, numbers), if all are whole. The parts of a Tuple or Dict stand side by side."""
    numbers = np.hstack([column.reshape(len(column), -1) for column in columns_of(batch).values()])
    whole = numbers.dtype.kind != "f" or ((abs(numbers) < 2**53) & (numbers % 1 == 0)).all()
    return numbers.astype(np.int64) if whole else None


def _names(numbers: NDArray[np.int64]) -> tuple[str, ...]:
    return tuple(str(tuple(row) if row[1:] else row[0]) for row in numbers.tolist())


def _states(buffer: Buffer, source: str) -> tuple[tuple[str, ...], NDArray[np.int64], NDArray[Any]]:
    """The states' names, each row's state, and each state's observation."""
    first, states = np.unique(buffer.first_alike, return_inverse=True)
    size = len(first) * row_bytes(buffer.observations)
    check_memory(2 * size, f"Listing the observations of {source}", "Use fewer steps.")
    observations = take(buffer.observations, first)
    few = sum(c[0].size for c in columns_of(observations).values()) <= MOST_NUMBERS_IN_A_NAME
    if few and (numbers := _whole_numbers(observations)) is not None:
        distinct, first, rank = np.unique(numbers, True, True, axis=0)
        return _names(distinct), rank[states], observations[first]
    if 2 * len(first) > len(buffer):
        raise InputError(
            f"{source} has {len(first):,} different observations in {len(buffer):,} samples, so "
            "counting cannot estimate an MDP. Bin the observations, take more steps, or use "
            "learn-metric, which needs no MDP."
        )
    return tuple(map(str, range(len(first)))), states, observations


def _as_named(names: Names, states: NDArray[np.int64], buffer: Buffer, sampled: MDP) -> Names:
    """By the sampled MDP's own names; its states' only if each looks like no other."""
    assert buffer.states is not None
    pairs = np.unique(np.column_stack([states, buffer.states]), axis=0)
    one_to_one = len(pairs) == len(names.states) == len(np.unique(pairs[:, 1]))
    own = tuple(sampled.states[state] for state in pairs[:, 1]) if one_to_one else names.states
    return Names(own, tuple(sampled.actions[int(action)] for action in names.actions))


def estimated_mdp(
    buffer: Buffer, source: str, unseen: str | None, sampled: MDP | None = None
) -> MDP:
    """Each distinct observation is a state. `sampled` is the MDP that the steps were taken in."""
    steps = steps_of(buffer)
    assert buffer.actions is not None
    rows = steps.taken
    if (numbers := _whole_numbers(buffer.actions[rows])) is None:
        raise InputError(f"{source}: an MDP needs discrete actions, in whole numbers. Bin them.")
    taken, actions = np.unique(numbers, return_inverse=True, axis=0)
    state_names, states, observations = _states(buffer, source)
    names = Names(state_names, _names(taken))
    check_size(names, len(rows), source)
    if sampled is not None:
        names = _as_named(names, states, buffer, sampled)
    notice(f"The MDP of {source} is estimated from {len(rows):,} transitions.")
    choices = states[rows] * len(taken) + actions
    made = Outcomes.of(choices, states[rows + 1], 1, steps.rewards[rows], steps.terminated[rows])
    starts = np.bincount(states[np.roll(buffer.steps_left == 0, 1)], minlength=len(state_names))
    mdp = counted(made, names, source, unseen)
    return replace(mdp, start=starts / starts.sum(), observations=observations)
