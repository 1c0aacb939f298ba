"""Collecting with a Stable-Baselines3 agent, or in one of its vector environments."""

import inspect
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium.vector.utils import create_empty_array
from numpy.typing import NDArray
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize, VecTransposeImage

from statemetric.buffers.buffer import Buffer
from statemetric.buffers.collecting import Actor, as_actor, check_fits, run
from statemetric.buffers.observations import columns_of, stack, take
from statemetric.encoders.networks import undisturbed
from statemetric.envs.finite import names_of
from statemetric.envs.groups import Group, Single, group_of, is_sb3
from statemetric.errors import notice
from statemetric.integrations.mismatches import (
    agent_wrappers,
    check_scale,
    check_spaces,
    check_wrappers,
)
from statemetric.integrations.pipeline import (
    Pipeline,
    channels_last,
    normalisers,
    shapes_of,
    vector_wrappers,
)

REPLAYED = (VecNormalize, VecTransposeImage, VecFrameStack)


class _Agent:
    """Gives an agent what it was trained on, its memory, and its action masks."""

    def __init__(self, agent: Any, group: Group, env: Any) -> None:
        stepped = {type(wrapper) for wrapper in vector_wrappers(group.env)}
        wrappers = [w for w in agent_wrappers(agent, env) if type(w) not in stepped]
        check_wrappers(getattr(agent, "env", None), env)
        shapes = shapes_of(group.observation_space)
        self._pipeline = Pipeline(wrappers, shapes, agent.observation_space)
        check_spaces(agent.action_space, self._pipeline.space, group)
        self._agent, self._group, self._memory = agent, group, None
        takes_masks = "action_masks" in inspect.signature(agent.predict).parameters
        self._masked = takes_masks and group.has("action_masks")

    def __call__(self, obs: Any, starts: NDArray[np.bool_]) -> Any:
        single = isinstance(self._group, Single)
        inputs = self._pipeline(columns_of(stack([obs])) if single else obs, starts)
        masks = {"action_masks": np.stack(self._group.call("action_masks"))} if self._masked else {}
        with undisturbed(getattr(self._agent, "policy", self._agent)):
            actions, self._memory = self._agent.predict(
                inputs, self._memory, starts, deterministic=True, **masks
            )
        return actions[0] if single else actions


def _actor(policy: Any, group: Group, env: Any, outer: list[Any]) -> Actor | None:
    if is_sb3(policy, "BaseAlgorithm") or is_sb3(policy, "BasePolicy"):
        return _Agent(policy, group, env)
    act, pipeline = as_actor(policy), Pipeline(outer, shapes_of(group.observation_space), None)
    return None if act is None else lambda obs, starts: act(pipeline(obs, starts), starts)


def collect_with_sb3(env: Any, steps: int, seed: int, policy: Any, own_starts: bool) -> Buffer:
    """The buffer holds what the environment gave: stacked if it stacks, but neither normalised
    nor transposed. So the layer under those wrappers is stepped, and they are replayed on it."""
    inner, outer = vector_wrappers(env), list[Any]()
    while inner and isinstance(inner[-1], REPLAYED):
        outer.insert(0, inner.pop())
    if normalisers(inner):
        notice(f"VecNormalize lies under {names_of(inner[-1:])}, so the buffer is normalised too.")
    group = group_of(outer[0].venv if outer else env, own_starts)
    kept = [wrapper for wrapper in outer if not isinstance(wrapper, VecNormalize)]
    stacking = Pipeline(kept, shapes_of(group.observation_space), None)
    if stacking.stacks:
        check_fits(stack([create_empty_array(env.observation_space)]).nbytes, steps)
    with ExitStack() as frozen:
        for normaliser in normalisers(inner):
            frozen.callback(setattr, normaliser, "training", normaliser.training)
            normaliser.training = False
        buffer = run(group, steps, seed, _actor(policy, group, env, outer))
    if is_sb3(policy, "BaseAlgorithm") and not normalisers(inner + outer):
        check_scale(policy, buffer.observations)
    if not stacking.stacks:
        return buffer
    stacks = stacking.along(take(buffer.observations, slice(None)), buffer.episode_starts)
    return replace(buffer, observations=channels_last(stacks, kept))
