"""From whatever the user names to an environment, and to steps in it."""

import math
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.wrappers import TimeLimit

from statemetric.buffers.buffer import Buffer
from statemetric.buffers.collecting import collect_from
from statemetric.envs.finite import (
    FiniteEnv,
    changes_task,
    exploring,
    has_mdp_layer,
    names_of,
    wrappers_of,
)
from statemetric.envs.groups import is_environment, is_sb3
from statemetric.envs.noise import Noisy
from statemetric.envs.wrappers import FrameSkip
from statemetric.errors import InputError, check_count, import_extra, notice
from statemetric.integrations.minigrid import Level, is_level
from statemetric.mdp.model import MDP
from statemetric.sources.mdp_files import read_mdp
from statemetric.sources.preprocessing import Preprocessing, is_dm_control
from statemetric.sources.registry import is_mdp_path, named_environment

TILE = 4  # the pixels a side of a MiniGrid cell
NOISY, NOISY_ARGUMENTS = "statemetric/Noisy-v0", ("strength", "mixing", "mixing_seed")


def make_env(
    source: Any,
    *,
    env_args: Mapping[str, Any] | None = None,
    seed: int = 0,
    pixels: int | None = None,
    frame_stack: int | None = None,
    action_repeat: int | None = None,
) -> Any:
    """Make an environment from a Gymnasium id or a tabular MDP.

    Args:
        source: A Gymnasium id, an environment, an `MDP`, or a file that `load_mdp` reads.
        env_args: Arguments for `gymnasium.make`. "max_episode_steps", which an MDP takes too,
            counts the agent's steps.
        seed: Fixes the layout of a MiniGrid level whose states can be enumerated.
        pixels: Observe frames of this height and width: grey for Atari, and otherwise in colour.
            The true state goes to `info["factors"]`.
        frame_stack: Observe this many of the latest observations, along a new first axis.
        action_repeat: Repeat each action this often, and sum the rewards. For Atari it replaces
            the game's frame skip.

    Returns:
        The environment. Such a MiniGrid level also has `mdp`, `row()` for the index of its current
        state, and `picture(row)`.
    """
    preprocessing, given = Preprocessing(pixels, frame_stack, action_repeat), dict(env_args or {})
    if preprocessing and isinstance(source, str) and source == NOISY:
        options = {name: value for name, value in vars(preprocessing).items() if value}
        return named_environment(source, given | options)
    env = _unprocessed(source, given, seed)
    # Which arguments an environment needs is known only once it exists.
    remake = preprocessing and not is_environment(source)
    if remake and (arguments := preprocessing.arguments(env, given)) != given:
        env.close()
        env = _unprocessed(source, arguments, seed)
    return preprocessing.wrap(env, colour=given.get("obs_type") == "rgb")


def _unprocessed(source: Any, env_args: Mapping[str, Any], seed: int) -> Any:
    if isinstance(source, MDP) or is_mdp_path(source):
        others = dict(env_args)
        steps = others.pop("max_episode_steps", None)
        if steps is not None:
            check_count("max_episode_steps", steps)
        env = FiniteEnv(read_mdp(source, env_args=others))
        return env if steps is None else TimeLimit(env, int(steps))
    made = named_environment(source, env_args)
    if isinstance(made, gym.Env) and is_level(made) and not has_mdp_layer(made):
        check_count("seed", seed, 0)
        if changing := names_of(filter(changes_task, wrappers_of(made))):
            notice(f"{changing} may change the level, so it runs as it is, without an MDP.")
            return made
        try:
            return Level(made, seed)
        except InputError as error:
            notice(f"{str(error).partition('. ')[0]}. It runs as it is, without an MDP.")
    return made


def noisy(env: str = "statemetric/XYSquares-v0", **arguments: Any) -> Noisy:
    """`statemetric/Noisy-v0`. `env`, an id or an MDP's file, gets all but `Noisy`'s arguments.

    A MiniGrid level is fully observed, in pixels.
    """
    own = {name: arguments.pop(name) for name in NOISY_ARGUMENTS if name in arguments}
    options = {name: arguments.pop(name, None) for name in vars(Preprocessing())}
    if (
        is_mdp_path(env)
        or options["pixels"]
        or not is_level(inner := named_environment(env, arguments))
    ):
        return Noisy(make_env(env, env_args=arguments, **options), **own)
    wrappers = import_extra("minigrid.wrappers", "minigrid")
    tiled = wrappers.ImgObsWrapper(wrappers.RGBImgObsWrapper(inner, tile_size=TILE))
    return Noisy(make_env(tiled, **options), **own)


def episode_limit(env: Any) -> int | None:
    """The most steps that an agent can take in one episode."""
    limit = math.inf
    if isinstance(env, gym.Env) and is_level(env):
        limit = env.get_wrapper_attr("max_steps")
    elif isinstance(env, gym.Env) and is_dm_control(env):
        limit = np.ceil(getattr(env.unwrapped._env, "_step_limit", limit))  # type: ignore[attr-defined]
    for wrapper in reversed(wrappers_of(env)):
        if isinstance(wrapper, TimeLimit):
            limit = min(limit, wrapper._max_episode_steps)
        elif isinstance(wrapper, FrameSkip):
            limit = np.ceil(limit / wrapper.skip)
    return int(limit) if limit < math.inf else None


def collect(
    env: Any,
    steps: int = 20_000,
    seed: int = 0,
    *,
    policy: Any = None,
    exploring_starts: bool = False,
    own_starts: bool = False,
    env_args: Mapping[str, Any] | None = None,
    pixels: int | None = None,
    frame_stack: int | None = None,
    action_repeat: int | None = None,
) -> Buffer:
    """Run a policy in an environment and record its transitions.

    Args:
        env: Anything that `make_env` accepts, or a vector environment. An environment that you
            made yourself is stepped as it is.
        steps: The number of transitions to record.
        seed: Seeds the environment and the random policy.
        policy: A Stable-Baselines3 agent, or a function from an observation (for a vector
            environment, a batch) to an action. By default actions are uniformly random.
        exploring_starts: Start short episodes in any state of the environment's tabular MDP, so
            that rare rewards are seen.
        own_starts: Use the environment's own start states even in a single XYSquares, where
            episodes otherwise start anywhere.
        env_args: Arguments for `gymnasium.make`.
        pixels: Observe frames of this height and width, as in `make_env`.
        frame_stack: Stack this many observations. Each frame is stored once.
        action_repeat: Repeat each action this often. `steps` counts the agent's steps.

    Returns:
        The episodes, end to end, with any `info["state"]` and `info["factors"]`.
    """
    check_count("steps", steps)
    check_count("seed", seed, 0)
    if exploring_starts and own_starts:
        raise InputError("Ask for exploring starts or for the environment's own, not both.")
    preprocessing = Preprocessing(pixels, frame_stack, action_repeat)
    with ExitStack() as ours:
        if is_environment(env) and not exploring_starts:
            env = preprocessing.wrap(named_environment(env, env_args))
        else:
            made = make_env(env, env_args=env_args, seed=seed, **vars(preprocessing))
            env = made if is_environment(env) else ours.enter_context(made)
        env = exploring(env) if exploring_starts else env
        if is_sb3(policy, "BaseAlgorithm", "BasePolicy") or is_sb3(env, "VecEnv"):
            from statemetric.integrations.acting import collect_with_sb3

            return collect_with_sb3(env, steps, seed, policy, own_starts)
        return collect_from(env, steps, seed, policy, own_starts)
