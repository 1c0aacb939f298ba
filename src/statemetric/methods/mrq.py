"""The encoder of MR.Q (Fujimoto et al. 2025), without its agent."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from statemetric.buffers.buffer import Buffer
from statemetric.buffers.sampling import Sampler, rows_with_future
from statemetric.learn.batch import Batch
from statemetric.learn.features import check_horizon
from statemetric.learn.method import Method, Rows
from statemetric.learn.objective import Objective, Setup, Terms, Trailing, head

REWARD_WEIGHT = ENDING_WEIGHT = 0.1
BINS = 21  # evenly over the scaled rewards, from -1 to 1


def two_hot(rewards: Tensor) -> Tensor:
    """(n, BINS): weights on the two nearest bins, whose mean is the reward."""
    place = (rewards[:, None] + 1) * (BINS - 1) / 2
    return (1 - (place - torch.arange(BINS, device=rewards.device)).abs()).relu()


@dataclass(frozen=True, kw_only=True)
class MRQ(Method):
    """A network that predicts its own latents, rewards and endings several steps on."""

    name = "mrq"
    normalised = True
    latents: int = 32
    batch: int | None = 128
    weight_decay: float = 0.1
    horizon: int = 5

    def __post_init__(self) -> None:
        super().__post_init__()
        check_horizon(self.horizon)

    @property
    def needs(self) -> Collection[str]:
        return {"time", "actions", "rewards"}

    def idle(self) -> set[str]:
        return set()  # the latent model has the width too

    def sampler(self, buffer: Buffer) -> Sampler:
        """Consecutive rows, of which an episode's last one repeats."""
        firsts, ahead = rows_with_future(buffer, 1, "a pair"), np.arange(self.horizon + 1)[:, None]

        def sample(rng: np.random.Generator, size: int) -> Rows:
            rows = rng.choice(firsts, size)
            return rows + np.minimum(buffer.steps_left[rows], ahead)

        return sample

    def objective(self, setup: Setup) -> Objective:
        return _Objective(setup, self)


class _Objective(Objective):
    def __init__(self, setup: Setup, method: MRQ) -> None:
        super().__init__(setup)
        k, self.slow_encoder = method.latents, Trailing(self.encoder.network)
        self._outputs = [k, BINS, 1]
        self.model = head(setup, k + setup.action_size, method.width, sum(self._outputs))

    def forward(self, batch: Batch) -> Terms:
        latent, slow = self.latents(batch)[0], batch.spread(self.slow_encoder(batch.inputs))
        errors = []
        for t in range(len(slow) - 1):
            outputs = self.model(torch.cat([latent, batch.actions[t]], 1))
            latent, reward, ending = outputs.split(self._outputs, 1)
            each = [
                (latent - slow[t + 1]).square().mean(1),
                REWARD_WEIGHT * cross_entropy(reward, two_hot(batch.rewards[t]), reduction="none"),
                ENDING_WEIGHT * (ending[:, 0] - batch.ends[t].float()).square(),
            ]
            errors.append((torch.stack(each) * (batch.offsets[t + 1] > t)).mean(1))
        return dict(
            zip(("next_latent", "reward", "ending"), torch.stack(errors).sum(0), strict=True)
        )

    def update_targets(self) -> None:
        self.slow_encoder.follow(self.encoder.network)
