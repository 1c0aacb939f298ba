"""From an environment's observations to an agent's inputs."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from statemetric.agents.task import Env
from statemetric.buffers.buffer import Buffer
from statemetric.buffers.observations import chunks, stack, take
from statemetric.encoders.encoder import Encoder, with_memory
from statemetric.encoders.quick import quick_step
from statemetric.envs.checks import check_step
from statemetric.errors import InputError

Encode = Callable[[Any], NDArray[Any]]  # of a batch of observations


@dataclass(frozen=True)
class Representation:
    encode: Encode
    experience: str = "none"  # what it learned from, in words
    encoder: Encoder | None = None  # if it is of our kind, and so can be stored
    trained_on: str | None = None  # the reference that it was trained to match
    distance: str = "l2"  # in which it was trained, and is scored
    factors_of: Buffer | None = None  # it takes the true factors, coded as in this buffer
    replay: Buffer | None = None  # transitions that its agents start with
    shown_by: Encoder | None = None  # an encoder with memory, whose latents the environment shows

    def in_environment(self) -> "Representation":
        """An encoder with memory moves into the environment, so that no agent need know of it."""
        if (encoder := with_memory(self.encode)) is None:
            return self
        if (replay := self.replay) is not None:
            replay = replace(replay, observations=encoder.encode(replay), categories={})
        return replace(self, encode=np.asarray, encoder=None, replay=replay, shown_by=encoder)

    @property
    def for_user(self) -> Encode:
        return self.encode if self.shown_by is None else self.shown_by.encode

    def latents(self, buffer: Buffer) -> NDArray[Any]:
        if with_memory(self.encode):
            return self.encode(buffer)
        rows: Any = buffer.observations if self.factors_of is None else buffer.factors
        return np.concatenate([self.encode(take(rows, part)) for part in chunks(rows)])


def scaling(sample: NDArray[Any]) -> tuple[NDArray[Any], float]:
    """One scale for all latents, which keeps their geometry. Sparse codes are left as they are."""
    sparse = np.count_nonzero(sample) <= max(0.1 * sample.size, len(sample))
    if sparse and np.abs(sample).max() == 1:
        return np.zeros(sample.shape[1], sample.dtype), 1.0
    return sample.mean(0), float(np.sqrt(sample.var(0).mean())) or 1.0


def normalised(latents: NDArray[Any]) -> NDArray[np.float32]:
    centre, scale = scaling(latents)
    return ((latents - centre) / scale).astype(np.float32)


@dataclass(frozen=True)
class ObservationTransform:
    """Encodes, centres and scales a list of observations, with one call of the encoder."""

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
            raise InputError("An encoder gave NaN or infinity for one of an agent's observations.")
        return inputs


class ShowLatents(gym.Wrapper[Any, Any, Any, Any]):
    """Shows the latents of an encoder with memory, without the checks of `encode_observations`."""

    def __init__(self, env: Env, encoder: Encoder) -> None:
        super().__init__(env)
        self._step, self._state = quick_step(encoder), None
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (encoder.n_latents,))

    def reset(self, **arguments: Any) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(**arguments)
        latents, self._state = self._step(observation, None, None)
        return latents, info

    def step(self, action: Any) -> Any:
        observation, *outcome = self.env.step(action)
        latents, self._state = self._step(observation, action, self._state)
        return latents, *outcome


class ShowFactors(gym.Wrapper[Any, Any, Any, Any]):
    """Shows `info["factors"]` as a vector. Text values become this buffer's codes for them."""

    def __init__(self, env: Env, buffer: Buffer) -> None:
        super().__init__(env)
        self._words = buffer.factor_words

    def _vector(self, factors: Any) -> NDArray[np.float64]:
        parts = factors.values() if isinstance(factors, Mapping) else [factors]
        cells = [cell for part in parts for cell in np.ravel(part).tolist()]
        for column, words in enumerate(self._words or ()):
            if words:  # one that the buffer never saw gets the next code
                cells[column] = (*words, str(cells[column])).index(str(cells[column]))
        return np.array(cells, np.float64)

    def reset(self, **arguments: Any) -> tuple[Any, dict[str, Any]]:
        _, info = self.env.reset(**arguments)
        return self._vector(info["factors"]) if "factors" in info else np.empty(0), info

    def step(self, action: Any) -> Any:
        _, *outcome, info = self.env.step(action)
        return self._vector(info["factors"]), *outcome, info
