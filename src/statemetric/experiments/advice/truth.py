"""The true state behind cameras and distractors, and representations that are made from it."""

from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from statemetric import sources
from statemetric.agents.observations import Encode, Representation
from statemetric.agents.task import Env
from statemetric.buffers.buffer import Buffer
from statemetric.envs.noise import Noisy
from statemetric.envs.wrappers import Observing
from statemetric.experiments.buffer_only.environments import source_of

SYNTHETIC = ("state", "state+noise", "noise")
NOISE_UNITS, LOUDNESS = 32, 3  # the spread of all noise together, over that of the state
LONGEST_EPISODE = 200


class KnownState(Observing):
    """Keeps the observation as `true_state` and as factors, before distractors hide it."""

    def _read(self, observation: Any, info: dict[str, Any]) -> Any:
        return spaces.flatten(self.env.observation_space, observation)

    def _observe(self, observation: Any, info: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        self.true_state = np.array(self._read(observation, info), np.float64)
        return observation, info | {"factors": self.true_state}


class KnownCell(KnownState):
    """The state of a tabular MDP, one-hot."""

    def _read(self, observation: Any, info: dict[str, Any]) -> Any:
        return np.arange(self.get_wrapper_attr("mdp").n_states) == info["state"]


def known(name: str) -> Env:
    return KnownState(sources.make_env(name, env_args={"max_episode_steps": LONGEST_EPISODE}))


def behind_distractors(name: str) -> Env:
    return Noisy(known(name))


def from_leaderboard(name: str) -> Env:
    return KnownCell(source_of(name)["env"])


def synthetic(name: str, states: NDArray[Any], seed: int) -> Encode:
    """One of `SYNTHETIC`, scaled by a sample of `states`. Noise is drawn anew at each step."""
    rng, mean, deviation = np.random.default_rng(seed), states.mean(0), states.std(0)
    # A one-hot state keeps its scale, or its rare values would be far from all others.
    scale = 1 if np.isin(states, (0, 1)).all() else np.where(deviation, deviation, 1)
    spread = LOUDNESS * np.linalg.norm(deviation / scale) / NOISE_UNITS**0.5
    parts: dict[str, Encode] = {
        "state": lambda x: (x - mean) / scale,
        "noise": lambda x: rng.normal(0, spread, (len(x), NOISE_UNITS)),
    }
    return lambda x: np.hstack([parts[part](x) for part in name.split("+")], dtype=np.float32)


def from_factors(buffer: Buffer, seed: int) -> dict[str, Representation]:
    states = np.asarray(buffer.factors)
    return {n: Representation(synthetic(n, states, seed), factors_of=buffer) for n in SYNTHETIC}
