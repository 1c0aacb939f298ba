"""Distractors for any environment: they drift slowly, never repeat, and affect nothing."""

import copy
from typing import Any, Self

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from statemetric.compiling import kernel
from statemetric.envs.finite import Step, current_state, env_name, wrappers_of
from statemetric.envs.wrappers import Observing
from statemetric.errors import InputError, check_choice, check_count, check_number

MIXINGS = ("rotation", "nonlinear")
MEMORY = 50  # the steps over which the distractors' autocorrelation falls to 1/e
KEPT, RENEWED = np.exp(-1 / MEMORY), np.sqrt(1 - np.exp(-2 / MEMORY))  # in one step
DIMENSIONS, MOST_NUMBERS = 48, 2000  # added to a vector, and the longest vector that is taken
SHAPES, WAVES, SMALLEST_SIDE = 6, 3, 8
BRIGHTEST = 65_535  # a larger bound stands for none
Floats = NDArray[np.floating[Any]]


class Vectors:
    """Append the drifting dimensions, and mix them in by a map that can be inverted."""

    drifting = DIMENSIONS

    def __init__(self, space: gym.Space[Any], strength: float, mixing: str, seed: int) -> None:
        self._inner, self._strength = space, strength
        size = spaces.flatdim(space) + DIMENSIONS
        shape = (1 + (mixing == "nonlinear"), size, size)
        self._rotations = np.linalg.qr(np.random.default_rng(seed).standard_normal(shape))[0]
        self.space = spaces.Box(-np.inf, np.inf, (size,), np.float32)

    def start(self, rng: np.random.Generator) -> None:
        pass

    def apply(self, observation: Any, drift: NDArray[np.float64]) -> NDArray[Any]:
        signal: Any = spaces.flatten(self._inner, observation)
        mixed = self._rotations[0] @ np.concatenate([signal, self._strength * drift])
        for rotation in self._rotations[1:]:
            mixed = rotation @ np.arcsinh(mixed)
        return mixed.astype(np.float32)


@kernel()
def _paint_shapes(picture: Floats, places: Floats, radii: Floats, colours: Floats) -> None:
    """On (channels, height, width), by turns a diamond and a disc. Places are unbounded."""
    channels, height, width = picture.shape
    for i, radius in enumerate(radii):
        y, x = (1 + np.tanh(0.8 * places[i, 0])) / 2, (1 + np.tanh(0.8 * places[i, 1])) / 2
        for row in range(height):
            down = abs(row / (height - 1) - y)
            if down >= radius:
                continue
            reach = np.sqrt(radius**2 - down**2) if i % 2 else radius - down
            for column in range(width):
                if abs(column / (width - 1) - x) < reach:
                    for channel in range(channels):
                        picture[channel, row, column] = colours[i, channel]


class Images:
    """Blend in a picture of discs and diamonds on a background of waves. Nothing is hidden."""

    drifting = 2 * SHAPES + WAVES

    def __init__(self, space: spaces.Box, strength: float) -> None:
        self.space, self._share = space, strength / (1 + strength)
        self._last = _channels_last(space.shape)
        height, width = _sides(space.shape)
        self._planes = int(np.prod(space.shape)) // (height * width), height, width
        self._y = np.linspace(0, 1, height, dtype=np.float32)[:, None]
        self._x = np.linspace(0, 1, width, dtype=np.float32)
        self._low, self._span = float(space.low.min()), float(space.high.max() - space.low.min())

    def start(self, rng: np.random.Generator) -> None:
        self._radii = rng.uniform(0.08, 0.14, SHAPES)
        self._colours = rng.random((SHAPES, self._planes[0]))
        self._tints = rng.random((self._planes[0], WAVES), np.float32) / (2 * WAVES)
        down, across = rng.normal(0, 4, (2, WAVES, 1, 1)).astype(np.float32)
        self._waves = (down * self._y + across * self._x).reshape(WAVES, -1)

    def apply(self, observation: Any, drift: NDArray[np.float64]) -> NDArray[Any]:
        phases = 2 * drift[:WAVES, None].astype(np.float32)
        picture = (self._tints @ (1 + np.sin(self._waves + phases))).reshape(self._planes)
        _paint_shapes(picture, drift[WAVES:].reshape(SHAPES, 2), self._radii, self._colours)
        noise = self._low + self._span * (picture.transpose(1, 2, 0) if self._last else picture)
        blend = (1 - self._share) * np.asarray(observation, np.float32)
        blend += self._share * noise.reshape(self.space.shape)
        blend = blend if self.space.dtype.kind == "f" else np.rint(blend)
        low, high = self.space.low, self.space.high
        return np.minimum(np.maximum(blend, low), high).astype(self.space.dtype)


def _channels_last(shape: tuple[int, ...]) -> bool:
    return len(shape) == 3 and shape[2] <= shape[0]


def _sides(shape: tuple[int, ...]) -> tuple[int, ...]:
    return shape[:2] if _channels_last(shape) else shape[-2:]


def _is_image(space: spaces.Box) -> bool:
    bounded = space.low.min() >= -BRIGHTEST and space.high.max() <= BRIGHTEST
    shaded = bounded and (space.dtype.kind == "f" or space.high.max() == 255)
    return shaded and len(space.shape) > 1 and min(_sides(space.shape)) >= SMALLEST_SIDE


def _stacked_frame(env: gym.Env[Any, Any]) -> spaces.Box | None:
    """The space of one frame, if the observations are stacks of images."""
    space, stacker = env.observation_space, gym.wrappers.FrameStackObservation
    sizes = [(w.stack_size,) for w in wrappers_of(env) if isinstance(w, stacker)]
    if not isinstance(space, spaces.Box) or len(space.shape) < 3 or space.shape[:1] not in sizes:
        return None
    frame = spaces.Box(space.low[-1], space.high[-1], dtype=space.dtype.type)
    return frame if _is_image(frame) else None


class Noisy(Observing, gym.ObservationWrapper[Any, Any, Any]):
    """Add slowly drifting distractors to the observations. They affect nothing else.

    An image is blended with wandering shapes on a drifting background. Any other observation is
    flattened, extended by 48 drifting numbers, and mixed. The distractors are redrawn for each
    episode, and `reset(seed=...)` seeds them. The true state and factors stay in `info`. In a stack
    of frames, each frame keeps the distractors that it had when it was new.

    Args:
        env: A single environment.
        strength: For images, the weight of the distractors against 1 for the original. Otherwise
            the standard deviation of the added numbers.
        mixing: The invertible map that mixes a vector: "rotation" or "nonlinear".
        mixing_seed: Seeds that map.
    """

    def __init__(
        self,
        env: gym.Env[Any, Any],
        strength: float = 1.0,
        *,
        mixing: str = "rotation",
        mixing_seed: int = 0,
    ) -> None:
        super().__init__(env, strength=strength, mixing=mixing, mixing_seed=mixing_seed)
        check_number("strength", strength)
        check_choice("mixing", mixing, MIXINGS)
        check_count("mixing_seed", mixing_seed, 0)
        frame = _stacked_frame(env)
        space = env.observation_space if frame is None else frame
        self._distractors: Images | Vectors
        if isinstance(space, spaces.Box) and _is_image(space):
            if (mixing, mixing_seed) != (MIXINGS[0], 0):
                raise InputError(f"{env_name(env)} gives images, which take no mixing. Omit it.")
            self._distractors = Images(space, strength)
        elif _is_short(space):
            self._distractors = Vectors(space, strength, mixing, mixing_seed)
        else:
            raise InputError(
                f"The observations of {env_name(env)}, {space!r:.80}, are neither one bounded "
                f"image nor up to {MOST_NUMBERS:,} numbers. Wrap it to give one of these."
            )
        self._stacked, self._frames = frame is not None, list[NDArray[Any]]()
        if not self._stacked:
            self.observation_space = self._distractors.space
        # A generator of its own, so that a seed gives the same episode with and without them.
        self._rng, self._drift = np.random.default_rng(), np.zeros(self._distractors.drifting)

    def moved_onto(self, env: gym.Env[Any, Any]) -> Self:
        """The same distractors on another environment with the same observations."""
        twin = copy.copy(self)
        twin.env, twin._distractors = env, copy.deepcopy(self._distractors)
        twin._rng = np.random.default_rng()
        return twin

    def observation(self, observation: Any) -> NDArray[Any]:
        if not self._stacked:
            return self._distractors.apply(observation, self._drift)
        kept = self._frames[1:]
        new = [self._distractors.apply(frame, self._drift) for frame in observation[len(kept) :]]
        self._frames = kept + new
        return np.stack(self._frames)

    def _observe(self, observation: Any, info: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        state = current_state(self.env, observation, info)
        return self.observation(observation), info if state is None else {"state": state} | info

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        if seed is not None:
            self._rng = np.random.default_rng([seed, 1])
        self._distractors.start(self._rng)
        self._frames = []
        self._drift = self._rng.standard_normal(len(self._drift))
        return super().reset(seed=seed, options=options)

    def step(self, action: Any) -> Step:
        self._drift = KEPT * self._drift + self._rng.normal(0, RENEWED, len(self._drift))
        return super().step(action)


def _is_short(space: gym.Space[Any]) -> bool:
    try:
        return spaces.flatdim(space) <= MOST_NUMBERS
    except (ValueError, NotImplementedError):  # its members have no fixed size
        return False
