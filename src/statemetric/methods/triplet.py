"""β-TVAE and Ada-TVAE (Michlo et al. 2022): VAEs whose latents must also order triplets."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import one_hot

from statemetric.buffers import sampling
from statemetric.buffers.buffer import Buffer
from statemetric.errors import InputError
from statemetric.learn.losses import ada_triplet_loss, soft_triplet_loss
from statemetric.learn.settings import Settings
from statemetric.methods.base import Batch, Method
from statemetric.methods.vae import vae_terms

UNEVEN_WEIGHT, OFF_AXIS_WEIGHT = 0.5, 0.05  # at the end of the run, relative to the triplet term


def _triplets(buffer: Buffer, settings: Settings) -> sampling.Sampler:
    if settings.supervised:
        if settings.ada == "actions":
            raise InputError('ada="actions" learns from time. Drop it, or drop supervised.')
        return sampling.factor_triplets(buffer)
    assert settings.window is not None
    triplets = sampling.temporal_triplets(buffer, settings.window, settings.both_ways)
    if settings.ada != "actions":
        return triplets
    if buffer.actions is None or buffer.actions.ndim != 1:
        raise InputError('ada="actions" needs a buffer with discrete actions.')

    def with_next(rng: np.random.Generator, size: int) -> NDArray[np.int64]:
        rows = triplets(rng, size)
        return np.vstack([rows, rows[0] + np.sign(rows[1] - rows[0])])

    return with_next


def _plain_terms(batch: Batch) -> dict[str, Tensor]:
    anchor, positive, negative = batch.latents[:3]
    triplet = soft_triplet_loss(anchor, positive, negative)
    return vae_terms(batch) | {"triplet": batch.settings.alpha * triplet}


def _action_terms(batch: Batch) -> dict[str, Tensor]:
    """An action that changes anything should always take the same step, along one latent."""
    actions, rows = batch.context.buffer.actions, batch.rows
    assert actions is not None
    device = batch.inputs.device
    moved = batch.index[0] != batch.index[3]
    forwards = torch.as_tensor(rows[3] - rows[0], device=device)[:, None]
    steps = (forwards * (batch.latents[3] - batch.latents[0]))[moved]
    kinds = np.unique(actions[np.minimum(rows[0], rows[3])], return_inverse=True)[1]
    taken = one_hot(torch.as_tensor(kinds, device=device))[moved].float()
    usual = taken @ (taken.T @ steps / taken.sum(0).clamp(min=1)[:, None])
    energy = steps.square().sum() + 1e-12
    spread = usual.abs().sum(1).square() - usual.square().sum(1)  # 0 only along an axis
    weight = batch.settings.alpha * batch.progress
    return {
        "uneven": weight * UNEVEN_WEIGHT * (steps - usual).square().sum() / energy,
        "off_axis": weight * OFF_AXIS_WEIGHT * spread.sum() / energy,
    }


def ramped_ada_triplet(batch: Batch, anchor: Tensor, positive: Tensor, negative: Tensor) -> Tensor:
    """Eq. 4, growing from the plain triplet loss to full strength over the run."""
    t = batch.progress
    omega = 1 + (batch.settings.omega - 1) * t
    return ada_triplet_loss(anchor, positive, negative, omega, threshold=t / 2)


def _adaptive_terms(batch: Batch) -> dict[str, Tensor]:
    if batch.settings.ada == "actions":
        return _plain_terms(batch) | _action_terms(batch)
    (anchor, positive, negative), t = batch.latents, batch.progress
    if batch.settings.ada == "blend":
        plain = soft_triplet_loss(anchor, positive, negative)
        hard = ada_triplet_loss(anchor, positive, negative, omega=0.0, threshold=0.4 * t)
        triplet = plain.lerp(hard, 0.8 * t)
    else:
        triplet = ramped_ada_triplet(batch, anchor, positive, negative)
    return vae_terms(batch) | {"triplet": batch.settings.alpha * triplet}


BETA_TVAE = Method(
    "beta-tvae",
    "a VAE that keeps observations near in time near in latent space",
    _triplets,
    _plain_terms,
    target="temporal",
    timed=True,
)
ADA_TVAE = Method(
    "ada-tvae",
    "a VAE that follows time, pushed to give each factor a latent of its own",
    _triplets,
    _adaptive_terms,
    target="temporal",
    timed=True,
)
