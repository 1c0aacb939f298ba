"""Collecting with a Stable-Baselines3 agent, or in one of its vector environments."""

import inspect
from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize, VecTransposeImage

from statemetric.buffers.buffer import Buffer
from statemetric.buffers.collecting import Actor, as_actor, check_fits, run
from statemetric.buffers.observations import (
    categories_of,
    columns_of,
    from_columns,
    leaves,
    stack,
    take,
)
from statemetric.encoders.networks import undisturbed
from statemetric.envs.finite import is_harmless, names_of, wrappers_of
from statemetric.envs.groups import Group, Single, group_of, is_sb3
from statemetric.errors import InputError, notice
from statemetric.integrations.pipeline import (
    STAGES,
    Pipeline,
    agent_wrappers,
    channels_last,
    normalisers,
    notice_missing,
    shapes_of,
    vector_wrappers,
)

REPLAYED = (VecNormalize, VecTransposeImage, VecFrameStack)


def _same_bounds(box: gym.spaces.Box, other: Any) -> bool:
    bounds = [getattr(other, name, np.nan) for name in ("low", "high")]
    return np.allclose(box.low, bounds[0]) and np.allclose(box.high, bounds[1])


class _Agent:
    """Gives an agent what it was trained on, its memory, and its action masks."""

    def __init__(self, agent: Any, group: Group, pipeline: Pipeline) -> None:
        self._agent, self._group, self._pipeline, self._memory = agent, group, pipeline, None
        takes_masks = "action_masks" in inspect.signature(agent.predict).parameters
        self._masked = takes_masks and group.has("action_masks")
        ours, theirs = agent.action_space, group.action_space
        fix = "Use the environment that it was trained in."
        if ours.shape != theirs.shape or categories_of(ours) != categories_of(theirs):
            raise InputError(f"The agent acts in {ours}, but {group.name} takes {theirs}. {fix}")
        if isinstance(ours, gym.spaces.Box) and not _same_bounds(ours, theirs):
            notice(f"The agent acts in {ours}, but {group.name} takes {theirs}. {fix}")
        ours, theirs = agent.observation_space, group.observation_space
        sizes = categories_of(theirs)
        if any(sizes.get(key, count) != count for key, count in categories_of(ours).items()):
            raise InputError(f"The agent reads {ours}, but {group.name} gives {theirs}. {fix}")

    def __call__(self, obs: Any, starts: NDArray[np.bool_]) -> Any:
        single = isinstance(self._group, Single)
        batch = stack([obs]) if single else from_columns(leaves(obs))
        inputs = self._pipeline(columns_of(batch), starts)
        masks = {"action_masks": np.stack(self._group.call("action_masks"))} if self._masked else {}
        with undisturbed(getattr(self._agent, "policy", self._agent)):
            actions, self._memory = self._agent.predict(
                inputs.get("", inputs), self._memory, starts, deterministic=True, **masks
            )
        return actions[0] if single else actions


def _layers(env: Any) -> list[Any] | None:
    """Every wrapper down to the first sub-environment. None where that is out of reach."""
    if isinstance(env, gym.Env):
        return wrappers_of(env)
    members = getattr(getattr(env, "unwrapped", None), "envs", None)
    return None if not members else vector_wrappers(env) + wrappers_of(members[0])


def _agent_in(agent: Any, group: Group, env: Any) -> Actor:
    stepped = {type(wrapper) for wrapper in vector_wrappers(group.env)}
    wrappers = [w for w in agent_wrappers(agent, env) if type(w) not in stepped]
    trained, here = _layers(getattr(agent, "env", None)), _layers(env)
    if trained is not None and here is not None:
        present = {type(wrapper) for wrapper in here}
        absent = [w for w in trained if type(w) not in present and not isinstance(w, STAGES)]
        rewarding = gym.RewardWrapper | gym.wrappers.NormalizeReward
        notice_missing([w for w in absent if not is_harmless(w) and not isinstance(w, rewarding)])
    shapes = shapes_of(group.observation_space)
    return _Agent(agent, group, Pipeline(wrappers, shapes, agent.observation_space))


def _function_in(act: Actor, pipeline: Pipeline) -> Actor:
    def actor(obs: Any, starts: NDArray[np.bool_]) -> Any:
        inputs = pipeline(leaves(obs), starts)
        return act(inputs.get("", inputs), starts)

    return actor


def _stacked(buffer: Buffer, wrappers: list[Any], shapes: Any) -> Buffer:
    stages = [wrapper for wrapper in wrappers if not isinstance(wrapper, VecNormalize)]
    if not (pipeline := Pipeline(stages, shapes, None)).stacks:
        return buffer
    stacks = pipeline.along(take(buffer.observations, slice(None)), buffer.episode_starts)
    return replace(buffer, observations=channels_last(stacks, stages))


def collect_with_sb3(env: Any, steps: int, seed: int, policy: Any, own_starts: bool) -> Buffer:
    """The buffer holds what the environment gave: stacked if it stacks, but neither normalised
    nor transposed. So the layer under those wrappers is stepped, and they are replayed on it."""
    inner, outer = vector_wrappers(env), list[Any]()
    while inner and isinstance(inner[-1], REPLAYED):
        outer.insert(0, inner.pop())
    if normalisers(inner):
        notice(f"VecNormalize lies under {names_of(inner[-1:])}, so the buffer is normalised too.")
    group = group_of(outer[0].venv if outer else env, own_starts)
    shapes = shapes_of(group.observation_space)
    if outer:
        sizes = (
            np.prod(s.shape) * s.dtype.itemsize for s in leaves(env.observation_space).values()
        )
        check_fits(int(sum(sizes)), steps)
    actor: Actor | None
    if is_sb3(policy, "BaseAlgorithm") or is_sb3(policy, "BasePolicy"):
        actor = _agent_in(policy, group, env)
    elif (actor := as_actor(policy)) and outer:
        actor = _function_in(actor, Pipeline(outer, shapes, None))
    return _stacked(run(group, steps, seed, actor), outer, shapes)
