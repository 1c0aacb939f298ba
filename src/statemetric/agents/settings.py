"""What the DQNs share: their settings, their weights and how those start."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

UNITS = ("relu", "tanh", "linear")
MOST_JOINT_ACTIONS = 1024  # of an action with several entries


class DQNSettings(NamedTuple):
    """The loss is the mean squared TD error, under Adam.

    Counts are in steps of the environment. An agent that goes `by_episode` reads `steps`, `warmup`
    and `target_every` as episodes.
    """

    steps: int = 50_000
    hidden: int = 64
    batch: int = 32
    rate: float = 1e-3
    final_rate: float = 1e-3  # the rate falls linearly to this
    gamma: float = 0.99
    capacity: int = 50_000
    warmup: int = 500
    update_every: int = 1
    target_every: int = 500
    final_epsilon: float = 0.05
    exploration: float = 0.3  # the share of the steps over which epsilon falls from 1
    frozen: bool = False  # train the output layer only
    reward_scale: float = 1.0  # rewards are multiplied by this
    n_step: int = 1  # the most rewards in a target; only DQNs in lockstep read it

    def typed(self) -> "DQNSettings":
        """One type per field, or Numba would compile again for a rate of 0 in place of 0.0."""
        return DQNSettings._make(
            type(usual)(value) for usual, value in zip(DQNSettings(), self, strict=True)
        )


@dataclass(frozen=True)
class BisimulationLoss:
    """Albers et al.'s Eq. 4, divided by the number of states in it, added to each update."""

    distances: NDArray[Any]  # between states, already times LARGEST_DISTANCE
    weight: float = 1.0
    until: float = 2.0  # the share of the steps at which the weight would reach 0
    states: int = 32  # at most this many, drawn anew for each update


class Weights(NamedTuple):
    first: NDArray[np.float32]  # (inputs, hidden)
    first_bias: NDArray[np.float32]
    second: NDArray[np.float32]  # (actions, hidden)
    second_bias: NDArray[np.float32]

    @classmethod
    def initial(cls, inputs: int, hidden: int, actions: int, rng: np.random.Generator) -> "Weights":
        """As torch starts a linear layer: uniform within one over the root of its inputs."""

        def layer(fan_in: int, *shapes: tuple[int, ...]) -> list[NDArray[np.float32]]:
            return [(rng.uniform(-1, 1, own) / fan_in**0.5).astype(np.float32) for own in shapes]

        first = layer(inputs, (inputs, hidden), (hidden,))
        return cls(*first, *layer(hidden, (actions, hidden), (actions,)))

    @classmethod
    def inside(cls, w: NDArray[np.float32], inputs: int, hidden: int) -> "Weights":
        """Views of the one matrix in which the compiled DQNs hold all weights."""
        first, second = w[: inputs + 1, :hidden], w[inputs + 1 : -1, :hidden]
        return cls(first[:-1], first[-1], second, w[-1, : len(second)])

    def fill(self, values: "Weights") -> None:
        for view, own in zip(self, values, strict=True):
            view[...] = own

    def hidden(self, inputs: Any, units: str = "relu") -> NDArray[np.float32]:
        sums = inputs @ self.first + self.first_bias
        if units == "linear":
            return sums
        return np.maximum(sums, 0) if units == "relu" else np.tanh(sums)

    def values(self, inputs: Any, units: str = "relu") -> NDArray[np.float32]:
        return self.hidden(inputs, units) @ self.second.T + self.second_bias

    def greedy(self, inputs: Any) -> Any:
        return self.values(inputs).argmax(-1)

    def copy(self) -> "Weights":
        return Weights(*(array.copy() for array in self))
