"""A Stable-Baselines3 agent from its file, with its normaliser. Both files are pickles."""

import json
import pickle
import re
import zipfile
from importlib import import_module
from pathlib import Path
from typing import Any

import gymnasium as gym
from gymnasium.spaces import flatdim

from statemetric.errors import InputError, import_extra, notice
from statemetric.files.archives import existing_file

# By the module of the policy. A2C's is PPO's, and DDPG's is TD3's.
ALGORITHMS = {
    f"stable_baselines3.{module}.policies": name
    for module, name in (("common", "PPO"), ("dqn", "DQN"), ("sac", "SAC"), ("td3", "TD3"))
} | {"sb3_contrib.common.recurrent.policies": "RecurrentPPO"}
# The replay buffer is not needed, and HER's cannot be made without an environment.
NO_REPLAY: Any = {"buffer_size": 1, "replay_buffer_class": None, "replay_buffer_kwargs": {}}


def _normaliser_of(path: Path) -> Path | None:
    """Where `CheckpointCallback` and the RL Zoo leave it, or under a usual name."""
    beside = re.sub(r"_(\d+_steps)$", r"_vecnormalize_\1", path.stem)
    places = [path.with_name(f"{beside}.pkl")] if beside != path.stem else []
    places += [path.with_suffix("") / "vecnormalize.pkl", path.with_name("vecnormalize.pkl")]
    places.append(path.with_name("vec_normalize.pkl"))
    if re.fullmatch(r"best_model|rl_model_\d+_steps", path.stem):  # the Zoo's, beside ENV/
        of_run = list(path.parent.glob("*/vecnormalize.pkl"))
        places += of_run if len(of_run) == 1 else []
    return next(filter(Path.is_file, places), None)


def _give_normaliser(agent: Any, path: Path, vec_env: Any) -> None:
    """In an environment that is never stepped, and needs only the spaces."""
    normaliser, stand_in = pickle.loads(path.read_bytes()), gym.Env[Any, Any]()
    stand_in.observation_space = normaliser.observation_space
    stand_in.action_space = normaliser.action_space
    normaliser.set_venv(vec_env.DummyVecEnv([lambda: stand_in]))
    # The Zoo stacks frames after normalising them.
    frames = flatdim(agent.observation_space) // flatdim(normaliser.observation_space)
    agent.n_envs = 1
    agent.set_env(vec_env.VecFrameStack(normaliser, frames) if frames > 1 else normaliser)


def unpickle_agent(path: Path, device: str) -> Any:
    library = import_extra("stable_baselines3", "sb3")
    statistics = _normaliser_of(existing_file(path))
    try:
        with zipfile.ZipFile(path) as archive:
            module = json.loads(archive.read("data"))["policy_class"]["__module__"]
        if module not in ALGORITHMS:
            raise TypeError(f"its policy is from {module}")
        algorithm = getattr(import_module(module.partition(".")[0]), ALGORITHMS[module])
        agent = algorithm.load(path, device=device, custom_objects=NO_REPLAY)
        if agent.num_timesteps and agent._last_original_obs is None:
            return agent  # it learned without VecNormalize, so any statistics are another's
        if statistics:
            _give_normaliser(agent, statistics, library.common.vec_env)
    except Exception as error:  # a pickle fails with any kind of error
        raise InputError(
            f"{path} does not load as an agent of Stable-Baselines3 itself or as RecurrentPPO "
            f"({error!s:.200}). Load it in Python, and pass it to statemetric.inspect."
        ) from error
    if statistics:
        notice(f"{path} was loaded with the VecNormalize statistics in {statistics}.")
    return agent
