"""Buffers from Stable-Baselines3's replay buffers."""

from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray
from stable_baselines3.common.preprocessing import is_image_space, is_image_space_channels_first
from stable_baselines3.common.vec_env import VecNormalize

from statemetric.buffers.buffer import Buffer
from statemetric.buffers.observations import categories_of, from_columns, leaves
from statemetric.buffers.transitions import from_transitions
from statemetric.errors import InputError, notice
from statemetric.integrations.pipeline import channels_last, transposed_keys, vector_wrappers


def _transposed(source: Any, space: Any) -> set[str]:
    """The images that the environment had channels last. Only the agent's wrappers can tell."""
    if (env := getattr(source, "env", None)) is not None:
        return transposed_keys(vector_wrappers(env))
    if any(is_image_space(s) and is_image_space_channels_first(s) for s in leaves(space).values()):
        notice(
            "The replay buffer's images are channels first, and stay so. If the environment has "
            "them last, give the agent with its environment, and they are turned back."
        )
    return set()


def _as_received(actions: NDArray[Any], space: Any, from_agent: bool) -> NDArray[Any]:
    """Agents store a Box's actions scaled to [-1, 1]. Other code that fills a buffer does not."""
    if not isinstance(space, spaces.Box):
        return actions
    actions = actions.reshape(-1, *space.shape)
    unit = (space.low == -1).all() and (space.high == 1).all()
    if unit or not space.is_bounded() or np.abs(actions).max() > 1 + 1e-6:
        return actions
    if not from_agent:
        notice(
            f"The actions lie in [-1, 1], as agents store them, and were scaled back to {space}."
        )
    return space.low + (actions + 1) / 2 * (space.high - space.low)


def read_replay_buffer(source: Any) -> Buffer:
    """Of an agent, or given alone: each environment's column in time order, one after the other."""
    replay = getattr(source, "replay_buffer", source)
    turned = _transposed(source, replay.observation_space)
    wrappers = vector_wrappers(getattr(source, "env", None))
    if any(
        wrapper.norm_obs for wrapper in [w for w in wrappers if isinstance(w, VecNormalize)][:-1]
    ):
        notice("The agent undid only its outer VecNormalize, so the observations are normalised.")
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
    elif not replay.handle_timeout_termination:
        notice("Without handle_timeout_termination, time-outs cannot be told from endings.")

    def in_order(array: NDArray[Any], space: Any = None) -> NDArray[Any]:
        rows = array.swapaxes(0, 1)[:, order].reshape(-1, *array.shape[2:])
        return rows[:, 0].astype(np.int64) if isinstance(space, spaces.Discrete) else rows

    def observed(arrays: Any) -> NDArray[Any]:
        space = replay.observation_space
        if isinstance(arrays, dict):
            rows = from_columns({key: in_order(array, space[key]) for key, array in arrays.items()})
        else:
            rows = in_order(arrays, space)
        return channels_last(rows, turned)

    ends = in_order(replay.dones) > 0
    actions = in_order(replay.actions, replay.action_space)
    steps = {
        "actions": _as_received(actions, replay.action_space, source is not replay),
        "rewards": in_order(replay.rewards),
        "terminations": ends & (in_order(replay.timeouts) == 0),
    }
    ends[len(order) - 1 :: len(order)] = True
    following = None if shared else observed(replay.next_observations)
    categories = categories_of(replay.observation_space)
    return from_transitions(observed(replay.observations), following, steps, ends, categories)
