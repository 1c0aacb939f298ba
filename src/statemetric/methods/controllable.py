"""Ours for distractors: features that actions or rewards depend on, then a temporal embedding."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor
from torch.linalg import vector_norm
from torch.nn.functional import mse_loss

from statemetric.buffers.buffer import Buffer
from statemetric.buffers.sampling import Sampler, multi_step_triples, rows_with_future, usual_batch
from statemetric.buffers.steps import steps_of
from statemetric.encoders.inputs import map_tensors
from statemetric.encoders.networks import Architecture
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
    td_pair,
)
from statemetric.learn.method import Method, completed, unless_set, with_defaults
from statemetric.learn.objective import Objective, Setup, Terms, head, reconstruction_errors, run
from statemetric.methods.dqn_bisim import albers_loss

STEP = 0.3  # the longest that one step should be in the temporal embedding
STIFFNESS = 15.0  # the weight of that limit, to which it grows from 1
POWER = 0.25  # of the metric, as in learned-bisim
EMBEDDING = (128, 128, 16)  # the layers of the temporal embedding
READOUT, FAR_GAMMA = 0.3, 0.9  # weight and discount of values read linearly from the latents
MOST_FEATURES = 4096


def shortest_path_terms(now: Tensor, then: Tensor, progress: float) -> Terms:
    """Maximise the distance between random states, while consecutive ones stay within `STEP`.

    Distances then approximate shortest paths. Both arguments are (n, k).
    """
    step, apart = (vector_norm(then - other, dim=1) / STEP for other in (now, then.roll(1, 0)))
    return {
        "stretch": STIFFNESS**progress * (step - 1).relu().square().mean(),
        "spread": -apart.log1p().mean(),
    }


@torch.no_grad()
def root_distances(points: Tensor) -> Tensor:
    """(n, n): about the root of the steps between embedded points, with a mean of 1.

    The root keeps the order of distances but sets neighbours further apart, and agents learn sooner
    on that than on the steps themselves. Below half a step it fades, so as not to magnify errors.
    """
    steps = torch.cdist(points, points) / STEP
    distances = (2 * steps).tanh() * (1 + steps).sqrt()
    return distances / (distances.mean() + 1e-8)


@dataclass(frozen=True, kw_only=True)
class Controllable(Method):
    """A network that keeps what actions move or rewards depend on, spaced by steps apart.

    Attributes:
        features: The size of the bottleneck between the two stages (16).
        spacing: What latent distances follow: "time", "metric", or "none" for no second stage
            ("time"; "none" for continuous actions, unless `features` is set).
        keep: "controllable", or "predictable" to keep also what moves regularly by itself.
        horizon: The most steps over which an action is inferred (4).
        action_weight: The weight of the inverse model's loss.
        motion_weight: The weight of the forward model's loss.
        value_weight: The weight of the Q-learning loss (3).
        gamma: Its discount (0.8).
        decoder: Whether to train a decoder too. It does not shape the latents.
    """

    name = "controllable"
    memory_obstacle = "it would simply remember the action that it is to infer"
    latents: int = unless_set(32)
    rate: float = unless_set(RATE)
    weight_decay: float = unless_set(WEIGHT_DECAY)
    standardise: bool | str = unless_set("whiten")
    features: int = unless_set(FEATURES)
    spacing: str = unless_set("time")
    keep: str = "controllable"
    horizon: int = unless_set(HORIZON)
    action_weight: float = Weights.action
    motion_weight: float = Weights.motion
    value_weight: float = unless_set(Weights.value)
    gamma: float = unless_set(GAMMA)
    decoder: bool = False

    def _check(self) -> None:
        super()._check()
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
        if self.spacing == "none":
            self._refuse('with spacing="none"', "features")
            if not self.decoder and self.network not in ("small", "conv", "points", "mlp"):
                self._refuse("with this network", "width")
        if not (self.bottleneck or self.action_weight or self.motion_weight or self.value_weight):
            raise InputError(f"{self.name} has nothing to learn by. Give some weight above 0.")

    @property
    def target(self) -> str | None:  # type: ignore[override]
        return {"time": "temporal", "metric": "bisimulation"}.get(self.spacing or "time")

    def architecture(self) -> Architecture:
        return replace(super().architecture(), bottleneck=self.bottleneck, decodes=self.decoder)

    @property
    def bottleneck(self) -> int:
        return 0 if self.spacing == "none" else self.features

    @property
    def needs(self) -> Collection[str]:
        wanted = {
            "time": True,
            "actions": self.action_weight or self.keep == "controllable",
            "rewards": self.value_weight != 0,
            "metric": self.spacing == "metric",
        }
        return {need for need, used in wanted.items() if used}

    def resolved(self, buffer: Buffer) -> Self:
        fitted = with_defaults(self, {"batch": 256 if usual_batch(buffer) > 256 else 128})
        if buffer.actions is not None and buffer.episode_starts is not None:
            actions = steps_of(buffer, ["actions"]).actions
            if (actions == actions[0]).all():
                notice(f"The action never changes, so {self.name} cannot tell what it moves.")
            # Where steps have no usual length, the second stage distorts more than it helps.
            if (actions % 1).any() and self.features is None:
                fitted = with_defaults(fitted, {"spacing": "none"})
        if buffer.rewards is None and self.value_weight != 0:
            notice(f"The buffer has no rewards, so {self.name} cannot tell what they depend on.")
            fitted = replace(fitted, value_weight=0.0)
        if buffer.actions is None and "actions" in self.needs:
            notice(f"The buffer has no actions, so {self.name} weights whatever moves predictably.")
            fitted = replace(fitted, action_weight=0.0, keep="predictable")
        return completed(fitted)

    def sampler(self, buffer: Buffer) -> Sampler:
        return multi_step_triples(buffer, rows_with_future(buffer, 1, "a pair"), self.horizon)

    def objective(self, setup: Setup) -> Objective:
        return _Objective(setup, self)


class _Objective(Objective):
    def __init__(self, setup: Setup, method: Controllable) -> None:
        super().__init__(setup)
        self.method, k = method, method.bottleneck or self.encoder.n_latents
        weights = Weights(method.action_weight, method.motion_weight, method.value_weight)
        self.heads = Heads(setup, k, weights, method.gamma, method.keep == "controllable")
        if method.spacing == "time":
            self.embedding = head(setup, k, *EMBEDDING)
        if method.bottleneck and method.value_weight:
            outputs = setup.action_size if setup.discrete else 1
            self.values = head(setup, self.encoder.n_latents, outputs)

    def forward(self, batch: Batch) -> Terms:
        if self.method.spacing == "none":
            latents = self.latents(batch)
            return self.heads(latents, batch) | self._decoding(latents[0], batch)
        features = batch.spread(run(self.encoder.network.features, batch.inputs))
        blurred = jittered(features[:2], batch)
        terms, latents = self.heads(features, batch), self.encoder.head.to_latents(blurred)
        if self.method.spacing == "metric":
            terms["bisimulation"] = albers_loss(latents[0], batch.distances**POWER)
        else:
            now, then = self.embedding(blurred)
            terms |= shortest_path_terms(now, then, batch.progress)
            terms["spacing"] = mse_loss(torch.cdist(latents[0], latents[0]), root_distances(now))
        if self.method.value_weight:
            found, wanted = td_pair(self.values(latents), batch, FAR_GAMMA)
            terms["readout"] = READOUT * mse_loss(found, wanted) / (1 + wanted.var(correction=0))
        return terms | self._decoding(latents[0], batch)

    def _decoding(self, latents: Tensor, batch: Batch) -> Terms:
        """No gradient passes from the decoder into the latents."""
        if self.encoder.decoder is None:
            return {}
        decoded = run(self.encoder.decoder, latents.detach())
        targets = map_tensors(lambda x: x[batch.index[0]], batch.targets)
        return {"decoding": reconstruction_errors(decoded, targets).mean()}
