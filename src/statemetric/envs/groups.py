"""One way to step a single environment, Gymnasium's vectors and Stable-Baselines3's."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space, concatenate, create_empty_array, iterate

from statemetric.envs.finite import current_state, env_name, state_in
from statemetric.errors import InputError


def is_sb3(thing: Any, base: str) -> bool:
    """`isinstance` against a class of Stable-Baselines3, without importing it and torch."""
    return any(
        kind.__name__ == base and kind.__module__.startswith("stable_baselines3")
        for kind in type(thing).__mro__
    )


def autoreset_mode(env: VectorEnv[Any, Any, Any]) -> AutoresetMode:
    """The instance comes first: environments of one class may share one `metadata`."""
    shared = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
    return AutoresetMode(getattr(env.unwrapped, "autoreset_mode", shared))


class Seen(NamedTuple):
    observation: Any
    factors: Any
    state: int | None


class Event(NamedTuple):
    """What one call did to one member: a step, the start of an episode, or one after the other."""

    reached: Seen | None = None
    reward: Any = 0.0
    terminated: bool = False
    begun: Seen | None = None


class Group(ABC):
    """Environments that are stepped together, and start new episodes by themselves."""

    shown: Any  # the latest observations, as the environment gave them

    def __init__(self, env: Any, size: int, observations: Any, actions: Any) -> None:
        self.env, self.name, self.size = env, env_name(env), size
        self.observation_space, self.action_space = observations, actions
        self.idle = [False] * size  # the member's next call only resets it, and ignores the action

    @abstractmethod
    def reset(self, seed: int) -> list[Seen]: ...

    @abstractmethod
    def step(self, actions: list[Any]) -> list[Event]: ...

    @abstractmethod
    def call(self, method: str, *arguments: Any) -> list[Any]:
        """What a method of each member returns."""

    @abstractmethod
    def each_action(self, chosen: Any) -> list[Any]:
        """One action per member, from a policy's answer to `shown`."""

    def has(self, name: str) -> bool:
        return all(self.call("has_wrapper_attr", name))


class Single(Group):
    def __init__(self, env: gym.Env[Any, Any], own_starts: bool = False) -> None:
        super().__init__(env, 1, env.observation_space, env.action_space)
        anywhere = env.metadata.get("exploring_starts") and not own_starts
        self._options = {"exploring_start": True} if anywhere else None

    def _seen(self, observation: Any, info: dict[str, Any]) -> Seen:
        self.shown = observation
        return Seen(observation, info.get("factors"), current_state(self.env, observation, info))

    def reset(self, seed: int | None) -> list[Seen]:
        self.idle = [False]
        answer = self.env.reset(seed=seed, options=self._options)
        return [self._seen(*self._answer("reset", answer, ("observation", "info")))]

    def _answer(self, method: str, answer: Any, names: tuple[str, ...]) -> Any:
        sized = isinstance(answer, tuple | list) and len(answer) == len(names)
        if not sized or not isinstance(answer[-1], Mapping):
            raise InputError(
                f"The {method} of {self.name} must return ({', '.join(names)}), with a dict as "
                "info. For an environment of the old Gym, use Shimmy's GymV21CompatibilityV0."
            )
        return answer

    def step(self, actions: list[Any]) -> list[Event]:
        if self.idle[0]:
            return [Event(begun=self.reset(None)[0])]
        names = ("observation", "reward", "terminated", "truncated", "info")
        answer = self._answer("step", self.env.step(actions[0]), names)
        observation, reward, terminated, truncated, info = answer
        self.idle = [terminated or truncated]
        return [Event(self._seen(observation, info), reward, terminated)]

    def call(self, method: str, *arguments: Any) -> list[Any]:
        return [self.env.get_wrapper_attr(method)(*arguments)]

    def each_action(self, chosen: Any) -> list[Any]:
        return [chosen]


class _Several(Group):
    """A toy-text member is asked for its state. It may have been reset by the time its last
    observation arrives; then that observation stands in, if all earlier ones were the state."""

    def __init__(self, env: Any, observations: Any, actions: Any) -> None:
        super().__init__(env, env.num_envs, observations, actions)
        self._batched = batch_space(observations, self.size)
        self._batched_actions = batch_space(actions, self.size)
        self._shows_state = self._keeps_state = False

    def _begin(self, infos: list[Any]) -> list[Seen]:
        if "state" not in infos[0] and self.has("P"):
            self._keeps_state = self.has("s")
            self._shows_state = isinstance(self.observation_space, gym.spaces.Discrete)
        return self._now(infos)

    def _each(self, observations: Any) -> list[Any]:
        return list(iterate(self._batched, observations))

    def _seen(self, observation: Any, info: Mapping[str, Any], hidden: Any = None) -> Seen:
        state = state_in(info, observation if self._shows_state else hidden, self.observation_space)
        return Seen(observation, info.get("factors"), state)

    def _now(self, infos: list[Any]) -> list[Seen]:
        shown, hidden = self._each(self.shown), [None] * self.size
        if self._keeps_state:
            hidden = self.call("get_wrapper_attr", "s")
            self._shows_state = self._shows_state and hidden == shown
        return list(map(self._seen, shown, infos, hidden))

    def _joined(self, actions: list[Any]) -> Any:
        empty: Any = create_empty_array(self.action_space, self.size)
        return concatenate(self.action_space, actions, empty)

    def each_action(self, chosen: Any) -> list[Any]:
        try:
            actions = list(iterate(self._batched_actions, chosen))
        except (TypeError, KeyError, IndexError):
            actions = []
        if len(actions) != self.size:
            raise InputError(
                f"The policy gave {chosen!r:.60} for a batch of {self.size} observations. "
                "In a vector environment it must give one action for each."
            )
        return actions


def _member(info: Mapping[Any, Any], i: int, keys: Iterable[Any]) -> dict[Any, Any]:
    """One member's part of a vector environment's info. A key `_x` tells who has `x`."""
    own = {}
    for key in keys:
        if key in info and (f"_{key}" not in info or info[f"_{key}"][i]):
            if isinstance(value := info[key], Mapping):
                own[key] = _member(value, i, [k for k in value if not str(k).startswith("_")])
            else:
                own[key] = value[i]
    return own


class Vector(_Several):
    def __init__(self, env: VectorEnv[Any, Any, Any]) -> None:
        super().__init__(env, env.single_observation_space, env.single_action_space)
        self._mode = autoreset_mode(env)

    def _infos(self, info: Any) -> list[Mapping[str, Any]]:
        if not isinstance(info, Mapping):  # after DictInfoToList
            return info
        keys = ("factors", "state", "final_obs", "final_info")
        return [_member(info, i, keys) for i in range(self.size)]

    def reset(self, seed: int) -> list[Seen]:
        self.shown, info = self.env.reset(seed=seed)
        return self._begin(self._infos(info))

    def step(self, actions: list[Any]) -> list[Event]:
        self.shown, rewards, terminated, truncated, info = self.env.step(self._joined(actions))
        infos, ended = self._infos(info), np.logical_or(terminated, truncated)
        events = [
            Event(begun=seen) if self.idle[i] else Event(seen, rewards[i], terminated[i])
            for i, seen in enumerate(self._now(infos))
        ]
        if self._mode is AutoresetMode.NEXT_STEP:
            self.idle = ended.tolist()
        elif self._mode is AutoresetMode.SAME_STEP:
            for i in np.flatnonzero(ended).tolist():
                last = self._seen(infos[i]["final_obs"], infos[i].get("final_info", {}))
                events[i] = events[i]._replace(reached=last, begun=events[i].reached)
        elif ended.any():
            events = copy.deepcopy(events)  # a reset may write into the same arrays
            self.shown, info = self.env.reset(options={"reset_mask": ended})
            begun = self._now(self._infos(info))
            for i in np.flatnonzero(ended).tolist():
                events[i] = events[i]._replace(begun=begun[i])
        return events

    def call(self, method: str, *arguments: Any) -> list[Any]:
        call = getattr(self.env.unwrapped, "call", None)  # a native vector has no members
        return [None] * self.size if call is None else list(call(method, *arguments))


class SB3Vector(_Several):
    def __init__(self, env: Any) -> None:
        super().__init__(env, env.observation_space, env.action_space)

    def reset(self, seed: int) -> list[Seen]:
        self.env.seed(seed)
        self.shown = self.env.reset()
        return self._begin(self.env.unwrapped.reset_infos)

    def step(self, actions: list[Any]) -> list[Event]:
        self.shown, rewards, ended, infos = self.env.step(self._joined(actions))
        fresh = self.env.unwrapped.reset_infos  # wrappers keep an empty list of their own
        now = self._now([fresh[i] if ended[i] else info for i, info in enumerate(infos)])
        events = [Event(seen, reward) for seen, reward in zip(now, rewards, strict=True)]
        for i in np.flatnonzero(ended).tolist():
            last = self._seen(infos[i]["terminal_observation"], infos[i])
            events[i] = Event(last, rewards[i], not infos[i].get("TimeLimit.truncated"), now[i])
        return events

    def call(self, method: str, *arguments: Any) -> list[Any]:
        try:
            return self.env.env_method(method, *arguments)
        except (AttributeError, NotImplementedError):  # a native vector has no members
            return [None] * self.size


def is_environment(thing: Any) -> bool:
    return isinstance(thing, gym.Env | VectorEnv) or is_sb3(thing, "VecEnv")


def group_of(env: Any, own_starts: bool = False) -> Group:
    if isinstance(env, VectorEnv):
        return Vector(env)
    return SB3Vector(env) if is_sb3(env, "VecEnv") else Single(env, own_starts)
