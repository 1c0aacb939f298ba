"""Stable-Baselines3's replay buffers, alone or inside their off-policy agents."""

from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from statemetric.buffers.buffer import Buffer
from statemetric.buffers.observations import categories_of, from_columns
from statemetric.buffers.transitions import from_transitions
from statemetric.errors import InputError, notice


def matches(source: Any) -> bool:
    return hasattr(getattr(source, "replay_buffer", source), "optimize_memory_usage")


def _unscaled(actions: NDArray[Any], space: Any, from_agent: bool) -> NDArray[Any]:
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


def read(source: Any) -> Buffer:
    """Of an agent, or given alone: each environment's column in time order, one after the other."""
    from statemetric.integrations import pipeline  # it imports Stable-Baselines3 and torch

    replay = getattr(source, "replay_buffer", source)
    wrappers = pipeline.vector_wrappers(getattr(source, "env", None))
    if getattr(source, "env", None) is None and pipeline.has_channels_first(
        replay.observation_space
    ):
        notice(
            "The replay buffer's images are channels first, and stay so. If the environment has "
            "them last, give the agent with its environment, and they are transposed back."
        )
    if any(inner.norm_obs for inner in pipeline.normalisers(wrappers)[:-1]):
        notice("The agent undid only its outer VecNormalize, so the observations are normalised.")
    if not replay.handle_timeout_termination:
        notice("Without handle_timeout_termination, truncation cannot be told from termination.")
    if not (order := np.roll(np.arange(replay.size()), -replay.pos)).size:
        raise InputError("The replay buffer is empty. Let the agent learn first.")
    if compact := replay.optimize_memory_usage:
        # Row `pos` holds the newest observation, beside the oldest action if the buffer is full.
        order = np.append(order[1:] if replay.full else order, replay.pos)

    def in_order(array: Any, space: Any = None) -> NDArray[Any]:
        if isinstance(array, dict):
            return from_columns({key: in_order(part, space[key]) for key, part in array.items()})
        rows = array.swapaxes(0, 1)[:, order].reshape(-1, *array.shape[2:])
        return rows[:, 0].astype(np.int64) if isinstance(space, spaces.Discrete) else rows

    def observed(array: Any) -> NDArray[Any]:
        return pipeline.channels_last(in_order(array, replay.observation_space), wrappers)

    ends = in_order(replay.dones) > 0
    actions = in_order(replay.actions, replay.action_space)
    steps = {
        "actions": _unscaled(actions, replay.action_space, source is not replay),
        "rewards": in_order(replay.rewards),
        "terminations": ends & (in_order(replay.timeouts) == 0),
    }
    ends[len(order) - 1 :: len(order)] = True
    obs, categories = observed(replay.observations), categories_of(replay.observation_space)
    if compact:
        notice("With optimize_memory_usage, each episode's last step has no next observation.")
        return Buffer(obs, np.roll(ends, 1), categories=categories, **steps)
    return from_transitions(obs, observed(replay.next_observations), steps, ends, categories)
