"""What the methods that learn from reward share: their settings, and Q-learning on the latents."""

from collections.abc import Collection
from dataclasses import dataclass

import torch
from torch import Tensor

from statemetric.buffers import sampling
from statemetric.buffers.buffer import Buffer
from statemetric.buffers.steps import steps_of
from statemetric.errors import InputError, check_number
from statemetric.learn.batch import Batch
from statemetric.learn.method import Method, unless_set
from statemetric.learn.objective import Objective, Setup, TargetNetwork, Terms, head

HEAD_WIDTH = 64


@dataclass(frozen=True, kw_only=True)
class ValueBased(Method):
    """A method that also runs Q-learning on its latents, where actions are discrete.

    Attributes:
        gamma: The discount of values and of learned distances (0.9).
        value_weight: The weight of the Q-learning loss (1); 0 turns it off.
    """

    heads_use_width = False
    latents: int = unless_set(32)
    batch: int | None = unless_set(128)
    weight_decay: float = unless_set(0.1)
    gamma: float = unless_set(0.9)
    value_weight: float = unless_set(1.0)

    def _check(self) -> None:
        super()._check()
        check_number("gamma", self.gamma, below=1)
        check_number("value_weight", self.value_weight)

    @property
    def needs(self) -> Collection[str]:
        return {"time", "actions", "rewards"}

    def sampler(self, buffer: Buffer) -> sampling.Sampler:
        return sampling.transitions(steps_of(buffer))

    def loss(self, latents: Tensor, batch: Batch) -> Terms:
        """Terms to add to Q-learning's."""
        return {}

    def objective(self, setup: Setup) -> Objective:
        return Critic(setup, self)


@dataclass(frozen=True, kw_only=True)
class RewardDistances(ValueBased):
    """A method whose distances grow from differences in reward alone."""

    target = "bisimulation"

    def check_training_data(self, buffer: Buffer) -> None:
        if not steps_of(buffer).n_informative_rewards:
            raise InputError(
                f"{self.name} tells states apart by their rewards, and no reward in the buffer "
                "differs from the others. Collect more steps, or use the default method."
            )


class Critic(Objective):
    """Q-learning against target networks. There is none for continuous actions."""

    def __init__(
        self, setup: Setup, method: ValueBased, hidden: tuple[int, ...] = (HEAD_WIDTH,)
    ) -> None:
        super().__init__(setup)
        self.method, self._weight = method, method.value_weight * setup.discrete
        self.target_encoder = TargetNetwork(self.encoder.network)
        outputs = setup.action_size if setup.discrete else 1
        self.values = head(setup, self.encoder.n_latents, *hidden, outputs)
        self.target_values = TargetNetwork(self.values)

    def forward(self, batch: Batch) -> Terms:
        latents, own = self.latents(batch), {}
        if self._weight:
            own = self.temporal_difference(latents, self.target_latents(batch), batch)
        return own | self.method.loss(latents, batch)

    def target_latents(self, batch: Batch) -> Tensor:
        return batch.spread(self.target_encoder(batch.inputs))

    def temporal_difference(self, latents: Tensor, target_latents: Tensor, batch: Batch) -> Terms:
        if not self._weight:
            return {}
        next_value = self.target_values(target_latents[1]).amax(1) * ~batch.ends[0]
        chosen = (self.values(latents[0]) * batch.actions[0]).sum(1)
        error = chosen - batch.rewards[0] - self.method.gamma * next_value
        return {"temporal_difference": self._weight * error.square().mean()}

    def update_targets(self) -> None:
        self.target_encoder.follow(self.encoder.network)
        self.target_values.follow(self.values)


class LatentModel(Critic):
    """From a latent and an action: the next latent's mean and spread, and the reward."""

    def __init__(self, setup: Setup, method: ValueBased) -> None:
        super().__init__(setup, method)
        k = self.encoder.n_latents
        self.dynamics = head(setup, k + setup.action_size, method.width, 2 * k + 1)

    def predict(self, latents: Tensor, actions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        outputs = self.dynamics(torch.cat([latents, actions], 1))
        mean, spread = outputs[:, :-1].chunk(2, 1)
        return mean, spread, outputs[:, -1]
