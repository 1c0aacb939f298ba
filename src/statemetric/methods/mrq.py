"""The encoder of MR.Q (Fujimoto et al. 2025), without its agent."""

from collections.abc import Collection
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from statemetric.buffers.buffer import Buffer
from statemetric.buffers.sampling import Sampler, subsequences
from statemetric.learn.batch import Batch
from statemetric.learn.features import check_horizon
from statemetric.learn.method import Method, unless_set
from statemetric.learn.objective import Objective, Setup, TargetNetwork, Terms, head

REWARD_WEIGHT = TERMINATION_WEIGHT = 0.1
BINS = 21  # evenly over the scaled rewards, from -1 to 1


def two_hot(rewards: Tensor) -> Tensor:
    """(n, BINS): weights on the two nearest bins, whose mean is the reward."""
    place = (rewards[:, None] + 1) * (BINS - 1) / 2
    return (1 - (place - torch.arange(BINS, device=rewards.device)).abs()).relu()


@dataclass(frozen=True, kw_only=True)
class MRQ(Method):
    """A network that predicts its own latents, rewards and terminations several steps on.

    Attributes:
        horizon: The number of steps that the latent model is unrolled (5).
    """

    name = "mrq"
    normalised = True
    latents: int = unless_set(32)
    batch: int | None = unless_set(128)
    weight_decay: float = unless_set(0.1)
    horizon: int = unless_set(5)

    def _check(self) -> None:
        super()._check()
        check_horizon(self.horizon)

    @property
    def needs(self) -> Collection[str]:
        return {"time", "actions", "rewards"}

    def sampler(self, buffer: Buffer) -> Sampler:
        return subsequences(buffer, self.horizon + 1)

    def objective(self, setup: Setup) -> Objective:
        return _Objective(setup, self)


class _Objective(Objective):
    def __init__(self, setup: Setup, method: MRQ) -> None:
        super().__init__(setup)
        k, self.target_encoder = method.latents, TargetNetwork(self.encoder.network)
        self._outputs = [k, BINS, 1]
        self.model = head(setup, k + setup.action_size, method.width, sum(self._outputs))

    def forward(self, batch: Batch) -> Terms:
        latent, target = self.latents(batch)[0], batch.spread(self.target_encoder(batch.inputs))
        errors = []
        for t in range(len(target) - 1):
            outputs = self.model(torch.cat([latent, batch.actions[t]], 1))
            latent, reward, terminated = outputs.split(self._outputs, 1)
            each = [
                (latent - target[t + 1]).square().mean(1),
                REWARD_WEIGHT * cross_entropy(reward, two_hot(batch.rewards[t]), reduction="none"),
                TERMINATION_WEIGHT * (terminated[:, 0] - batch.ends[t].float()).square(),
            ]
            errors.append((torch.stack(each) * batch.valid[t + 1]).mean(1))
        return dict(
            zip(("next_latent", "reward", "ending"), torch.stack(errors).sum(0), strict=True)
        )

    def update_targets(self) -> None:
        self.target_encoder.follow(self.encoder.network)
