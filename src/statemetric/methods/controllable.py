"""Ours for noisy observations: features of what matters, and then a map that spaces them."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor
from torch.linalg import vector_norm
from torch.nn.functional import mse_loss

from statemetric.buffers.buffer import Buffer
from statemetric.buffers.sampling import Sampler, rows_with_future, usual_batch
from statemetric.buffers.steps import steps_of
from statemetric.encoders.networks import halves
from statemetric.errors import InputError, check_choice, check_count, check_number, notice
from statemetric.learn.batch import Batch
from statemetric.learn.features import (
    FEATURES,
    GAMMA,
    HORIZON,
    RATE,
    WEIGHT_DECAY,
    Heads,
    Weights,
    check_horizon,
    jittered,
    stretches,
    value_sides,
)
from statemetric.learn.method import Method
from statemetric.learn.objective import Objective, Setup, Terms, head, run
from statemetric.methods.dqn_bisim import albers_loss

STEP = 0.3  # the longest that one step should be in the chart
STIFFNESS = 15.0  # the weight of that limit, to which it grows from 1
POWER = 0.25  # of the metric, as in learned-bisim
CHART = (128, 128, 16)  # the layers that unfold the features
READOUT, FAR_GAMMA = 0.3, 0.9  # weight and discount of values read linearly from the latents
MOST_FEATURES = 4096


def unfolding_terms(now: Tensor, then: Tensor, progress: float) -> Terms:
    """Push random pairs apart while no step grows longer than `STEP`. Both are (n, k).

    Two states can then be no further apart than the fewest steps between them, and are pushed
    out to nearly that. It takes no window.
    """
    step, apart = (vector_norm(then - other, dim=1) / STEP for other in (now, then.roll(1, 0)))
    return {
        "stretch": STIFFNESS**progress * (step - 1).relu().square().mean(),
        "spread": -apart.log1p().mean(),
    }


@torch.no_grad()
def rooted(chart: Tensor) -> Tensor:
    """(n, n): about the root of the steps between points of a chart, with a mean of 1.

    The root keeps the order of distances but sets neighbours further apart, and agents learn sooner
    on that than on a flat map. Below half a step it fades, so as not to magnify noise.
    """
    steps = torch.cdist(chart, chart) / STEP
    distances = (2 * steps).tanh() * (1 + steps).sqrt()
    return distances / (distances.mean() + 1e-8)


@dataclass(frozen=True, kw_only=True)
class Controllable(Method):
    """A network that keeps what actions move or rewards depend on, spaced by steps apart."""

    name = "controllable"
    latents: int = 32
    rate: float = RATE
    weight_decay: float = WEIGHT_DECAY
    standardise: bool | str = "whiten"
    features: int = FEATURES  # between the two stages
    spacing: str = (
        "time"  # "metric"; or "none", the default for continuous actions: no second stage
    )
    keep: str = "controllable"  # or "predictable": also what moves regularly by itself
    horizon: int = HORIZON  # the most steps over which an action is inferred
    action_weight: float = Weights.action
    motion_weight: float = Weights.motion
    value_weight: float = Weights.value
    gamma: float = GAMMA
    decoder: bool = False  # also train one, which does not shape the latents

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("features", self.features)
        if (k := self.bottleneck or self.latents) > MOST_FEATURES:
            raise InputError(f"{self.name} takes up to {MOST_FEATURES:,} features, not {k:,}.")
        check_horizon(self.horizon)
        check_choice("decoder", self.decoder, (True, False))
        check_choice("spacing", self.spacing, ("time", "metric", "none"))
        check_choice("keep", self.keep, ("controllable", "predictable"))
        for name in ("action_weight", "motion_weight", "value_weight"):
            check_number(name, getattr(self, name))
        check_number("gamma", self.gamma, below=1)
        if not (self.bottleneck or self.action_weight or self.motion_weight or self.value_weight):
            raise InputError(f"{self.name} has nothing to learn by. Give some weight above 0.")

    @property
    def target(self) -> str | None:  # type: ignore[override]
        return {"time": "temporal", "metric": "bisimulation"}.get(self.spacing)

    @property
    def decodes(self) -> bool:
        return self.decoder

    @property
    def bottleneck(self) -> int:
        return 0 if self.spacing == "none" else self.features

    @property
    def needs(self) -> Collection[str]:
        wanted = {
            "time": True,
            "actions": self.action_weight or self.keep == "controllable",
            "rewards": self.value_weight,
            "metric": self.spacing == "metric",
        }
        return {need for need, used in wanted.items() if used}

    def idle(self) -> set[str]:
        return super().idle() | {"features"} if self.spacing == "none" else set()

    def resolved(self, buffer: Buffer) -> Self:
        fitted = replace(self, batch=self.batch or (256 if usual_batch(buffer) > 256 else 128))
        if buffer.actions is not None and buffer.episode_starts is not None:
            actions = steps_of(buffer, ["actions"]).actions
            if (actions == actions[0]).all():
                notice(f"The action never changes, so {self.name} cannot tell what it moves.")
            # Where steps have no usual length, the chart distorts more than it unfolds.
            if (actions % 1).any() and not {"spacing", "features"} & {*self._named}:
                fitted = replace(fitted, spacing="none")
        if buffer.rewards is None and self.value_weight:
            notice(f"The buffer has no rewards, so {self.name} may drop a goal that moves.")
            fitted = replace(fitted, value_weight=0.0)
        if buffer.actions is None and "actions" in self.needs:
            notice(
                f"The buffer has no actions, so {self.name} keeps whatever moves predictably, "
                "and may keep noise."
            )
            fitted = replace(fitted, action_weight=0.0, keep="predictable")
        return fitted

    def sampler(self, buffer: Buffer) -> Sampler:
        return stretches(buffer, rows_with_future(buffer, 1, "a pair"), self.horizon)

    def objective(self, setup: Setup) -> Objective:
        return _Objective(setup, self)


class _Objective(Objective):
    def __init__(self, setup: Setup, method: Controllable) -> None:
        super().__init__(setup)
        self.method, k = method, method.bottleneck or method.latents
        weights = Weights(method.action_weight, method.motion_weight, method.value_weight)
        self.heads = Heads(setup, k, weights, method.gamma, method.keep == "controllable")
        if method.spacing == "time":
            self.chart = head(setup, k, *CHART)
        if method.bottleneck and method.value_weight:
            self.values = head(setup, method.latents, setup.action_size if setup.discrete else 1)

    def forward(self, batch: Batch) -> Terms:
        if self.method.spacing == "none":
            latents = self.latents(batch)
            return self.heads(latents, batch) | self._decoding(latents[0], batch)
        first, second = halves(self.encoder.network)
        features = batch.spread(run(first, batch.inputs))
        blurred = jittered(features[:2], batch)
        terms, latents = self.heads(features, batch), second(blurred)
        if self.method.spacing == "metric":
            terms["bisimulation"] = albers_loss(latents[0], batch.distances**POWER)
        else:
            now, then = self.chart(blurred)
            terms |= unfolding_terms(now, then, batch.progress)
            terms["spacing"] = mse_loss(torch.cdist(latents[0], latents[0]), rooted(now))
        if self.method.value_weight:
            found, wanted = value_sides(self.values(latents), batch, FAR_GAMMA)
            terms["readout"] = READOUT * mse_loss(found, wanted) / (1 + wanted.var(correction=0))
        return terms | self._decoding(latents[0], batch)

    def _decoding(self, latents: Tensor, batch: Batch) -> Terms:
        """The decoder follows the latents, and has no say in them."""
        if self.encoder.decoder is None:
            return {}
        decoded = run(self.encoder.decoder, latents.detach())
        return {"decoding": mse_loss(decoded, batch.standardised[batch.index[0]])}
