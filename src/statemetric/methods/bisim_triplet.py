"""Ada-Triplet ordered by learned behavioural distance, and by time where that ties.

There is no decoder, which would spend latents on whatever moves, relevant or not. A LayerNorm
stops the one axis that orders most triplets from growing until an agent sees nothing else.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from statemetric.buffers import sampling
from statemetric.buffers.buffer import Buffer
from statemetric.buffers.window import choose_window
from statemetric.errors import check_count, check_number
from statemetric.learn.batch import Batch
from statemetric.learn.method import Method, Rows, unless_set
from statemetric.learn.objective import Objective, Setup, Terms
from statemetric.methods.ada_tvae import ramped_ada_triplet
from statemetric.methods.critic import ValueBased

TIE_BELOW = 0.01  # a difference between two distances, as a share of the largest


def behavioural_order(near: Tensor, far: Tensor) -> tuple[Tensor, Tensor]:
    """Which triplets to swap, and which to keep: odd ones have no order in time to fall back on."""
    decided = (near - far).abs() > TIE_BELOW
    return decided & (near > far), decided | (torch.arange(len(near), device=near.device) % 2 == 0)


@dataclass(frozen=True, kw_only=True)
class BisimTriplet(ValueBased):
    """A network that orders triplets by learned behavioural distance, or else by time.

    Attributes:
        window: The most steps that a triplet spans. None estimates it from the buffer.
        omega: Ada-Triplet's final weight on shared units.
    """

    name = "bisim-triplet"
    target = "bisimulation"
    distance = "l1"
    normalised = True
    rate: float = unless_set(1e-3)
    window: int | None = None
    omega: float = 0.9

    def _check(self) -> None:
        super()._check()
        check_count("window", 2 if self.window is None else self.window, 2)
        check_number("omega", self.omega)

    @property
    def needs(self) -> Collection[str]:
        return {*(super().needs if self.value_weight != 0 else {"time"}), "metric if any"}

    def resolved(self, buffer: Buffer) -> Self:
        done = replace(
            super().resolved(buffer), window=self.window or choose_window(buffer, self.layout)
        )
        has_steps = buffer.actions is not None and buffer.rewards is not None
        return done if has_steps else replace(done, value_weight=0.0)

    def sampler(self, buffer: Buffer) -> sampling.Sampler:
        """An anchor, the next row, and two more: later in its episode, or every other time any."""
        assert self.window is not None
        in_time = sampling.temporal_triplets(buffer, self.window)

        def sample(rng: np.random.Generator, size: int) -> Rows:
            rows = in_time(rng, size)
            rows[1:, 1::2] = rng.integers(len(buffer), size=(2, size // 2))
            return np.vstack([rows[0], rows[0] + 1, rows[1:]])

        return sample

    def pairs(self, rows: Rows) -> tuple[Rows, Rows]:
        return rows[0], rows[2:]

    def loss(self, latents: Tensor, batch: Batch) -> Terms:
        anchor, _, one, other = latents
        apart = batch.distances if len(batch.distances) else anchor.new_zeros(2, len(anchor))
        swap, keep = behavioural_order(*apart)
        positive, negative = (
            torch.where(swap[:, None], *pair)[keep] for pair in ((other, one), (one, other))
        )
        triplet = ramped_ada_triplet(anchor[keep], positive, negative, self.omega, batch.progress)
        return {"triplet": triplet}

    def objective(self, setup: Setup) -> Objective:
        return super().objective(setup) if self.value_weight else Method.objective(self, setup)
