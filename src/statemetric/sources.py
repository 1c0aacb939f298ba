"""From whatever the user names to an MDP, an environment or a buffer."""

import importlib.util
import os
import re
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import gymnasium as gym

from statemetric.buffers import stored
from statemetric.buffers.buffer import Buffer
from statemetric.buffers.collecting import collect_from
from statemetric.envs.finite import FiniteEnv, env_name, exploring, has_model_layer, model_of
from statemetric.errors import InputError, check_count, import_extra, notice
from statemetric.estimates import learned
from statemetric.files.archives import check_version, read_npy, read_npz, require_keys
from statemetric.files.atomic import PathLike
from statemetric.files.matrices import read_matrix
from statemetric.integrations import minari
from statemetric.integrations.minigrid import Level, is_level
from statemetric.mdp.cassandra import read_cassandra
from statemetric.mdp.model import MDP
from statemetric.mdp.table import read_table
from statemetric.metrics.metric import Metric, stored_metric

# Ids that exist once a package has been imported: (pattern, package, extra).
PLUGINS = (
    ("MiniGrid-|BabyAI-", "minigrid", "minigrid"),
    ("ALE/|.*NoFrameskip-", "ale_py", "atari"),
)
MODEL_SUFFIXES = {".npz", ".csv", ".tsv", ".txt", ".pomdp", ".mdp"}


def _is_path(source: Any) -> bool:
    if isinstance(source, str) and source not in gym.registry:
        return Path(source).suffix.lower() in MODEL_SUFFIXES or os.path.exists(source)
    return isinstance(source, os.PathLike)


def _make_registered(name: str, env_args: Mapping[str, Any]) -> gym.Env[Any, Any]:
    for pattern, package, extra in PLUGINS:
        if re.match(pattern, name):
            import_extra(package, extra)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)
            return gym.make(name, **env_args)
    except InputError:
        raise
    except (gym.error.Error, ImportError) as error:
        raise InputError(
            f"{name} is neither a file nor an environment that can be made. {error}"
        ) from error
    except (TypeError, ValueError, KeyError, AssertionError) as error:
        if not env_args:
            raise
        cause = str(error).partition(" was raised from")[0]
        raise InputError(f"{name} refused the arguments {dict(env_args)}: {cause}") from error


def _environment(source: Any, env_args: Mapping[str, Any] | None) -> Any:
    if isinstance(source, str):
        return _make_registered(source, env_args or {})
    if not isinstance(source, gym.Env | gym.vector.VectorEnv):
        raise InputError(f"Expected a Gymnasium id, an environment or a model, not {source!r:.60}.")
    if env_args:
        raise InputError("env_args apply to a Gymnasium id, not to an environment that exists.")
    return source


def load_mdp(
    source: Any,
    *,
    env_args: Mapping[str, Any] | None = None,
    layout: str | None = None,
    unseen: str | None = None,
    seed: int = 0,
) -> MDP:
    """The finite model of a Gymnasium id or environment, or the one in a file.

    `env_args` go to `gymnasium.make`, and `seed` picks a MiniGrid layout. `layout` ("SAS" or "ASS")
    orders the arrays of an `.npz`. `unseen` ("self-loop", "end" or "error") treats the actions
    that a state lacks.
    """
    if isinstance(source, MDP):
        return source
    if _is_path(source):
        if env_args:
            raise InputError(f"{source} is a file, which takes no environment arguments.")
        suffix = Path(source).suffix.lower()
        if suffix in (".pomdp", ".mdp"):
            return read_cassandra(source, unseen)
        if suffix != ".npz":
            return read_table(source, unseen)
        arrays = read_npz(source, only={"P", "R"})
        require_keys(source, arrays, "P", "R")
        try:
            return MDP.from_arrays(arrays["P"], arrays["R"], layout=layout, unseen=unseen)
        except InputError as error:
            raise InputError(f"{source}: {error}") from error
    env = _environment(source, env_args)
    if is_level(env) and not has_model_layer(env):
        check_count("seed", seed, 0)
        env = Level(env, seed)
    mdp = model_of(env, unseen or "omit") if isinstance(env, gym.Env) else None
    if mdp is None:
        raise InputError(
            f"{env_name(env)} has no finite model (a P table), so it has no exact metric. "
            "Collect a buffer and score against that, or give a model file."
        )
    return mdp


def load_metric(path: PathLike) -> Metric | learned.LearnedMetric:
    """Read an exact or a learned metric, as its `save` or the command wrote it."""
    arrays = read_npz(path)
    if "estimator" not in arrays:
        return stored_metric(arrays, path)
    require_keys(path, arrays, "format_version")
    check_version(path, arrays["format_version"].tolist(), learned.FORMAT_VERSION)
    try:
        facts = {name: arrays[name].item() for name in learned.FACTS}
        if facts["estimator"] == "table":
            from statemetric.estimates.table import Table

            return learned.LearnedMetric(**facts, geometry=Table(arrays["keys"], arrays["table"]))
        from statemetric.learn.metric_network import stored_network

        return learned.LearnedMetric(**facts, geometry=stored_network(arrays, path))
    except InputError:
        raise
    except (KeyError, ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"{path} is damaged ({error!r:.200}). Learn the metric again.") from error


def make_env(source: Any, *, env_args: Mapping[str, Any] | None = None, seed: int = 0) -> Any:
    """An environment from an `MDP`, a model file or a Gymnasium id.

    A model's episodes are cut at `env_args["max_episode_steps"]`, if given. A MiniGrid level that
    can be enumerated is held to the layout of `seed`, and has `mdp`, `row()` and `picture(row)`.
    """
    if isinstance(source, MDP) or _is_path(source):
        others = dict(env_args or {})
        steps = others.pop("max_episode_steps", None)
        env = FiniteEnv(load_mdp(source, env_args=others))
        return env if steps is None else gym.wrappers.TimeLimit(env, steps)
    made = _environment(source, env_args)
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
        return collect_from(_environment(env, env_args), steps, seed, policy)
    with make_env(env, env_args=env_args, seed=seed) as made:
        return collect_from(made, steps, seed, policy)


def load_buffer(source: Any) -> Buffer:
    """A buffer from `.npz`, `.npy`, HDF5, folders of frames, Minari or Stable-Baselines3.

    A Minari dataset may be an object, a folder or a local id. For Stable-Baselines3, give the agent
    or its replay buffer. Large arrays stay on disk.
    """
    if isinstance(source, Buffer):
        return source
    if isinstance(source, Mapping):
        return stored.from_arrays("The buffer", source)
    if hasattr(source, "iterate_episodes"):
        return minari.read_dataset(source)
    if hasattr(replay := getattr(source, "replay_buffer", source), "optimize_memory_usage"):
        from statemetric.integrations.replay import read_replay_buffer

        return read_replay_buffer(replay)
    if not isinstance(source, str | os.PathLike):
        raise InputError(
            f"A {type(source).__name__} is not a buffer and holds no replay buffer. "
            "For an on-policy agent, call collect with policy=agent."
        )
    path = Path(source)
    if path.is_dir():
        from statemetric.buffers.frames import read_frames

        dataset = minari.find_dataset(path)
        return minari.read_dataset(minari.open_dataset(dataset)) if dataset else read_frames(path)
    if (
        not path.exists()
        and re.search(r"-v\d+$", str(source))
        and importlib.util.find_spec("minari")
    ):
        return minari.read_dataset(minari.open_dataset(str(source)))
    match path.suffix.lower():
        case ".h5" | ".hdf5" | ".hdf":
            from statemetric.files.hdf5 import read_hdf5

            return stored.from_arrays(str(path), read_hdf5(path))
        case ".npy":
            return stored.from_arrays(str(path), {"observations": read_npy(path)})
        case ".pkl" | ".pickle":
            raise InputError(
                f"{path} is a pickle, which is never loaded unasked. If you trust it, load it "
                "in Python and call load_buffer(replay_buffer).save('buffer.npz')."
            )
    return stored.from_arrays(str(path), read_npz(path, only=stored.KEYS))


def load_observations(source: str) -> Any:
    """The observations of a buffer, or an array or table with one per row."""
    path = Path(source)
    if path.suffix.lower() in (".csv", ".tsv", ".txt", ".safetensors"):
        return read_matrix(path, "observations").values
    if path.suffix.lower() == ".npz" and len(read_npz(path, only=set())) == 1:
        return read_matrix(path, "observations").values
    return load_buffer(source).observations
