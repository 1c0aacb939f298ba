"""Stable-Baselines3's replay buffers, alone or inside their off-policy agents."""

from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from statemetric.buffers.buffer import Buffer
from statemetric.buffers.observations import categories_of, from_columns
from statemetric.buffers.transitions import from_transitions
from statemetric.datasets.alignment import without_next_obs
from statemetric.errors import InputError, notice

FORMATS = ("sb3", "cleanrl")  # with a Box's actions scaled to [-1, 1], or as they were taken


def matches(source: Any) -> bool:
    return hasattr(getattr(source, "replay_buffer", source), "optimize_memory_usage")


def _unscaled(actions: NDArray[Any], space: Any, format: str | None) -> NDArray[Any]:
    """Agents store a Box's actions scaled to [-1, 1]. Other code that fills a buffer does not."""
    if not isinstance(space, spaces.Box):
        return actions
    actions, low, high = actions.reshape(-1, *space.shape), space.low, space.high
    reach, unit = np.abs(actions).max(), (low == -1).all() and (high == 1).all()
    if format == "cleanrl" or unit or not space.is_bounded() or reach > 1 + 1e-6:
        return actions
    if not format and ((actions >= low - 1e-6) & (actions <= high + 1e-6)).all():
        # Both readings are possible. An agent's warm-up fills [-1, 1], which tells them apart.
        if (low > -1).any() or (high < 1).any():
            return actions
        if reach < 0.9:
            raise InputError(
                f"The actions may lie in {space}, or be scaled to [-1, 1] as agents store them. "
                'Give the agent, or pass format="cleanrl" for the first and "sb3" for the second.'
            )
        notice(f"The actions fill [-1, 1], as agents store them, and were scaled back to {space}.")
    return low + (actions + 1) / 2 * (high - low)


def _timed_out(ends: NDArray[np.bool_], env: Any) -> NDArray[np.bool_]:
    """For a buffer that does not record it: the episodes that are as long as the time limit."""
    spec = env.get_attr("spec")[0] if env else None
    if not (limit := getattr(spec, "max_episode_steps", None)):
        notice("Without handle_timeout_termination, truncation cannot be told from termination.")
    timed_out = ends.copy()
    timed_out[ends] = np.diff(np.flatnonzero(ends), prepend=-1) == limit
    return timed_out


def read(source: Any, format: str | None) -> Buffer:
    """Of an agent, or given alone: each environment's column in time order, one after the other."""
    from statemetric.integrations import pipeline  # it imports Stable-Baselines3 and torch

    replay, env = getattr(source, "replay_buffer", source), getattr(source, "env", None)
    wrappers = pipeline.vector_wrappers(env)
    if env is None and pipeline.has_channels_first(replay.observation_space):
        notice(
            "The replay buffer's images are channels first, and stay so. If the environment has "
            "them last, give the agent with its environment, and they are transposed back."
        )
    if any(inner.norm_obs for inner in pipeline.normalisers(wrappers)[:-1]):
        notice("The agent undid only its outer VecNormalize, so the observations are normalised.")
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

    ends, newest = in_order(replay.dones) > 0, slice(len(order) - 1, None, len(order))
    actions, rewards = in_order(replay.actions, replay.action_space), in_order(replay.rewards)
    if compact:
        ends[newest], rewards[newest] = False, 0
    terminated = ends & (in_order(replay.timeouts) == 0)
    ends[newest] = True
    if not replay.handle_timeout_termination:
        terminated &= ~_timed_out(ends, env)
    actions = _unscaled(
        actions, replay.action_space, format or (None if source is replay else "sb3")
    )
    steps = {"actions": actions, "rewards": rewards, "terminations": terminated}
    obs, categories = observed(replay.observations), categories_of(replay.observation_space)
    if compact:  # each episode's final observation was overwritten by the next one's first
        buffer = without_next_obs(Buffer(obs, categories=categories), steps, ends)
    else:
        buffer = from_transitions(obs, observed(replay.next_observations), steps, ends, categories)
    return replace(buffer, action_categories=categories_of(replay.action_space))
