"""β-TVAE (Michlo et al. 2022, Eq. 3): a VAE whose latents must also order triplets."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Self

from torch import Tensor

from statemetric.buffers import sampling
from statemetric.buffers.buffer import Buffer
from statemetric.buffers.window import choose_window
from statemetric.errors import check_choice, check_count, check_number
from statemetric.learn.batch import Batch
from statemetric.learn.losses import soft_triplet_loss
from statemetric.learn.objective import Terms
from statemetric.methods.beta_vae import BetaVAE


@dataclass(frozen=True, kw_only=True)
class BetaTVAE(BetaVAE):
    """A VAE that keeps observations near in time near in latent space.

    Attributes:
        alpha: The weight of the triplet loss.
        window: The most steps that a triplet spans. None estimates it from the buffer.
        both_ways: Whether half of the triplets are read backwards in time.
        supervised: Whether to sample by the true factors instead of by time.
    """

    name = "beta-tvae"
    distance = "l1"
    alpha: float = 100.0
    window: int | None = None
    both_ways: bool = True
    supervised: bool = False

    def _check(self) -> None:
        super()._check()
        check_number("alpha", self.alpha)
        check_count("window", 2 if self.window is None else self.window, 2)
        for name in ("both_ways", "supervised"):
            check_choice(name, getattr(self, name), (True, False))
        if self.supervised:
            self._refuse("with supervised=True", "window", "both_ways")

    @property
    def target(self) -> str:  # type: ignore[override]
        return "factors" if self.supervised else "temporal"

    @property
    def needs(self) -> Collection[str]:
        return {"factors" if self.supervised else "time"}

    def resolved(self, buffer: Buffer) -> Self:
        window = self.window or (None if self.supervised else choose_window(buffer, self.layout))
        return replace(super().resolved(buffer), window=window)

    def sampler(self, buffer: Buffer) -> sampling.Sampler:
        if self.supervised:
            return sampling.factor_triplets(buffer)
        assert self.window is not None
        return sampling.temporal_triplets(buffer, self.window, self.both_ways)

    def loss(self, latents: Tensor, batch: Batch) -> Terms:
        anchor, positive, negative = latents[:3]
        return {"triplet": self.alpha * soft_triplet_loss(anchor, positive, negative)}
