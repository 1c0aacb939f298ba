"""Changes to an environment that the papers study."""

from functools import cached_property
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from statemetric.envs.finite import Step, current_state, env_name, mdp_of, table_space
from statemetric.errors import InputError, check_choice, check_count
from statemetric.limits import check_memory
from statemetric.mdp.model import MDP
from statemetric.mdp.outcomes import Outcomes

ENCODINGS = ("N", "OH", "O")


def with_superfluous_feature(mdp: MDP, encoding: str, values: int = 5) -> MDP:
    """The MDP with a feature that is redrawn at every step: state = values · ground + feature."""
    check_choice("encoding", encoding, ENCODINGS)
    check_count("values", values, 2)
    o, n, each = mdp.outcomes, mdp.n_states, np.arange(values)
    needed = 8 * n * values * (n + values) + 100 * len(o.choice) * values**2
    check_memory(needed, f"A feature of {values:,} values on {n:,} states", "Use fewer of either.")
    state, action = np.divmod(o.choice, mdp.n_actions)
    outcomes = Outcomes.of(
        (state * values + each[:, None, None]) * mdp.n_actions + action,
        o.next_state * values + each[:, None],
        o.probability / values,
        o.reward,
        o.terminated,
    )
    codes = {"N": each[:, None] / (values - 1), "OH": np.eye(values), "O": each[:, None]}[encoding]
    parts = np.eye(n, dtype=np.float32).repeat(values, 0), np.tile(codes, (n, 1))
    return MDP(
        tuple(f"{name}, feature {value}" for name in mdp.states for value in each),
        mdp.actions,
        outcomes.take(np.argsort(outcomes.choice, kind="stable")),
        start=None if mdp.start is None else mdp.start.repeat(values) / values,
        observations=np.hstack(parts, dtype=np.float32),
        factors=None if mdp.factors is None else mdp.factors.repeat(values, 0),
    )


class Observing(gym.Wrapper[Any, Any, Any, Any], gym.utils.RecordConstructorArgs):
    """A wrapper that changes only the observation and `info`, and can be rebuilt from the spec."""

    def __init__(self, env: gym.Env[Any, Any], **arguments: Any) -> None:
        if not isinstance(env, gym.Env):
            raise InputError(
                f"{type(self).__name__} wraps a single environment, not {env!r:.60}. See make_env."
            )
        gym.utils.RecordConstructorArgs.__init__(self, **arguments)
        gym.Wrapper.__init__(self, env)

    def _observe(self, observation: Any, info: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        raise NotImplementedError

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        return self._observe(*self.env.reset(seed=seed, options=options))

    def step(self, action: Any) -> Step:
        observation, reward, terminated, truncated, info = self.env.step(action)
        observation, info = self._observe(observation, info)
        return observation, reward, terminated, truncated, info


class SuperfluousFeature(Observing):
    """Observe a tabular environment's state one-hot, followed by an irrelevant random feature.

    Args:
        env: A single environment that has a tabular MDP.
        encoding: How the feature is written: "N" (from 0 to 1), "OH" (one-hot) or "O" (0, 1, ...).
        values: The number of values that the feature takes. It is redrawn at every step.
    """

    def __init__(self, env: gym.Env[Any, Any], encoding: str = "OH", values: int = 5) -> None:
        super().__init__(env, encoding=encoding, values=values)
        self._encoding, self._values = encoding, values
        assert self.mdp.observations is not None
        self._table = self.mdp.observations
        self.observation_space = table_space(self._table)

    @cached_property
    def mdp(self) -> MDP:
        ground = mdp_of(self.env)
        if ground is None:
            raise InputError(f"{env_name(self.env)} has no tabular MDP, which this wrapper needs.")
        return with_superfluous_feature(ground, self._encoding, self._values)

    def _observe(self, observation: Any, info: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        ground = current_state(self.env, observation, info)
        if ground is None:
            raise InputError(f'{env_name(self.env)} hides its state. Put it in info["state"].')
        state = ground * self._values + int(self.np_random.integers(self._values))
        return self._table[state].copy(), info | {"state": state}


class History(gym.Wrapper[Any, Any, Any, Any]):
    """Observe the last few discrete observations, each with the action before it, one-hot."""

    def __init__(self, env: Any, length: int) -> None:
        super().__init__(env)
        self._symbols = int(env.observation_space.n)
        self._history = np.zeros((length, self._symbols + int(env.action_space.n)), np.float32)
        self.observation_space = gym.spaces.Box(0, 1, (self._history.size,))

    def _push(self, *ones: int) -> NDArray[np.float32]:
        self._history[1:] = self._history[:-1]
        self._history[0] = 0
        self._history[0, ones] = 1
        return self._history.flatten()

    def reset(self, **arguments: Any) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(**arguments)
        self._history[:] = 0
        return self._push(observation), info

    def step(self, action: Any) -> Step:
        observation, reward, *rest = self.env.step(action)
        return self._push(observation, self._symbols + action), reward, *rest  # type: ignore[return-value]


class FrameSkip(gym.Wrapper[Any, Any, Any, Any], gym.utils.RecordConstructorArgs):
    """Repeat each action, sum the rewards, and observe only the last frame."""

    def __init__(self, env: gym.Env[Any, Any], skip: int) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, skip=skip)
        gym.Wrapper.__init__(self, env)
        self.skip = skip

    def step(self, action: Any) -> Step:
        total = 0.0
        for _ in range(self.skip):
            observation, reward, terminated, truncated, info = self.env.step(action)
            total += float(reward)
            if terminated or truncated:
                break
        return observation, total, terminated, truncated, info
