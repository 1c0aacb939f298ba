"""The default with memory: a state that predicts future observations and rewards."""

from collections.abc import Collection
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d

from statemetric.encoders.inputs import VECTORS, Tensors, by_trunk
from statemetric.encoders.networks import MakeNetwork
from statemetric.learn.batch import Batch
from statemetric.learn.method import Method, unless_set
from statemetric.learn.objective import Objective, Setup, Terms, head


@dataclass(frozen=True, kw_only=True)
class Predictive(Method):
    """A network that predicts future observations and rewards."""

    name = "predictive"
    steps: int = unless_set(1000)
    batch: int | None = unless_set(768)
    rate: float = unless_set(5e-3)
    weight_decay: float = unless_set(0.1)
    latents: int = unless_set(64)
    network: str | MakeNetwork = "points"
    width: int = 64

    @property
    def needs(self) -> Collection[str]:
        return {"time", "actions", "rewards"}

    def objective(self, setup: Setup) -> Objective:
        return _Objective(setup, self)


def _targets(inputs: Tensors, points: bool) -> Tensor:
    each = by_trunk(inputs)
    tensors = [each[VECTORS]] if points else each.values()
    return torch.cat(
        [(adaptive_avg_pool2d(x, 8) if x.ndim > 2 else x).flatten(1) for x in tensors], 1
    )


class _Objective(Objective):
    def __init__(self, setup: Setup, method: Predictive) -> None:
        super().__init__(setup)
        self._points = bool(self.encoder.architecture.frames)
        blank = {name: torch.zeros(1, *shape) for name, shape in self.encoder.inputs.shapes.items()}
        size = _targets(blank, self._points).shape[1]
        self.model = head(setup, method.latents + setup.action_size, 128, size + 2)

    def forward(self, batch: Batch) -> Terms:
        now, then = batch.spread(_targets(batch.targets, self._points))
        outcome = torch.stack([batch.rewards[0], batch.ends[0].float()], 1)
        wanted = torch.cat([then - now, outcome], 1)
        wanted = (wanted - wanted.mean(0)) / (wanted.var(0, correction=0) + 0.01).sqrt()
        found = self.model(torch.cat([self.latents(batch)[0], batch.actions[0]], 1))
        errors = (found - wanted).square().mean(0)
        return {"observation": errors[:-2].mean(), "reward": errors[-2:].sum()}
