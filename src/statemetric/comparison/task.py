"""The environment that agents are judged in, as the user gave it."""

import pickle
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import cloudpickle
import gymnasium as gym
import numpy as np

from statemetric import sources
from statemetric.agents.senses import Env
from statemetric.envs.finite import env_name, is_wrapped, model_of
from statemetric.errors import InputError, import_extra, notice
from statemetric.identity import digest
from statemetric.mdp.model import MDP

EPISODE_STEPS = 200  # for a finite task that never says when an episode is over
LONGEST_EPISODE = 2000  # and for any other


class Pickled(NamedTuple):
    """Loading a class by value rewrites the user's own, so that is for other processes only."""

    here: bytes
    elsewhere: bytes

    def __reduce__(self) -> tuple[Any, ...]:
        return Pickled, (self.elsewhere, self.elsewhere)


@dataclass(frozen=True)
class Task:
    name: str
    episode_steps: int
    action_space: gym.Space[Any]
    mdp: MDP | None
    tabular: bool  # the model says all that an agent meets, so agents can run on it alone
    prototype: Any  # the environment, pickled if that makes a true copy

    @property
    def portable(self) -> bool:
        return isinstance(self.prototype, Pickled)

    @property
    def discrete(self) -> bool:
        return isinstance(self.action_space, gym.spaces.Discrete)

    @property
    def first_action(self) -> int:
        return int(getattr(self.action_space, "start", 0))

    @property
    def model(self) -> MDP | None:
        """The finite model, if agents can run on it."""
        return self.mdp if self.tabular else None

    def make(self) -> Env:
        """A copy; or the one environment itself, if it is not portable."""
        env = pickle.loads(self.prototype.here) if self.portable else self.prototype
        if sources.episode_limit(env) == self.episode_steps:
            return env
        return gym.wrappers.TimeLimit(env, self.episode_steps)

    def identity(self) -> str:
        """Its code and its plain attributes, which may matter where a random policy never goes."""
        (env := self.make()).reset(seed=0)
        plain = bool | int | float | str | np.generic
        own = {k: v for k, v in vars(env.unwrapped).items() if isinstance(v, plain) and k[0] != "_"}
        outcomes = self.mdp and (*self.mdp.outcomes, self.mdp.start)
        return digest((self.episode_steps, [type(e) for e in _layers(env)], own, outcomes))

    def check_actions(self) -> None:
        space = self.action_space
        if isinstance(space, gym.spaces.Box) and space.is_bounded():
            import_extra("stable_baselines3", "sb3")
        elif not self.discrete:
            raise InputError(
                f"{self.name} has the actions {space}, but our agents need Discrete or a bounded "
                "Box. Pass evaluate= to sm.compare to use an agent of your own."
            )


def _layers(env: Env) -> list[Env]:
    return [env, *_layers(env.env)] if isinstance(env, gym.Wrapper) else [env]


def _copyable(env: Env, made_by_user: bool) -> Any:
    # EzPickle calls the constructor again, which loses whatever was changed since.
    if made_by_user and any(isinstance(layer, gym.utils.EzPickle) for layer in _layers(env)):
        reason = "A copy would be rebuilt from its arguments, without your later changes"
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
    notice(f"Agents take turns in the one {env_name(env)}, in this process. {reason}.")
    return env


def open_task(source: Any, env_args: Mapping[str, Any] | None, seed: int) -> Task:
    env = sources.make_env(source, env_args=env_args, seed=seed)
    if not isinstance(env, gym.Env):
        raise InputError("compare takes a single environment, not a vector of them.")
    mdp = None
    try:
        mdp = model_of(env)
    except InputError as error:
        notice(f"{error} It is compared without a model.")
    limit = sources.episode_limit(env) or (EPISODE_STEPS if mdp else LONGEST_EPISODE)
    tabular = mdp is not None and mdp.observations is not None and not is_wrapped(env)
    name = env_name(env) if isinstance(source, gym.Env | MDP) else str(source)
    prototype = _copyable(env, isinstance(source, gym.Env))
    return Task(name, limit, env.action_space, mdp, tabular, prototype)
