"""ACDF (Levine et al. 2024): ACRO's loss, and a forward model among the latents.

The latents are continuous here. A LayerNorm stops the forward model from shrinking them.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import mse_loss

from statemetric.buffers.buffer import Buffer
from statemetric.buffers.sampling import Sampler
from statemetric.errors import check_number
from statemetric.learn.batch import Batch
from statemetric.learn.method import Rows
from statemetric.learn.objective import Objective, Setup, Terms, head
from statemetric.methods.acro import ACRO, InverseModel


@dataclass(frozen=True, kw_only=True)
class ACDF(ACRO):
    """ACRO's multi-step inverse model, with a forward model of the latents.

    Attributes:
        motion_weight: The weight of the forward model's loss.
    """

    name = "acdf"
    normalised = True
    motion_weight: float = 1.0

    def _check(self) -> None:
        super()._check()
        check_number("motion_weight", self.motion_weight)

    def sampler(self, buffer: Buffer) -> Sampler:
        pairs = super().sampler(buffer)

        def with_next(rng: np.random.Generator, size: int) -> Rows:
            rows = pairs(rng, size)
            return np.vstack([rows, rows[0] + 1])

        return with_next

    def objective(self, setup: Setup) -> Objective:
        return _Objective(setup, self)


class _Objective(InverseModel):
    def __init__(self, setup: Setup, method: ACDF) -> None:
        super().__init__(setup, method)
        k, self._weight = method.latents, method.motion_weight
        self.motion = head(setup, k + setup.action_size, method.width, k)

    def terms(self, latents: Tensor, batch: Batch) -> Terms:
        predicted = self.motion(torch.cat([latents[0], batch.actions[0]], 1))
        error = self._weight * mse_loss(predicted, latents[2])
        return super().terms(latents, batch) | {"next_latent": error}
