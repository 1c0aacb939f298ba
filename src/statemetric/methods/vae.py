"""β-VAE (Higgins et al. 2017) and Ada-GVAE (Locatello et al. 2020)."""

import torch
from torch import Tensor
from torch.nn.functional import mse_loss

from statemetric.buffers import sampling
from statemetric.learn.losses import average_shared_units, gaussian_kl
from statemetric.methods.base import Batch, Method


def _evidence_terms(
    batch: Batch, mean: Tensor, log_variance: Tensor, targets: Tensor, weights: Tensor
) -> dict[str, Tensor]:
    """Michlo et al. 2022, Eq. 2, with means over pixels and latents as in their code."""
    assert batch.encoder.decoder is not None
    noise = torch.randn(mean.shape, generator=batch.generator).to(mean.device)
    decoded = batch.encoder.decoder(mean + (log_variance / 2).exp() * noise)
    errors = mse_loss(decoded.float(), targets, reduction="none").flatten(1).mean(1)
    divergences = gaussian_kl(mean, log_variance).mean(1)
    return {
        "reconstruction": (weights * errors).sum(),
        "kl": batch.settings.beta * (weights * divergences).sum(),
    }


def vae_terms(batch: Batch) -> dict[str, Tensor]:
    """One sample per distinct observation, weighted by its count: unbiased, and far less work."""
    weights = batch.index.flatten().bincount() / batch.index.numel()
    mean, log_variance = batch.outputs.chunk(2, -1)
    return _evidence_terms(batch, mean, log_variance, batch.inputs, weights)


def _ada_gvae_terms(batch: Batch) -> dict[str, Tensor]:
    mean, log_variance = average_shared_units(*batch.spread(batch.outputs).chunk(2, -1))
    targets = batch.spread(batch.inputs).flatten(0, 1)
    weights = targets.new_full((len(targets),), 1 / len(targets))
    return _evidence_terms(batch, mean.flatten(0, 1), log_variance.flatten(0, 1), targets, weights)


BETA_VAE = Method(
    "beta-vae",
    "a variational autoencoder",
    lambda buffer, settings: sampling.single_rows(buffer),
    vae_terms,
    target="pixels",
)
ADA_GVAE = Method(
    "ada-gvae",
    "a VAE on consecutive pairs that averages the latents they share",
    lambda buffer, settings: (
        sampling.factor_pairs if settings.supervised else sampling.consecutive_pairs
    )(buffer),
    _ada_gvae_terms,
    {"batch": 64},  # averaging makes every pair's decoding its own, so repeats save nothing
    target="pixels",
)
