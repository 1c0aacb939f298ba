"""Buffers from Stable-Baselines3's replay buffers."""

from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from statemetric.buffers.buffer import Buffer
from statemetric.buffers.observations import categories_of, from_columns
from statemetric.buffers.transitions import from_transitions
from statemetric.errors import InputError, notice


def read_replay_buffer(replay: Any) -> Buffer:
    """Each environment's column in time order, one after the other."""
    shared = replay.optimize_memory_usage
    order = (
        np.roll(np.arange(replay.buffer_size), -replay.pos)
        if replay.full
        else np.arange(replay.pos)
    )
    if not order.size:
        raise InputError("The replay buffer is empty. Let the agent learn first.")
    if shared:
        # Row `pos` holds the newest observation, beside the oldest action if the buffer is full.
        order = np.append(order[1:] if replay.full else order, replay.pos)
        notice(
            "With optimize_memory_usage, time-outs cannot be told from endings, and each episode's "
            "last observation was overwritten. Its last step was left out."
        )

    def in_order(array: NDArray[Any], space: Any = None) -> NDArray[Any]:
        rows = array.swapaxes(0, 1)[:, order].reshape(-1, *array.shape[2:])
        return rows[:, 0].astype(np.int64) if isinstance(space, spaces.Discrete) else rows

    def observed(arrays: Any) -> NDArray[Any]:
        space = replay.observation_space
        if isinstance(arrays, dict):
            return from_columns({key: in_order(array, space[key]) for key, array in arrays.items()})
        return in_order(arrays, space)

    ends = in_order(replay.dones) > 0
    steps = {
        "actions": in_order(replay.actions, replay.action_space),
        "rewards": in_order(replay.rewards),
        "terminations": ends & (in_order(replay.timeouts) == 0),
    }
    ends[len(order) - 1 :: len(order)] = True
    following = None if shared else observed(replay.next_observations)
    categories = categories_of(replay.observation_space)
    return from_transitions(observed(replay.observations), following, steps, ends, categories)
