"""ACRO (Islam et al. 2023): the first action, from the latents before and some steps after it."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, mse_loss

from statemetric.buffers.buffer import Buffer
from statemetric.buffers.sampling import Sampler, rows_with_future
from statemetric.learn.batch import Batch
from statemetric.learn.features import check_horizon
from statemetric.learn.method import Method, Rows, unless_set
from statemetric.learn.objective import Objective, Setup, Terms, head


@dataclass(frozen=True, kw_only=True)
class ACRO(Method):
    """A network trained to predict an action from the latents before it and some steps after.

    Attributes:
        horizon: The most steps between the two latents (4).
    """

    name = "acro"
    memory_obstacle = "it would simply remember the action that it is to infer"
    latents: int = unless_set(16)
    batch: int | None = unless_set(256)
    weight_decay: float = unless_set(0.3)
    horizon: int = unless_set(4)

    def _check(self) -> None:
        super()._check()
        check_horizon(self.horizon)

    @property
    def needs(self) -> Collection[str]:
        return {"time", "actions"}

    def sampler(self, buffer: Buffer) -> Sampler:
        firsts = rows_with_future(buffer, 1, "a pair")

        def sample(rng: np.random.Generator, size: int) -> Rows:
            rows = rng.choice(firsts, size)
            reach = np.minimum(buffer.steps_left[rows], self.horizon)
            return np.stack([rows, rows + rng.integers(1, reach, endpoint=True)])

        return sample

    def objective(self, setup: Setup) -> Objective:
        return InverseModel(setup, self)


class InverseModel(Objective):
    def __init__(self, setup: Setup, method: ACRO) -> None:
        super().__init__(setup)
        self._error = cross_entropy if setup.discrete else mse_loss
        self.inverse = head(setup, 2 * method.latents + 1, method.width, setup.action_size)

    def forward(self, batch: Batch) -> Terms:
        return self.terms(self.latents(batch), batch)

    def terms(self, latents: Tensor, batch: Batch) -> Terms:
        both = torch.cat([latents[0], latents[1], 1 / batch.offsets[1][:, None]], 1)
        return {"action": self._error(self.inverse(both), batch.actions[0])}
