"""From whatever the user names to an environment, and to steps in it."""

from collections.abc import Mapping
from typing import Any

import gymnasium as gym
from gymnasium.wrappers import TimeLimit

from statemetric.buffers.buffer import Buffer
from statemetric.buffers.collecting import collect_from
from statemetric.envs.finite import (
    FiniteEnv,
    changes_task,
    exploring,
    has_model_layer,
    names_of,
    wrappers_of,
)
from statemetric.envs.groups import is_environment, is_sb3
from statemetric.errors import InputError, check_count, notice
from statemetric.integrations.minigrid import Level, is_level
from statemetric.mdp.model import MDP
from statemetric.sources.mdp_files import read_mdp
from statemetric.sources.registry import is_model_path, named_environment


def make_env(source: Any, *, env_args: Mapping[str, Any] | None = None, seed: int = 0) -> Any:
    """An environment from an `MDP`, a model file or a Gymnasium id.

    A model's episodes are cut at `env_args["max_episode_steps"]`, if given. A MiniGrid level that
    can be enumerated is held to the layout of `seed`, and has `mdp`, `row()` and `picture(row)`.
    """
    if isinstance(source, MDP) or is_model_path(source):
        others = dict(env_args or {})
        steps = others.pop("max_episode_steps", None)
        if steps is not None:
            check_count("max_episode_steps", steps)
        env = FiniteEnv(read_mdp(source, env_args=others))
        return env if steps is None else TimeLimit(env, int(steps))
    made = named_environment(source, env_args)
    if isinstance(made, gym.Env) and is_level(made) and not has_model_layer(made):
        check_count("seed", seed, 0)
        if changing := names_of(filter(changes_task, wrappers_of(made))):
            notice(f"{changing} may change the level, so it runs as it is, without a model.")
            return made
        try:
            return Level(made, seed)
        except InputError as error:
            notice(f"{str(error).partition('. ')[0]}. It runs as it is, without a model.")
    return made


def episode_limit(env: Any) -> int | None:
    """The shortest of the limits on an episode's steps, which is the one that ends it."""
    limits = [w._max_episode_steps for w in wrappers_of(env) if isinstance(w, TimeLimit)]
    if isinstance(env, gym.Env) and is_level(env):
        limits.append(env.unwrapped.max_steps)  # type: ignore[attr-defined]
    return min(map(int, limits), default=None)


def _collect(env: Any, steps: int, seed: int, policy: Any, own_starts: bool) -> Buffer:
    is_agent = is_sb3(policy, "BaseAlgorithm") or is_sb3(policy, "BasePolicy")
    if not is_agent and not is_sb3(env, "VecEnv"):
        return collect_from(env, steps, seed, policy, own_starts)
    from statemetric.integrations.acting import collect_with_sb3

    return collect_with_sb3(env, steps, seed, policy, own_starts)


def collect(
    env: Any,
    steps: int = 20_000,
    seed: int = 0,
    *,
    policy: Any = None,
    exploring_starts: bool = False,
    own_starts: bool = False,
    env_args: Mapping[str, Any] | None = None,
) -> Buffer:
    """Take `steps` steps in anything that `make_env` accepts, or in a vector environment.

    `policy` is a Stable-Baselines3 agent or a function from an observation (for a vector
    environment, a batch) to an action. By default actions are uniformly random. An environment
    that you made yourself is stepped as it is. With `exploring_starts`, short episodes start in
    any state of the environment's finite model, so that rare rewards are seen. A single XYSquares
    starts its episodes anywhere even without that; `own_starts` starts them where agents do.
    """
    check_count("steps", steps)
    check_count("seed", seed, 0)
    if exploring_starts and own_starts:
        raise InputError("Ask for exploring starts or for the environment's own, not both.")
    if exploring_starts:
        anywhere = exploring(make_env(env, env_args=env_args, seed=seed))
        return _collect(anywhere, steps, seed, policy, own_starts)
    if is_environment(env):
        return _collect(named_environment(env, env_args), steps, seed, policy, own_starts)
    with make_env(env, env_args=env_args, seed=seed) as made:
        return _collect(made, steps, seed, policy, own_starts)
