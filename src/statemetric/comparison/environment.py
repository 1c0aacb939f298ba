"""From the environment that the user names to a task, its description, and its identity."""

import os
import pickle
import sys
from collections.abc import Mapping
from contextlib import suppress
from importlib.metadata import version
from itertools import filterfalse
from typing import Any

import cloudpickle
import gymnasium as gym
import numpy as np

from statemetric import sources
from statemetric.agents.task import Env, Pickled, Task
from statemetric.encoders.networks import seeded
from statemetric.envs.finite import env_name, is_harmless, is_wrapped, mdp_of, wrappers_of
from statemetric.errors import InputError, notice
from statemetric.identity import UNKNOWN, Pickler, digest, is_hashed_whole, stable_repr
from statemetric.mdp.model import MDP

EPISODE_STEPS = 200  # for a tabular MDP without a time limit
LONGEST_EPISODE = 2000  # and for any other environment without one
# Their environments depend on nothing but their state and the package's version.
KNOWN_PACKAGES = {"gymnasium", "minigrid", "minatar", "ale_py", "numpy", "scipy"}
KNOWN_PACKAGES |= {"dm_control", "dm_env", "mujoco", "shimmy"}


def open_task(
    source: Any, env_args: Mapping[str, Any] | None, seed: int, **options: int | None
) -> Task:
    """The `options` are `make_env`'s preprocessing."""
    env = sources.make_env(source, env_args=env_args, seed=seed, **options)
    if not isinstance(env, gym.Env):
        raise InputError("compare takes a single environment, not a vector of them.")
    mdp, is_instance = None, isinstance(source, gym.Env)
    try:
        mdp = mdp_of(env)
    except InputError as error:
        notice(f"{error} It is compared without a tabular MDP.")
    table = (
        mdp if mdp is not None and mdp.observations is not None and not is_wrapped(env) else None
    )
    given = ", ".join(f"{key}={value}" for key, value in options.items() if value)
    if is_instance or isinstance(source, MDP):
        name = _described(env)
    else:
        name = f"{source} ({given})" if given else str(source)
    if not (limit := sources.episode_limit(env)):
        limit = EPISODE_STEPS if mdp else LONGEST_EPISODE
        env = gym.wrappers.TimeLimit(env, limit)
    layout = env.get_wrapper_attr("layout_seed") if env.has_wrapper_attr("layout_seed") else None
    prototype = _prototype(env, is_instance)
    mdp_digest = None if mdp is None else digest((*mdp.outcomes, mdp.start, mdp.observations))
    with seeded(0):
        recorded, state = _identity(prototype, mdp is not None)
    # An instance that we step is changed by that, so its attributes do not say which task it is.
    digests = {"tabular MDP": mdp_digest, "configuration": None if prototype is env else recorded}
    identity = name, limit, mdp_digest, recorded, state
    return Task(name, limit, env.action_space, mdp, table, prototype, digests, identity, layout)


def _arguments(layer: Env) -> dict[str, Any]:
    """What a wrapper or an environment was made with, as far as Gymnasium records it."""
    if isinstance(layer, gym.Wrapper):
        return getattr(layer, "_saved_kwargs", {})
    return layer.spec.kwargs if layer.spec else {}


def _described(env: Env) -> str:
    """Such as `Noisy(FrozenLake-v1(map_name='4x4'), strength=0.5)`."""
    given = [f"{key}={stable_repr(value):.60}" for key, value in _arguments(env).items()]
    if not isinstance(env, gym.Wrapper):
        return f"{env_name(env)}({', '.join(given)})" if given else env_name(env)
    inner = _described(env.env)
    return inner if is_harmless(env) else f"{type(env).__name__}({', '.join([inner, *given])})"


def _is_rebuilt(layer: Any) -> bool:
    """EzPickle calls the constructor again, which loses whatever was changed since."""
    return type(layer).__getstate__ is gym.utils.EzPickle.__getstate__


def _prototype(env: Env, is_instance: bool) -> Env | Pickled:
    layers = [*wrappers_of(env), env.unwrapped]
    if is_instance and any(map(_is_rebuilt, layers)):
        reason = "A copy would lose any changes made since it was built; give its id to have copies"
    else:
        try:
            here = elsewhere = cloudpickle.dumps(env)
            with suppress(pickle.PicklingError, AttributeError):  # a class or function has no name
                here = pickle.dumps(env)
            pickle.loads(here)  # our own bytes
        except Exception as error:  # objects refuse to be pickled with any kind of error
            reason = f"It cannot be pickled ({error!s:.80})"
        else:
            return Pickled(here, elsewhere)
    notice(f"Agents take turns in one instance of {env_name(env)}, in this process. {reason}.")
    return env


class _StatePickler(Pickler):
    """Leaves out random generators, which every run seeds anew, and what pygame last drew."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, np.random.Generator) or type(value).__module__.startswith("pygame"):
            return tuple, ()
        return super().reducer_override(value)


def _whole_state(env: Env) -> Any:
    """All of the environment, if it is made of known packages' code alone."""
    (pickler := _StatePickler()).fast = True  # no memo, so equal states give equal bytes
    try:
        pickler.dump(env)
    except Exception:  # it refers to itself, or its reset made an object that refuses
        return UNKNOWN
    packages = {module.partition(".")[0] for module in pickler.modules}
    packages -= {*sys.stdlib_module_names, "statemetric", "cloudpickle"}
    if packages - KNOWN_PACKAGES:
        return UNKNOWN
    return digest((pickler.file.getvalue(), [version(package) for package in sorted(packages)]))


def _identity(prototype: Env | Pickled, has_mdp: bool) -> tuple[str, Any]:
    """Its recorded settings, and either its whole state or `UNKNOWN`."""
    env = prototype.load() if isinstance(prototype, Pickled) else prototype
    env.reset(seed=0)
    layers = [*filterfalse(is_harmless, wrappers_of(env)), env.unwrapped]
    arguments = [_arguments(layer) for layer in layers]
    attributes = [
        {k: v for k, v in vars(layer).items() if k[0] != "_" and is_hashed_whole(v)}
        for layer in layers
    ]
    paths = (v for own in arguments for v in own.values() if isinstance(v, str | os.PathLike))
    opaque = env is prototype or (not has_mdp and any(map(os.path.exists, paths)))
    recorded = digest(([type(layer) for layer in layers], arguments, attributes))
    return recorded, UNKNOWN if opaque else _whole_state(env)
