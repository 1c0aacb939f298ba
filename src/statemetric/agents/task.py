"""The environment that agents learn in, with what is known about it."""

import pickle
from dataclasses import dataclass
from typing import Any, NamedTuple

import gymnasium as gym

from statemetric.mdp.model import MDP

Env = gym.Env[Any, Any]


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
    mdp: MDP | None  # of the underlying states
    table: MDP | None  # the same, if it also gives every observation, so agents can run on it
    prototype: Env | Pickled  # pickled if that makes a true copy
    layout_seed: int | None = None  # of a MiniGrid level that is held to one layout

    @property
    def copyable(self) -> bool:
        return isinstance(self.prototype, Pickled)

    @property
    def discrete(self) -> bool:
        return isinstance(self.action_space, gym.spaces.Discrete)

    @property
    def first_action(self) -> int:
        return int(getattr(self.action_space, "start", 0))

    def make(self) -> Env:
        """A copy of the environment, or the one instance if it cannot be copied."""
        own = self.prototype
        return pickle.loads(own.here) if isinstance(own, Pickled) else own  # our own bytes
