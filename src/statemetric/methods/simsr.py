"""SimSR (Zang et al. 2022), with one Gaussian latent model in place of an ensemble."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import huber_loss, normalize

from statemetric.learn.batch import Batch, sent
from statemetric.learn.objective import Objective, Setup, Terms
from statemetric.methods.critic import LatentModel, RewardDistances

SMALLEST_DEVIATION = 1e-2


def cosine_distances(latents: Tensor) -> Tensor:
    """(n, n) from (n, k)."""
    unit = normalize(latents, dim=1)
    return 1 - unit @ unit.T


@dataclass(frozen=True, kw_only=True)
class SimSR(RewardDistances):
    """A network whose cosines follow rewards and the cosines of predicted next latents."""

    name = "simsr"
    distance = "angle"
    heads_use_width = True
    normalised = True  # so all latents have one length

    def objective(self, setup: Setup) -> Objective:
        return _Objective(setup, self)


class _Objective(LatentModel):
    def forward(self, batch: Batch) -> Terms:
        latents, target, rewards = self.latents(batch), self.target_latents(batch), batch.rewards[0]
        mean, spread, _ = self.predict(target[0], batch.actions[0])
        deviation = SMALLEST_DEVIATION + spread.sigmoid()
        variance = deviation.square()
        noise = sent(torch.randn(mean.shape, generator=batch.generator), mean.device)
        future = cosine_distances((mean + deviation * noise).detach())
        wanted = (rewards[:, None] - rewards).abs() + self.method.gamma * future
        return self.temporal_difference(latents, target, batch) | {
            "simsr": huber_loss(cosine_distances(latents[0]), wanted),
            "dynamics": (0.5 * (variance.log() + (mean - target[1]) ** 2 / variance)).mean(),
        }
