"""What agents see of an environment, and how their policies are tested in it."""

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from statemetric.agents.protocol import Policy
from statemetric.buffers.observations import stack
from statemetric.envs.checks import check_step
from statemetric.envs.finite import env_name
from statemetric.errors import InputError

Env = gym.Env[Any, Any]
Encode = Callable[[Any], NDArray[Any]]  # of a batch of observations
Senses = Callable[[Sequence[Any]], NDArray[np.float32]]  # of a list of them


def scaling(sample: NDArray[Any]) -> tuple[NDArray[Any], float]:
    """One scale for all latents, which keeps their geometry. Sparse codes are left as they are."""
    sparse = np.count_nonzero(sample) <= max(0.1 * sample.size, len(sample))
    if sparse and np.abs(sample).max() == 1:
        return np.zeros(sample.shape[1], sample.dtype), 1.0
    return sample.mean(0), float(np.sqrt(sample.var(0).mean())) or 1.0


def normalised(latents: NDArray[Any], sample: NDArray[Any]) -> NDArray[np.float32]:
    centre, scale = scaling(sample)
    return ((latents - centre) / scale).astype(np.float32)


@dataclass(frozen=True)
class Encoded:
    """Senses through an encoder, with one call of it for all the observations."""

    encode: Encode
    centre: NDArray[Any] | float = 0.0
    scale: float = 1.0

    def of_batch(self, batch: Any) -> NDArray[np.float32]:
        return np.ascontiguousarray((self.encode(batch) - self.centre) / self.scale, np.float32)

    def __call__(self, observations: Sequence[Any]) -> NDArray[np.float32]:
        plain = isinstance(observations[0], np.ndarray)
        inputs = self.of_batch(np.array(observations) if plain else stack(observations))
        if not math.isfinite(inputs.sum()):
            for observation in observations:
                check_step("The environment", observation)
            raise InputError(
                "An encoder gave NaN or infinity for an observation that an agent met."
            )
        return inputs


def stepped(env: Env, action: Any) -> tuple[Any, float, bool, bool]:
    """The observation, the reward, whether it terminated, and whether the episode is over."""
    observation, reward, terminated, truncated, _ = env.step(action)
    if not isinstance(reward, float | int) or not math.isfinite(reward):
        reward = check_step(env_name(env), None, reward)
    if terminated or truncated:  # a reset may write into the same array
        return copy.deepcopy(observation), reward, bool(terminated), True
    return observation, reward, False, False


def episode_returns(
    envs: Sequence[Env], senses: Senses, policies: Sequence[Policy], seeds: Sequence[int]
) -> NDArray[np.float64]:
    """One episode's return for each policy. An environment that is free takes the next in line.

    Each environment is seeded once, since that makes some, such as Atari's, load anew.
    """
    returns, waiting = np.zeros(len(policies)), list(range(len(policies)))[::-1]
    running: dict[int, tuple[int, Any]] = {}  # by environment: its episode, and what it shows
    unused = dict(enumerate(seeds))
    while waiting or running:
        for e, env in enumerate(envs):
            if e not in running and waiting:
                running[e] = waiting.pop(), env.reset(seed=unused.pop(e, None))[0]
        inputs = senses([observation for _, observation in running.values()])
        for (e, (number, _)), seen in zip(list(running.items()), inputs, strict=True):
            observation, reward, _, over = stepped(envs[e], policies[number](seen))
            returns[number] += reward
            running[e] = number, observation
            if over:
                del running[e]
    return returns
