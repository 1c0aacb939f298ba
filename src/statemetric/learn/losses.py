"""The papers' losses, as functions on tensors. An empty batch has loss 0."""

import torch
from torch import Tensor
from torch.linalg import vector_norm
from torch.nn.functional import softplus

LARGEST_DISTANCE = 5.0  # Albers et al.'s d_E^max: what a metric distance of 1 is in a hidden layer


def _mean(values: Tensor) -> Tensor:
    return values.sum() / max(values.numel(), 1)


def soft_triplet_loss(anchor: Tensor, positive: Tensor, negative: Tensor, p: float = 1) -> Tensor:
    """Michlo et al. 2022, Eq. 3, with a soft margin.

    Args:
        anchor: Latents of shape (batch, latent).
        positive: Latents that should be near the anchors, of the same shape.
        negative: Latents that should be further from them, of the same shape.
        p: The order of the norm.

    Returns:
        The mean over the batch.
    """
    near = vector_norm(anchor - positive, p, -1)
    far = vector_norm(anchor - negative, p, -1)
    return _mean(softplus(near - far))


def shared_units(delta: Tensor, threshold: float = 0.5) -> Tensor:
    """The units that changed little: less than `threshold` of the way from least to most."""
    least, most = delta.detach().aminmax(dim=-1, keepdim=True)
    return delta < least + threshold * (most - least)


def ada_triplet_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    omega: float = 0.5,
    threshold: float = 0.5,
    p: float = 1,
) -> Tensor:
    """Michlo et al. 2022, Eq. 4: units that anchor and negative share count only `omega` times.

    Ramp `omega` down from 1 and `threshold` up from 0; at full strength from the start, the loss
    locks in whatever the untrained network happened to share.

    Args:
        anchor: Latents of shape (batch, latent).
        positive: Latents that should be near the anchors, of the same shape.
        negative: Latents that should be further from them, of the same shape.
        omega: The weight of shared units.
        threshold: A unit is shared if its difference is less than this share of the way from the
            smallest difference to the largest.
        p: The order of the norm.

    Returns:
        The mean over the batch.
    """
    gap = anchor - negative
    near = vector_norm(anchor - positive, p, -1)
    far = vector_norm(torch.where(shared_units(gap.abs(), threshold), omega * gap, gap), p, -1)
    return _mean(softplus(near - far))


def gaussian_kl(mean: Tensor, log_variance: Tensor) -> Tensor:
    """KL divergence from the standard normal, per unit."""
    return (mean.square() + log_variance.exp() - 1 - log_variance) / 2


def average_shared_units(mean: Tensor, log_variance: Tensor) -> tuple[Tensor, Tensor]:
    """Ada-GVAE (Locatello et al. 2020). Both arguments and results are (2, batch, latent)."""
    variance, gap = log_variance.exp(), (mean[0] - mean[1]).square()
    symmetric_kl = ((variance + gap) / variance.flip(0) - 1).sum(0) / 4
    shared = shared_units(symmetric_kl)
    return (
        torch.where(shared, mean.mean(0), mean),
        torch.where(shared, variance.mean(0).log(), log_variance),
    )


def bisimulation_targets(latents: Tensor, distances: Tensor) -> Tensor:
    """Albers et al. 2021, Eq. 4: move each latent by half of every error in its distances.

    `latents` is (n, k) and `distances` (n, n). Latents that coincide do not move each other.
    """
    # The Gram matrix cancels where latents are close, and Apple's GPUs have no doubles.
    z = latents.detach().to("cpu" if latents.is_mps else latents.device).double()
    z = z - z.mean(0)
    squares = z.square().sum(1)
    sums = squares[:, None] + squares
    found = sums - 2 * z @ z.T
    apart = found > 1e-14 * sums
    pull = torch.where(apart, torch.as_tensor(distances).to(z) / found.sqrt() - 1, 0)
    return latents.detach() + ((pull.sum(1, keepdim=True) * z - pull @ z) / 2).to(latents)


def bisimulation_loss(latents: Tensor, distances: Tensor, scale: float = 1.0) -> Tensor:
    """The mean squared error between latents and their targets under Albers et al. 2021, Eq. 4.

    The gradient is 1 / (2nk) of that of the direct loss, Σ_{i<j} (|z_i - z_j| - scale·d_ij)².

    Args:
        latents: One latent per state, of shape (n, k).
        distances: The metric between those states, of shape (n, n).
        scale: The latent distance that stands for a metric distance of 1; the paper's d_E^max.

    Returns:
        The mean over states and units.
    """
    return _mean((latents - bisimulation_targets(latents, scale * distances)).square())
