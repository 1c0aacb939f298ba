"""Ada-GVAE (Locatello et al. 2020)."""

from collections.abc import Collection
from dataclasses import dataclass

from statemetric.buffers import sampling
from statemetric.buffers.buffer import Buffer
from statemetric.errors import check_choice
from statemetric.learn.batch import Batch
from statemetric.learn.losses import average_shared_units
from statemetric.learn.objective import Objective, Setup, Terms, run
from statemetric.methods.beta_vae import BetaVAE, Evidence


@dataclass(frozen=True, kw_only=True)
class AdaGVAE(BetaVAE):
    """A VAE on consecutive pairs that averages the latents they share."""

    name = "ada-gvae"
    batch: int | None = 64  # averaging makes every pair's decoding its own, so repeats save nothing
    supervised: bool = False  # sample by the true factors, not by time

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("supervised", self.supervised, (True, False))

    @property
    def needs(self) -> Collection[str]:
        return {"factors" if self.supervised else "time"}

    def sampler(self, buffer: Buffer) -> sampling.Sampler:
        return (sampling.factor_pairs if self.supervised else sampling.consecutive_pairs)(buffer)

    def objective(self, setup: Setup) -> Objective:
        return _Averaged(setup, self)


class _Averaged(Evidence):
    def forward(self, batch: Batch) -> Terms:
        outputs = batch.spread(run(self.encoder.network, batch.inputs))
        mean, log_variance = (x.flatten(0, 1) for x in average_shared_units(*outputs.chunk(2, -1)))
        targets = batch.spread(batch.standardised).flatten(0, 1)
        weights = targets.new_full((len(targets),), 1 / len(targets))
        return self.terms(mean, log_variance, targets, weights, batch.generator)
