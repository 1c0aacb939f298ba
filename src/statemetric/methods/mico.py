"""MICo (Castro et al. 2021, Section 5): angles between latents carry the distance."""

from dataclasses import dataclass

from torch import Tensor
from torch.nn.functional import huber_loss, normalize

from statemetric.learn.batch import Batch
from statemetric.learn.method import unless_set
from statemetric.learn.objective import Objective, Setup, Terms
from statemetric.methods.critic import Critic, RewardDistances

ANGLE_WEIGHT = 0.1  # the paper's β


def mico_distances(first: Tensor, second: Tensor) -> Tensor:
    """(n, m) from latents (n, k) and (m, k): half their squared lengths, plus β times the angle."""
    cosine = normalize(first, dim=1) @ normalize(second, dim=1).T
    angle = (1 - cosine.square()).clamp(min=1e-9).sqrt().atan2(cosine)
    return (first.square().sum(1)[:, None] + second.square().sum(1)) / 2 + ANGLE_WEIGHT * angle


@dataclass(frozen=True, kw_only=True)
class MICo(RewardDistances):
    """A network whose angles follow the MICo distance."""

    name = "mico"
    distance = "angle"
    value_weight: float = unless_set(10.0)

    def objective(self, setup: Setup) -> Objective:
        return _Objective(setup, self)


class _Objective(Critic):
    def forward(self, batch: Batch) -> Terms:
        latents, target, rewards = self.latents(batch), self.target_latents(batch), batch.rewards[0]
        future = self.method.gamma * mico_distances(target[1], target[1])
        wanted = (rewards[:, None] - rewards).abs() + future
        found = mico_distances(latents[0], target[0])
        return self.temporal_difference(latents, target, batch) | {
            "mico": huber_loss(found, wanted)
        }
