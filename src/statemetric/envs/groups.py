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


def is_sb3(thing: Any, *bases: str) -> bool:
    """`isinstance` against a class of Stable-Baselines3, without importing it and torch."""
    return any(
        kind.__name__ in bases and kind.__module__.startswith("stable_baselines3")
        for kind in type(thing).__mro__
    )


def autoreset_mode(env: VectorEnv[Any, Any, Any]) -> AutoresetMode:
    """The instance comes first: environments of one class may share one `metadata`."""
    shared = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
    return AutoresetMode(getattr(env.unwrapped, "autoreset_mode", shared))


class Observed(NamedTuple):
    observation: Any
    factors: Any
    state: int | None


class Event(NamedTuple):
    """What one `step` did to one sub-environment: a transition, a reset, or both in turn."""

    next_obs: Observed | None = None
    reward: Any = 0.0
    terminated: bool = False
    reset_obs: Observed | None = None


class Group(ABC):
    """Environments that are stepped together, and start new episodes by themselves."""

    obs: Any  # the latest observations, as the environment gave them

    def __init__(self, env: Any, size: int, observations: Any, actions: Any) -> None:
        self.env, self.name, self.size = env, env_name(env), size
        self.observation_space, self.action_space = observations, actions
        self.autoreset = [False] * size  # if so, the next step resets and ignores the action

    @abstractmethod
    def reset(self, seed: int) -> list[Observed]: ...

    @abstractmethod
    def step(self, actions: list[Any]) -> list[Event]: ...

    @abstractmethod
    def call(self, method: str, *arguments: Any) -> list[Any]:
        """What a method of each sub-environment returns."""

    @abstractmethod
    def each_action(self, chosen: Any) -> list[Any]:
        """One action per sub-environment, from a policy's output for `obs`."""

    def has(self, name: str) -> bool:
        return all(self.call("has_wrapper_attr", name))


class Single(Group):
    def __init__(self, env: gym.Env[Any, Any], own_starts: bool = False) -> None:
        super().__init__(env, 1, env.observation_space, env.action_space)
        anywhere = env.metadata.get("exploring_starts") and not own_starts
        self._options = {"exploring_start": True} if anywhere else None

    def _observed(self, observation: Any, info: dict[str, Any]) -> Observed:
        self.obs = observation
        return Observed(
            observation, info.get("factors"), current_state(self.env, observation, info)
        )

    def reset(self, seed: int | None) -> list[Observed]:
        self.autoreset = [False]
        answer = self.env.reset(seed=seed, options=self._options)
        return [self._observed(*self._answer("reset", answer, ("observation", "info")))]

    def _answer(self, method: str, answer: Any, names: tuple[str, ...]) -> Any:
        sized = isinstance(answer, tuple | list) and len(answer) == len(names)
        if not sized or not isinstance(answer[-1], Mapping):
            raise InputError(
                f"The {method} of {self.name} must return ({', '.join(names)}), with a dict as "
                "info. For an environment of the old Gym, use Shimmy's GymV21CompatibilityV0."
            )
        return answer

    def step(self, actions: list[Any]) -> list[Event]:
        if self.autoreset[0]:
            return [Event(reset_obs=self.reset(None)[0])]
        names = ("observation", "reward", "terminated", "truncated", "info")
        answer = self._answer("step", self.env.step(actions[0]), names)
        observation, reward, terminated, truncated, info = answer
        self.autoreset = [terminated or truncated]
        return [Event(self._observed(observation, info), reward, terminated)]

    def call(self, method: str, *arguments: Any) -> list[Any]:
        return [self.env.get_wrapper_attr(method)(*arguments)]

    def each_action(self, chosen: Any) -> list[Any]:
        return [chosen]


class _Vectorised(Group):
    """A toy-text environment's state is read from its `s`. After an autoreset that is too late,
    so the final observation stands in, if every earlier observation was the state."""

    def __init__(self, env: Any, observations: Any, actions: Any) -> None:
        super().__init__(env, env.num_envs, observations, actions)
        self._batched = batch_space(observations, self.size)
        self._batched_actions = batch_space(actions, self.size)
        self._obs_is_state = self._keeps_state = False

    def _begin(self, infos: list[Any]) -> list[Observed]:
        if "state" not in infos[0] and self.has("P"):
            self._keeps_state = self.has("s")
            self._obs_is_state = isinstance(self.observation_space, gym.spaces.Discrete)
        return self._now(infos)

    def _each(self, observations: Any) -> list[Any]:
        return list(iterate(self._batched, observations))

    def _observed(self, observation: Any, info: Mapping[str, Any], hidden: Any = None) -> Observed:
        state = state_in(
            info, observation if self._obs_is_state else hidden, self.observation_space
        )
        return Observed(observation, info.get("factors"), state)

    def _now(self, infos: list[Any]) -> list[Observed]:
        observations, hidden = self._each(self.obs), [None] * self.size
        if self._keeps_state:
            hidden = self.call("get_wrapper_attr", "s")
            self._obs_is_state = self._obs_is_state and hidden == observations
        return list(map(self._observed, observations, infos, hidden))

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


def _sub_info(info: Mapping[Any, Any], i: int, keys: Iterable[Any]) -> dict[Any, Any]:
    """One sub-environment's part of a vector environment's info. A key `_x` tells who has `x`."""
    own = {}
    for key in keys:
        if key in info and (f"_{key}" not in info or info[f"_{key}"][i]):
            if isinstance(value := info[key], Mapping):
                own[key] = _sub_info(value, i, [k for k in value if not str(k).startswith("_")])
            else:
                own[key] = value[i]
    return own


class Vector(_Vectorised):
    def __init__(self, env: VectorEnv[Any, Any, Any]) -> None:
        super().__init__(env, env.single_observation_space, env.single_action_space)
        self._mode = autoreset_mode(env)
        if getattr(env.unwrapped, "batch_size", self.size) != self.size:  # ALE's, and EnvPool's
            raise InputError(
                f"{self.name} steps only some of its {self.size} environments at a time, in an "
                "order that no seed fixes. Make it without batch_size."
            )

    def _infos(self, info: Any) -> list[Mapping[str, Any]]:
        if not isinstance(info, Mapping):  # after DictInfoToList
            return info
        keys = ("factors", "state", "final_obs", "final_info")
        return [_sub_info(info, i, keys) for i in range(self.size)]

    def reset(self, seed: int) -> list[Observed]:
        self.obs, info = self.env.reset(seed=seed)
        return self._begin(self._infos(info))

    def step(self, actions: list[Any]) -> list[Event]:
        self.obs, rewards, terminated, truncated, info = self.env.step(self._joined(actions))
        infos, done = self._infos(info), np.logical_or(terminated, truncated)
        events = [
            Event(reset_obs=observed)
            if self.autoreset[i]
            else Event(observed, rewards[i], terminated[i])
            for i, observed in enumerate(self._now(infos))
        ]
        if self._mode is AutoresetMode.NEXT_STEP:
            self.autoreset = done.tolist()
        elif self._mode is AutoresetMode.SAME_STEP:
            for i in np.flatnonzero(done).tolist():
                last = self._observed(infos[i]["final_obs"], infos[i].get("final_info", {}))
                events[i] = events[i]._replace(next_obs=last, reset_obs=events[i].next_obs)
        elif done.any():
            events = copy.deepcopy(events)  # a reset may write into the same arrays
            self.obs, info = self.env.reset(options={"reset_mask": done})
            reset_obs = self._now(self._infos(info))
            for i in np.flatnonzero(done).tolist():
                events[i] = events[i]._replace(reset_obs=reset_obs[i])
        return events

    def call(self, method: str, *arguments: Any) -> list[Any]:
        call = getattr(self.env.unwrapped, "call", None)  # a native vector has no sub-environments
        return [None] * self.size if call is None else list(call(method, *arguments))


class SB3Vector(_Vectorised):
    def __init__(self, env: Any) -> None:
        super().__init__(env, env.observation_space, env.action_space)

    def reset(self, seed: int) -> list[Observed]:
        self.env.seed(seed)
        self.obs = self.env.reset()
        return self._begin(self.env.unwrapped.reset_infos)

    def step(self, actions: list[Any]) -> list[Event]:
        self.obs, rewards, done, infos = self.env.step(self._joined(actions))
        fresh = self.env.unwrapped.reset_infos  # wrappers keep an empty list of their own
        now = self._now([fresh[i] if done[i] else info for i, info in enumerate(infos)])
        events = [Event(observed, reward) for observed, reward in zip(now, rewards, strict=True)]
        for i in np.flatnonzero(done).tolist():
            last = self._observed(infos[i]["terminal_observation"], infos[i])
            events[i] = Event(last, rewards[i], not infos[i].get("TimeLimit.truncated"), now[i])
        return events

    def call(self, method: str, *arguments: Any) -> list[Any]:
        try:
            return self.env.env_method(method, *arguments)
        except (AttributeError, NotImplementedError):  # a native vector has no sub-environments
            return [None] * self.size


def is_environment(thing: Any) -> bool:
    return isinstance(thing, gym.Env | VectorEnv) or is_sb3(thing, "VecEnv")


def group_of(env: Any, own_starts: bool = False) -> Group:
    if isinstance(env, VectorEnv):
        return Vector(env)
    return SB3Vector(env) if is_sb3(env, "VecEnv") else Single(env, own_starts)
