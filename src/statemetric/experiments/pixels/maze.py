"""An open grid seen as an image, behind one of three kinds of distractor."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

DISTRACTORS = ("sprites", "camera", "background")
CELLS, CELL, SPRITES, SWAY = 6, 4, 5, 8  # the camera sways by up to so many pixels
MOVES = np.array([[1, 0], [-1, 0], [0, 1], [0, -1]])
AGENT, GOAL, FLOOR, OUTSIDE = (255, 60, 60), (0, 200, 0), 30, 90


class Maze(gym.Env[Any, Any]):
    """A red square moves, and each step into the green corner pays 1.

    The distractor is opaque "sprites" of the agent's size that wander, a "camera" that wanders, or
    a "background" of random colours. Their colours are drawn anew in each episode.
    """

    def __init__(self, distractor: str) -> None:
        self.distractor, side = distractor, CELLS * CELL + SWAY * (distractor == "camera")
        self.observation_space = spaces.Box(0, 255, (side, side, 3), np.uint8)
        self.action_space = spaces.Discrete(len(MOVES))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        rng, side = self.np_random, CELLS * CELL
        self._agent, self._camera = rng.integers(CELLS, size=2), rng.integers(SWAY + 1, size=2)
        self._sprites = rng.integers(CELLS, size=(SPRITES * (self.distractor == "sprites"), 2))
        self._colours = rng.integers(256, size=(len(self._sprites), 3))
        texture = rng.integers(200, size=(side // 2, side // 2, 3)).repeat(2, 0).repeat(2, 1)
        self._floor = texture if self.distractor == "background" else np.full_like(texture, FLOOR)
        return self._observed()

    def step(self, action: int) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        rng = self.np_random
        self._agent = (self._agent + MOVES[action]).clip(0, CELLS - 1)
        self._sprites = (self._sprites + rng.choice(MOVES, len(self._sprites))).clip(0, CELLS - 1)
        self._camera = (self._camera + rng.integers(-1, 2, size=2)).clip(0, SWAY)
        observation, info = self._observed()
        return observation, float(not self._agent.any()), False, False, info

    def _observed(self) -> tuple[NDArray[np.uint8], dict[str, Any]]:
        image = self._floor.astype(np.uint8)
        sprites = zip(self._sprites, self._colours, strict=True)
        for (y, x), colour in (((0, 0), GOAL), *sprites, (self._agent, AGENT)):
            image[y * CELL : (y + 1) * CELL, x * CELL : (x + 1) * CELL] = colour
        if self.distractor == "camera":
            margins = [(at, SWAY - at) for at in self._camera]
            image = np.pad(image, [*margins, (0, 0)], constant_values=OUTSIDE)
        return image, {"factors": dict(zip("yx", self._agent.tolist(), strict=True))}
