"""β-VAE (Higgins et al. 2017), and the objective that the other VAEs build on."""

from dataclasses import dataclass

import torch
from torch import Tensor

from statemetric.encoders.inputs import Tensors
from statemetric.errors import check_number
from statemetric.learn.batch import Batch, sent
from statemetric.learn.losses import gaussian_kl
from statemetric.learn.method import Method
from statemetric.learn.objective import Objective, Setup, Terms, reconstruction_errors, run


@dataclass(frozen=True, kw_only=True)
class BetaVAE(Method):
    """A variational autoencoder.

    Attributes:
        beta: The weight of the KL term.
    """

    name = "beta-vae"
    target = "pixels"
    variational = True
    beta: float = 1e-3

    def _check(self) -> None:
        super()._check()
        check_number("beta", self.beta)
        if self.network == "paper":
            self._refuse("with this network", "width")

    def loss(self, latents: Tensor, batch: Batch) -> Terms:
        """Terms on the posterior means, to add to the VAE's own."""
        return {}

    def objective(self, setup: Setup) -> Objective:
        return ELBO(setup, self)


class ELBO(Objective):
    def __init__(self, setup: Setup, method: BetaVAE) -> None:
        super().__init__(setup)
        self.method = method

    def forward(self, batch: Batch) -> Terms:
        """One sample per distinct observation, weighted by its count: unbiased, and less work."""
        outputs = run(self.encoder.network, batch.inputs)
        means = batch.spread(outputs[:, : self.method.latents])
        mean, log_variance = outputs.chunk(2, -1)
        index = batch.index.flatten()  # `bincount` would make the host wait for a GPU
        counts = index.new_zeros(len(outputs)).index_add(0, index, torch.ones_like(index))
        weights = counts / len(index)
        own = self.terms(mean, log_variance, batch.targets, weights, batch.generator)
        return own | self.method.loss(means, batch)

    def terms(
        self,
        mean: Tensor,
        log_variance: Tensor,
        targets: Tensors,
        weights: Tensor,
        generator: torch.Generator,
    ) -> Terms:
        """Michlo et al. 2022, Eq. 2, with means over pixels and latents as in their code."""
        assert self.encoder.decoder is not None
        noise = sent(torch.randn(mean.shape, generator=generator), mean.device)
        decoded = run(self.encoder.decoder, mean + (log_variance / 2).exp() * noise)
        errors = reconstruction_errors(decoded, targets)
        divergences = gaussian_kl(mean, log_variance).mean(1)
        return {
            "reconstruction": (weights * errors).sum(),
            "kl": self.method.beta * (weights * divergences).sum(),
        }
