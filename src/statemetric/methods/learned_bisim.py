"""Albers et al.'s loss on minibatches, against a metric that is learned from the buffer."""

from collections.abc import Collection
from dataclasses import dataclass

from torch import Tensor

from statemetric.errors import check_number
from statemetric.learn.batch import Batch
from statemetric.learn.method import unless_set
from statemetric.learn.objective import Terms
from statemetric.methods.critic import ValueBased
from statemetric.methods.dqn_bisim import albers_loss


@dataclass(frozen=True, kw_only=True)
class LearnedBisim(ValueBased):
    """A network pulled towards a bisimulation metric that is learned from the buffer.

    Attributes:
        power: The loss fits this power of the metric.
    """

    name = "learned-bisim"
    target = "bisimulation"
    rate: float = unless_set(1e-3)
    # Far from a reward, distances shrink like c_t to the steps, and an agent cannot tell states
    # apart. A root of a metric is a metric with the same order and zeros, and it spreads them.
    power: float = 0.25

    def _check(self) -> None:
        super()._check()
        check_number("power", self.power, zero=False)

    @property
    def needs(self) -> Collection[str]:
        return {*super().needs, "metric"}

    def loss(self, latents: Tensor, batch: Batch) -> Terms:
        return {"bisimulation": albers_loss(latents[0], batch.distances**self.power)}
