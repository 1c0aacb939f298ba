"""Ada-GVAE (Locatello et al. 2020)."""

from collections.abc import Collection
from dataclasses import dataclass

from statemetric.buffers import sampling
from statemetric.buffers.buffer import Buffer
from statemetric.encoders.inputs import map_tensors
from statemetric.errors import check_choice
from statemetric.learn.batch import Batch
from statemetric.learn.losses import average_shared_units
from statemetric.learn.method import unless_set
from statemetric.learn.objective import Objective, Setup, Terms, run
from statemetric.methods.beta_vae import ELBO, BetaVAE


@dataclass(frozen=True, kw_only=True)
class AdaGVAE(BetaVAE):
    """A VAE on consecutive pairs that averages the latents they share.

    Attributes:
        supervised: Whether to sample by the true factors instead of by time.
    """

    name = "ada-gvae"
    batch: int | None = unless_set(
        64
    )  # averaging makes every pair's decoding its own, so repeats save nothing
    supervised: bool = False

    def _check(self) -> None:
        super()._check()
        check_choice("supervised", self.supervised, (True, False))

    @property
    def needs(self) -> Collection[str]:
        return {"factors" if self.supervised else "time"}

    def sampler(self, buffer: Buffer) -> sampling.Sampler:
        return (sampling.factor_pairs if self.supervised else sampling.consecutive_pairs)(buffer)

    def objective(self, setup: Setup) -> Objective:
        return _Averaged(setup, self)


class _Averaged(ELBO):
    def forward(self, batch: Batch) -> Terms:
        outputs = batch.spread(run(self.encoder.network, batch.inputs))
        mean, log_variance = (x.flatten(0, 1) for x in average_shared_units(*outputs.chunk(2, -1)))
        targets = map_tensors(lambda x: batch.spread(x).flatten(0, 1), batch.targets)
        weights = mean.new_full((len(mean),), 1 / len(mean))
        return self.terms(mean, log_variance, targets, weights, batch.generator)
