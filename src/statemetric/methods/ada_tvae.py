"""Ada-TVAE (Michlo et al. 2022, Eq. 4), the variant in their code, and ours that uses actions."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from statemetric.buffers.buffer import Buffer
from statemetric.buffers.sampling import Sampler
from statemetric.errors import InputError, check_choice, check_number
from statemetric.learn.batch import Batch
from statemetric.learn.losses import ada_triplet_loss, soft_triplet_loss
from statemetric.learn.method import Rows
from statemetric.learn.objective import Terms
from statemetric.methods.beta_tvae import BetaTVAE

UNEVEN_WEIGHT, OFF_AXIS_WEIGHT = 0.5, 0.05  # at the end of the run, relative to the triplet term


def ramped_ada_triplet(
    anchor: Tensor, positive: Tensor, negative: Tensor, omega: float, progress: float
) -> Tensor:
    """Eq. 4, growing from the plain triplet loss to full strength over the run."""
    return ada_triplet_loss(anchor, positive, negative, 1 + (omega - 1) * progress, progress / 2)


def action_terms(steps: Tensor, actions: Tensor, weight: float) -> Terms:
    """An action, one-hot, should always take the same step in latent space, along one latent."""
    usual = actions @ (actions.T @ steps / actions.sum(0).clamp(min=1)[:, None])
    energy = steps.square().sum() + 1e-12
    spread = usual.abs().sum(1).square() - usual.square().sum(1)  # 0 only along an axis
    return {
        "uneven": weight * UNEVEN_WEIGHT * (steps - usual).square().sum() / energy,
        "off_axis": weight * OFF_AXIS_WEIGHT * spread.sum() / energy,
    }


@dataclass(frozen=True, kw_only=True)
class AdaTVAE(BetaTVAE):
    """A VAE with a temporal triplet loss that gives each factor a latent of its own.

    Attributes:
        omega: The final weight of shared units in Eq. 4.
        ada: "equation" for Eq. 4, "blend" as in the authors' code, or "actions", which makes each
            discrete action move one latent by one amount.
    """

    name = "ada-tvae"
    omega: float = 0.9
    ada: str = "equation"

    def _check(self) -> None:
        super()._check()
        check_number("omega", self.omega)
        check_choice("ada", self.ada, ("equation", "blend", "actions"))
        if self.ada != "equation":
            self._refuse(f'with ada="{self.ada}"', "omega")
        if self.supervised and self.ada == "actions":
            raise InputError('ada="actions" learns from time. Drop it, or drop supervised.')

    @property
    def needs(self) -> Collection[str]:
        return {*super().needs, *["actions"] * (self.ada == "actions")}

    def sampler(self, buffer: Buffer) -> Sampler:
        triplets = super().sampler(buffer)
        if self.ada != "actions":
            return triplets
        if buffer.actions is None or buffer.actions.ndim != 1 or buffer.actions.dtype.names:
            raise InputError('ada="actions" needs a buffer with discrete actions.')

        def with_next(rng: np.random.Generator, size: int) -> Rows:
            rows = triplets(rng, size)
            return np.vstack([rows, rows[0] + np.sign(rows[1] - rows[0])])

        return with_next

    def loss(self, latents: Tensor, batch: Batch) -> Terms:
        (anchor, positive, negative), t = latents[:3], batch.progress
        if self.ada == "actions":
            moved, forwards = batch.index[0] != batch.index[3], batch.offsets[3][:, None]
            steps = (forwards * (latents[3] - anchor))[moved]
            taken = torch.where(forwards > 0, batch.actions[0], batch.actions[3])[moved]
            return super().loss(latents, batch) | action_terms(steps, taken, self.alpha * t)
        if self.ada == "blend":
            plain = soft_triplet_loss(anchor, positive, negative)
            hard = ada_triplet_loss(anchor, positive, negative, omega=0.0, threshold=0.4 * t)
            triplet = plain.lerp(hard, 0.8 * t)
        else:
            triplet = ramped_ada_triplet(anchor, positive, negative, self.omega, t)
        return {"triplet": self.alpha * triplet}
