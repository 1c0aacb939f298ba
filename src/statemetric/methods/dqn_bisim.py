"""A DQN with the loss of Albers et al. 2021 on its hidden layer."""

from collections.abc import Collection
from dataclasses import dataclass

from torch import Tensor

from statemetric.errors import check_number
from statemetric.learn.batch import Batch
from statemetric.learn.losses import LARGEST_DISTANCE, bisimulation_loss
from statemetric.learn.objective import Terms
from statemetric.methods.dqn import DQN


def albers_loss(latents: Tensor, distances: Tensor) -> Tensor:
    """Eq. 4 among a batch's rows, divided by their number."""
    return bisimulation_loss(latents, distances, LARGEST_DISTANCE) / len(latents)


@dataclass(frozen=True, kw_only=True)
class DQNBisim(DQN):
    """The hidden layer of a DQN that is pulled towards the bisimulation metric.

    Attributes:
        power: The loss fits this power of the metric.
    """

    name = "dqn-bisim"
    target = "bisimulation"
    power: float = 1.0

    def _check(self) -> None:
        super()._check()
        check_number("power", self.power, zero=False)

    @property
    def needs(self) -> Collection[str]:
        return {*super().needs, "exact metric"}

    def loss(self, latents: Tensor, batch: Batch) -> Terms:
        weight = 1 - batch.progress / 2
        return {"bisimulation": weight * albers_loss(latents[0], batch.distances**self.power)}
