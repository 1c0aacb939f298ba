"""From whatever the user names to an environment, and to steps in it."""

from collections.abc import Mapping
from typing import Any

import gymnasium as gym

from statemetric.buffers.buffer import Buffer
from statemetric.buffers.collecting import collect_from
from statemetric.envs.finite import FiniteEnv, exploring, has_model_layer
from statemetric.errors import InputError, check_count, notice
from statemetric.integrations.minigrid import Level, is_level
from statemetric.mdp.model import MDP
from statemetric.sources.models import load_mdp
from statemetric.sources.registry import is_model_path, named_environment


def make_env(source: Any, *, env_args: Mapping[str, Any] | None = None, seed: int = 0) -> Any:
    """An environment from an `MDP`, a model file or a Gymnasium id.

    A model's episodes are cut at `env_args["max_episode_steps"]`, if given. A MiniGrid level that
    can be enumerated is held to the layout of `seed`, and has `mdp`, `row()` and `picture(row)`.
    """
    if isinstance(source, MDP) or is_model_path(source):
        others = dict(env_args or {})
        steps = others.pop("max_episode_steps", None)
        env = FiniteEnv(load_mdp(source, env_args=others))
        return env if steps is None else gym.wrappers.TimeLimit(env, steps)
    made = named_environment(source, env_args)
    if isinstance(made, gym.Env) and is_level(made) and not has_model_layer(made):
        check_count("seed", seed, 0)
        try:
            return Level(made, seed)
        except InputError as error:
            notice(f"{str(error).partition('. ')[0]}. It runs as it is, without a model.")
    return made


def episode_limit(env: Any) -> int | None:
    while isinstance(env, gym.Wrapper):
        if isinstance(env, gym.wrappers.TimeLimit):
            return int(env._max_episode_steps)
        env = env.env
    return int(env.max_steps) if isinstance(env, gym.Env) and is_level(env) else None  # type: ignore[attr-defined]


def collect(
    env: Any,
    steps: int = 20_000,
    seed: int = 0,
    *,
    policy: Any = None,
    exploring_starts: bool = False,
    env_args: Mapping[str, Any] | None = None,
) -> Buffer:
    """Take `steps` steps in anything that `make_env` accepts, or in a vector environment.

    `policy` is a Stable-Baselines3 agent or a function from an observation (for a vector
    environment, a batch) to an action. By default actions are uniformly random. An environment
    that you made yourself is stepped as it is. With `exploring_starts`, short episodes start in
    any state of the environment's finite model, so that rare rewards are seen.
    """
    check_count("steps", steps)
    if exploring_starts:
        anywhere = exploring(make_env(env, env_args=env_args, seed=seed))
        return collect_from(anywhere, steps, seed, policy)
    if isinstance(env, gym.Env | gym.vector.VectorEnv):
        return collect_from(named_environment(env, env_args), steps, seed, policy)
    with make_env(env, env_args=env_args, seed=seed) as made:
        return collect_from(made, steps, seed, policy)
