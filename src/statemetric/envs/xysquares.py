"""The environment of Michlo et al. 2022: squares that move on a grid, one per colour channel."""

from functools import cached_property
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from statemetric.envs.finite import Step, p_table
from statemetric.envs.gridworld import HEADINGS, MOVES
from statemetric.errors import InputError, check_count
from statemetric.mdp.model import MDP
from statemetric.mdp.outcomes import Outcomes

SQUARE, IMAGE, LARGEST_IMAGE = 8, 64, 136
DISTRACTOR, GREY, LOOP = 24, 160, 16  # its side, its shade, and the frames until it is back


def _covered(corners: NDArray[Any], size: int, side: int) -> NDArray[np.uint8]:
    """1 under each square, as (n, side, side, squares), from rows of (x, y) in pixels."""
    offset = np.arange(side) - corners[..., None]
    inside = ((offset >= 0) & (offset < size)).astype(np.uint8)
    images = inside[:, 1::2, :, None] * inside[:, 0::2, None, :]
    return np.ascontiguousarray(images.transpose(0, 2, 3, 1))


def draw_squares(factors: NDArray[Any], step_size: int, positions: int = 8) -> NDArray[np.uint8]:
    """Images (n, side, side, squares) from rows of (x, y) per square. The grid is centred."""
    extent = SQUARE + step_size * (positions - 1)
    side = max(IMAGE, extent)
    return 255 * _covered((side - extent) // 2 + step_size * factors, SQUARE, side)


def draw_distractor(seed: int, side: int) -> NDArray[np.uint8]:
    """Frames (LOOP, side, side, 1) of a large square on a smooth, seeded, closed path."""
    rng, time = np.random.default_rng(seed), np.arange(LOOP)[:, None] * 2 * np.pi / LOOP
    path = sum(np.cos(k * time + rng.uniform(0, 2 * np.pi, 2)) / k for k in (1, 2))
    corner = np.round((path - np.min(path, 0)) / np.ptp(path, 0) * (side - DISTRACTOR))
    return GREY * _covered(corner, DISTRACTOR, side)


class XYSquares(gym.Env[NDArray[np.uint8], Any]):
    """Bring every square to the top left, at a cost of 1 a step. Action = 4 · square + heading.

    Episodes start bottom right, or anywhere with `options={"exploring_start": True}`.
    `distractor`, a seed, makes a larger grey square circle behind them, affecting nothing.
    """

    metadata: ClassVar[dict[str, Any]] = {  # type: ignore[misc]
        "render_modes": ["rgb_array"],
        "render_fps": 8,
        "exploring_starts": True,
    }

    def __init__(
        self,
        step_size: int = 8,
        agents: int = 1,
        positions: int = 8,
        distractor: int | None = None,
        render_mode: str | None = None,
    ) -> None:
        check_count("step_size", step_size)
        check_count("agents", agents)
        check_count("positions", positions, 2)
        if agents > 3 or SQUARE + step_size * (positions - 1) > LARGEST_IMAGE:
            raise InputError(
                f"XYSquares holds up to 3 agents on up to {LARGEST_IMAGE} pixels a side. "
                "Use fewer agents or positions, or a smaller step_size."
            )
        self.step_size, self.agents, self.positions = step_size, agents, positions
        self.render_mode = render_mode
        self._places = np.full((agents, 2), positions - 1)
        side = draw_squares(self._places[:1], step_size, positions).shape[1]
        self._backdrops, self._phase = np.zeros((1, side, side, 1), np.uint8), 0
        if distractor is not None:
            check_count("distractor", distractor, 0)
            self._backdrops = draw_distractor(distractor, side)
        self.action_space = gym.spaces.Discrete(4 * agents)
        self.observation_space = gym.spaces.Box(0, 255, self._observe()[0].shape, np.uint8)

    @cached_property
    def mdp(self) -> MDP | None:
        """The tabular MDP, given one agent. State = positions² · frame + positions · y + x."""
        if self.agents > 1:
            return None
        n, frames = self.positions, len(self._backdrops)
        phase, cell = np.divmod(np.arange(frames * n * n), n * n)
        places = np.column_stack([cell % n, cell // n])
        next_cell = np.clip(places[:, None] + MOVES, 0, n - 1) @ (1, n)
        next_cell[cell == 0] = 0
        cost = np.where(cell == 0, 0.0, -1.0)[:, None]
        next_state = next_cell + (phase[:, None] + 1) % frames * n * n
        names = (
            f"({x}, {y})" + f", frame {frame}" * (frames > 1)
            for (x, y), frame in zip(places, phase, strict=True)
        )
        return MDP(
            tuple(names),
            HEADINGS,
            Outcomes.of(
                np.arange(next_cell.size).reshape(-1, 4), next_state, 1.0, cost, next_cell == 0
            ),
            start=(cell == cell[-1]) / frames,
            observations=self._draw(places, phase),
            factors=places,
        )

    @cached_property
    def P(self) -> Any:
        if self.mdp is None:
            raise AttributeError("XYSquares has a P table only with one agent.")
        return p_table(self.mdp)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[NDArray[np.uint8], dict[str, Any]]:
        super().reset(seed=seed)
        self._places[:] = self.positions - 1
        if len(self._backdrops) > 1:
            self._phase = int(self.np_random.integers(len(self._backdrops)))
        if options and options.get("exploring_start"):
            self._places[:] = 0
            while not self._places.any():
                self._places = self.np_random.integers(self.positions, size=self._places.shape)
        return self._observe()

    def step(self, action: Any) -> Step:
        square, heading = divmod(int(action), 4)
        self._places[square] = (self._places[square] + MOVES[heading]).clip(0, self.positions - 1)
        self._phase = (self._phase + 1) % len(self._backdrops)
        observation, info = self._observe()
        return observation, -1.0, not self._places.any(), False, info

    def render(self) -> Any:
        if self.render_mode is None:
            return None
        return np.pad(self._observe()[0], ((0, 0), (0, 0), (0, 3 - self.agents)))

    def _draw(self, factors: NDArray[Any], phases: Any) -> NDArray[np.uint8]:
        squares = draw_squares(factors, self.step_size, self.positions)
        return np.maximum(squares, self._backdrops[phases])

    def _observe(self) -> tuple[NDArray[np.uint8], dict[str, Any]]:
        factors = self._places.flatten()
        info: dict[str, Any] = {"factors": factors}
        if self.agents == 1:
            info["state"] = int(
                (self._phase * self.positions + factors[1]) * self.positions + factors[0]
            )
        return self._draw(factors[None], [self._phase])[0], info
