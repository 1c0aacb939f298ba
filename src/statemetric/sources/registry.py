"""From a Gymnasium id to an environment."""

import importlib.util
import os
import re
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import gymnasium as gym

from statemetric.envs.groups import is_environment
from statemetric.errors import InputError, import_extra

# Ids that exist once a package has been imported: (pattern, package, extra).
PLUGINS = (
    ("MiniGrid-|BabyAI-", "minigrid", "minigrid"),
    ("ALE/|.*NoFrameskip-", "ale_py", "atari"),
)
MDP_SUFFIXES = {".npz", ".csv", ".tsv", ".txt", ".pomdp", ".mdp"}


def is_mdp_path(source: Any) -> bool:
    if isinstance(source, str) and source not in gym.registry:
        return Path(source).suffix.lower() in MDP_SUFFIXES or os.path.exists(source)
    return isinstance(source, os.PathLike)


def _make_registered(name: str, env_args: Mapping[str, Any]) -> gym.Env[Any, Any]:
    for pattern, package, extra in PLUGINS:
        if re.match(pattern, name):
            import_extra(package, extra)
    if name.startswith("MinAtar/") and "MinAtar/Breakout-v1" not in gym.registry:
        import_extra("minatar.gym", "minatar").register_envs()  # importing does not
    is_task = name.startswith("dm_control/")
    if is_task:
        from statemetric.envs.dmc import task_spec
    elif name not in gym.registry and importlib.util.find_spec("ale_py"):
        import_extra("ale_py", "atari")  # ids such as Pong-v4 do not say whose they are
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)
            return gym.make(task_spec(name) if is_task else name, **env_args)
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


def named_environment(source: Any, env_args: Mapping[str, Any] | None) -> Any:
    if isinstance(source, str):
        return _make_registered(source, env_args or {})
    if not is_environment(source):
        raise InputError(f"Expected a Gymnasium id, an environment or an MDP, not {source!r:.60}.")
    if env_args:
        raise InputError("env_args apply to a Gymnasium id, not to an environment that exists.")
    return source
