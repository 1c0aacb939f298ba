"""The environment that agents learn in, with what is known about it."""

import pickle
from dataclasses import dataclass
from typing import Any, NamedTuple

import gymnasium as gym

from statemetric.agents.settings import MOST_JOINT_ACTIONS
from statemetric.envs.spaces import is_discrete, n_members
from statemetric.mdp.model import MDP

Env = gym.Env[Any, Any]


class Pickled(NamedTuple):
    """Loading a class by value rewrites the user's own, so that is for other processes only."""

    here: bytes
    elsewhere: bytes

    def load(self) -> Env:
        return pickle.loads(self.here)  # our own bytes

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
    digests: dict[str, str | None]  # of what its name does not say
    identity: Any  # all that a stored result depends on; with `UNKNOWN` where that cannot be seen
    layout_seed: int | None = None  # of a MiniGrid level that is held to one layout

    @property
    def copyable(self) -> bool:
        return isinstance(self.prototype, Pickled)

    @property
    def discrete(self) -> bool:
        return is_discrete(self.action_space)

    @property
    def suits_dqn(self) -> bool:
        if isinstance(space := self.action_space, gym.spaces.Discrete):
            return True
        return self.discrete and n_members(space) <= MOST_JOINT_ACTIONS

    @property
    def first_action(self) -> int:
        return int(getattr(self.action_space, "start", 0))

    def make(self) -> Env:
        """A copy of the environment, or the one instance if it cannot be copied."""
        return self.prototype.load() if isinstance(self.prototype, Pickled) else self.prototype
