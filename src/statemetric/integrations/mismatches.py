"""Refusing to run a network on observations that are not prepared as in its training.

The file of a Stable-Baselines3 agent keeps none of its wrappers. It does keep its spaces, the last
observation that the network got (`_last_obs`), and one raw observation (`_last_original_obs`).
"""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box
from numpy.typing import NDArray
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.preprocessing import is_image_space

from statemetric.buffers.observations import categories_of, columns_of, leaves, take
from statemetric.envs.finite import FiniteEnv, is_harmless, names_of
from statemetric.envs.groups import Group
from statemetric.errors import InputError, notice
from statemetric.integrations.pipeline import (
    STAGES,
    gym_wrappers,
    normalisers,
    normalises,
    shapes_of,
    vector_wrappers,
)

LOAD_IT = (
    "Load it with env=VecNormalize.load(path, env), or keep vecnormalize.pkl beside its file for "
    "--unpickle. If its observations were not normalised, give env=VecNormalize(env, "
    "norm_obs=False)."
)
USE_ITS_OWN = (
    "Give the environment that it was trained in, with its wrappers. To run it here all the same, "
    "give policy=lambda obs: agent.predict(obs, deterministic=True)[0]."
)
FEWEST_STARTS, FEWEST_ROWS, MOST_ROWS = 8, 100, 2000  # for means and deviations


def _normalisable(space: gym.Space[Any]) -> dict[str, Box]:
    """VecNormalize changes only a Box, and an image that it normalises is no longer one."""
    boxes = {key: part for key, part in leaves(space).items() if isinstance(part, Box)}
    return {key: box for key, box in boxes.items() if not is_image_space(box)}


def _last_observations(agent: Any) -> dict[str, tuple[NDArray[Any], NDArray[Any]]]:
    """By key: as the network got it, and raw. Of an off-policy agent, the raw one is the same
    observation under VecNormalize, and otherwise the one before."""
    if agent._last_obs is None or agent._last_original_obs is None:
        return {}
    last, raw = leaves(agent._last_obs), leaves(agent._last_original_obs)
    keys = _normalisable(agent.observation_space).keys() & raw.keys()
    return {key: (last[key], raw[key]) for key in keys if last[key].dtype == np.float32}


def _was_normalised(agent: Any) -> bool:
    if agent._last_original_obs is None or not (boxes := _normalisable(agent.observation_space)):
        return False
    pairs = _last_observations(agent)
    if isinstance(agent, OnPolicyAlgorithm):  # these keep a raw one only under VecNormalize
        return agent._last_obs is None or bool(pairs)
    return any(
        last.dtype != raw.dtype or (raw[0] in boxes[key] and any(o not in boxes[key] for o in last))
        for key, (last, raw) in pairs.items()
    )


def _has_statistics(normaliser: Any) -> bool:
    return any(rms.count > 1 or rms.mean.any() for rms in leaves(normaliser.obs_rms).values())


def agent_wrappers(agent: Any, given: Any = None) -> list[Any]:
    """Those that an agent was trained under. One without an environment gets those of `given`."""
    wrappers = vector_wrappers(getattr(agent, "env", None) or given)
    if not isinstance(agent, BaseAlgorithm):
        if not normalisers(wrappers) and _normalisable(agent.observation_space):
            raise InputError(
                "A policy alone does not say whether it was trained under VecNormalize. Give its "
                "agent, or policy=lambda obs: policy.predict(obs, deterministic=True)[0]."
            )
    elif agent.env is not None and agent._last_obs is not None:
        pass  # it has been learning in this very environment
    elif not normalisers(wrappers) and _was_normalised(agent):
        raise InputError(f"The agent was trained under VecNormalize, and lacks it. {LOAD_IT}")
    elif agent.num_timesteps and not all(map(_has_statistics, filter(normalises, wrappers))):
        raise InputError(f"The agent's VecNormalize is new, and has no statistics. {LOAD_IT}")
    return wrappers


def looks_normalised(last: NDArray[Any], raw: NDArray[Any], rows: NDArray[Any]) -> bool:
    """Whether `last` is neither a step from `raw` nor a reset, but may be `raw` standardised.

    `rows` are consecutive raw observations, in which a jump is taken for a reset. They tell nothing
    about a `raw` that lies far from them.
    """
    varies = np.ptp(rows, axis=0) > 0
    last, raw, rows = last[varies], raw[varies], rows[:, varies]
    moves = np.abs(np.diff(rows, axis=0))
    longest = 3 * np.quantile(moves, 0.9, axis=0)
    starts = rows[1:][(moves > longest).any(1)]
    starts = starts if len(starts) >= FEWEST_STARTS else rows
    is_step = (np.abs(last - raw) <= longest).all()
    is_reset = (np.abs(last - starts.mean(0)) <= 5 * starts.std(0) + 1e-6).all()
    standardised = (raw - rows.mean(0)) / rows.std(0)
    if is_step or is_reset or (np.abs(standardised) > 3.5).any():
        return False
    step = (last - raw) / rows.std(0)
    return bool(np.linalg.norm(last - standardised) < 2 * np.linalg.norm(step))


def check_scale(agent: Any, observations: Any) -> None:
    """An off-policy agent without an environment, against raw observations of its task."""
    if agent.env is not None or len(observations) < FEWEST_ROWS:
        return
    for key, (last, raw) in _last_observations(agent).items():
        rows = columns_of(take(observations, slice(MOST_ROWS))).get(key, np.empty(0))
        fits = rows.shape[1:] == last.shape[1:] == raw.shape[1:]
        if fits and looks_normalised(last[0], raw[0], rows):
            raise InputError(f"The agent's last observation looks normalised. {LOAD_IT}")


def replayable_wrappers(agent: Any) -> list[Any]:
    """For observations from elsewhere, which must have passed every wrapper that is not replayed.
    One that keeps their shape leaves no sign of that, so it is named."""
    wrappers = agent_wrappers(agent)
    first = max((i + 1 for i, w in enumerate(wrappers) if not isinstance(w, STAGES)), default=0)
    unseen = [
        w
        for w in gym_wrappers(agent.env)
        if isinstance(w, gym.ObservationWrapper)
        and shapes_of(w.observation_space) == shapes_of(w.env.observation_space)
    ]
    if names := names_of(unseen + wrappers[:first]):
        notice(f"The agent was trained under {names}. Give observations that passed it too.")
    return wrappers[first:]


def _bounds_differ(first: Any, second: Any) -> bool:
    """Gymnasium has written an open bound both as infinity and as the largest float."""
    if not (isinstance(first, Box) and isinstance(second, Box) and first.shape == second.shape):
        return False
    bounds = np.array([[first.low, first.high], [second.low, second.high]], np.float64)
    return not np.allclose(*bounds.clip(-1e30, 1e30))


def check_spaces(actions: Any, observations: Any, group: Group) -> None:
    """An agent's spaces against an environment's. Other bounds show a missing wrapper."""
    theirs = group.action_space
    same_kind = actions.shape == theirs.shape and categories_of(actions) == categories_of(theirs)
    if not same_kind or _bounds_differ(actions, theirs):
        raise InputError(
            f"The agent acts in {actions}, but {group.name} takes {theirs}. {USE_ITS_OWN}"
        )
    theirs = leaves(group.observation_space)
    tabular = type(group.env.unwrapped) is FiniteEnv  # its bounds are only those of its table
    for key, part in leaves(observations).items():
        if categories_of(part) and categories_of(theirs[key]):
            differs = categories_of(part) != categories_of(theirs[key])
        else:
            differs = not tabular and _bounds_differ(part, theirs[key])
        if differs:
            raise InputError(
                f"The agent reads {part}, but {group.name} gives {theirs[key]}. {USE_ITS_OWN}"
            )


def check_wrappers(trained: Any, env: Any) -> None:
    """That `env` has each wrapper of `trained` that may change observations or actions, and that
    cannot be replayed."""

    def identity(wrapper: Any) -> object:
        running = isinstance(wrapper, gym.wrappers.NormalizeObservation)
        return type(wrapper), running and wrapper.obs_rms.mean.tobytes()

    if not isinstance(env, gym.Env) and not hasattr(env.unwrapped, "envs"):
        return  # its wrappers are in other processes
    present = set(map(identity, vector_wrappers(env) + gym_wrappers(env)))
    optional = (*STAGES, gym.RewardWrapper, gym.wrappers.NormalizeReward)
    if absent := names_of(
        w
        for w in vector_wrappers(trained) + gym_wrappers(trained)
        if not (identity(w) in present or isinstance(w, optional) or is_harmless(w))
    ):
        raise InputError(
            f"The agent was trained under {absent}, which this environment lacks or has with other "
            f"statistics. {USE_ITS_OWN}"
        )


def check_raw(env: Any) -> None:
    """For an encoder, trained on a buffer, that is to read the observations of `env`."""
    if any(map(normalises, vector_wrappers(env))):
        raise InputError(
            "Under VecNormalize the encoder would get normalised observations, but it reads raw "
            "ones. Pass norm_obs=False, or normalise after encoding: "
            "VecNormalize(encode_observations(env, encoder))."
        )
