"""Deep Bisimulation for Control (Zhang et al. 2021, Eq. 4 and Algorithm 1)."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.linalg import vector_norm
from torch.nn.functional import mse_loss

from statemetric.errors import check_choice
from statemetric.learn.batch import Batch
from statemetric.learn.method import unless_set
from statemetric.learn.objective import Objective, Setup, Terms
from statemetric.methods.critic import LatentModel, RewardDistances

SMALLEST_DEVIATION, LARGEST_DEVIATION = 1e-2, 10.0


def dbc_loss(
    latents: Tensor, rewards: Tensor, mean: Tensor, deviation: Tensor, gamma: float
) -> Tensor:
    """Eq. 4, pairing each row with the next. W2 between diagonal Gaussians has a closed form."""

    def apart(values: Tensor) -> Tensor:
        return values - values.roll(1, 0)

    transport = vector_norm(apart(torch.cat([mean, deviation], 1)), dim=1)
    wanted = apart(rewards).abs() + gamma * transport
    return mse_loss(apart(latents).abs().sum(1), wanted.detach())


@dataclass(frozen=True, kw_only=True)
class DBC(RewardDistances):
    """A network whose distances follow rewards and a learned model of its own latents.

    Attributes:
        dynamics: Whether the latent model is "probabilistic" or "deterministic".
    """

    name = "dbc"
    distance = "l1"
    heads_use_width = True
    normalised = True  # without it, the latent model shrinks the latents to a point
    rate: float = unless_set(1e-3)
    dynamics: str = "probabilistic"

    def _check(self) -> None:
        super()._check()
        check_choice("dynamics", self.dynamics, ("probabilistic", "deterministic"))

    def objective(self, setup: Setup) -> Objective:
        return _Objective(setup, self)


class _Objective(LatentModel):
    method: DBC

    def forward(self, batch: Batch) -> Terms:
        latents, rewards = self.latents(batch), batch.rewards[0]
        (now, then), (mean, spread, reward) = latents, self.predict(latents[0], batch.actions[0])
        deviation = torch.ones_like(mean)
        if self.method.dynamics == "probabilistic":
            deviation = SMALLEST_DEVIATION + LARGEST_DEVIATION * (spread - 2).sigmoid()
        surprise = ((mean - then.detach()) / deviation).square() / 2
        return self.temporal_difference(latents, self.target_latents(batch), batch) | {
            "bisimulation": dbc_loss(now, rewards, mean, deviation, self.method.gamma),
            "dynamics": (surprise + (deviation / SMALLEST_DEVIATION).log()).mean(),
            "reward": mse_loss(reward, rewards),
        }
