"""Where observations do not repeat, behavioural distance is the distance between network outputs.

Castro's (2020) sampled update takes a maximum over actions. A network cannot take one against its
own previous estimate, as an error upwards would never recover, so it fits an upper expectile of the
updates instead. MICo's update is a mean, and needs two more outputs: the self-distance and the
expected reward.

With distractors, the update would bootstrap from distances between them. There it reads features
that are learned alongside it, of what actions move and rewards depend on.
"""

import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import mse_loss, pad

from statemetric.buffers import sampling
from statemetric.buffers.buffer import Buffer, Selected
from statemetric.buffers.observations import Rows
from statemetric.buffers.steps import steps_of
from statemetric.encoders.encoder import Encoder, from_description
from statemetric.encoders.networks import Architecture
from statemetric.files.atomic import PathLike
from statemetric.learn.batch import Batch
from statemetric.learn.checkpoints import Checkpoint
from statemetric.learn.features import (
    FEATURES,
    GAMMA,
    HORIZON,
    RATE,
    WEIGHT_DECAY,
    Heads,
    Weights,
    jittered,
)
from statemetric.learn.fitting import Report, finished, fitting_of
from statemetric.learn.method import Method
from statemetric.learn.objective import Objective, Setup, TargetNetwork, Terms, run
from statemetric.scores.references import Indices

COORDINATES, MOST_HELD_OUT = 32, 1000
EXPECTILE = 0.9  # nearer to 1 is nearer to the maximum, but amplifies the network's own errors
INITIAL_SCALE = 0.05  # the fixed point is approached from below, as in the table


@dataclass(frozen=True, eq=False)
class Network:
    encoder: Encoder

    def points(self, observations: Rows) -> NDArray[Any]:
        return self.encoder.encode(observations)[:, :COORDINATES]

    def distance(self, first: NDArray[Any], second: NDArray[Any]) -> NDArray[Any]:
        return np.linalg.norm(first - second, axis=-1)

    def arrays(self) -> dict[str, Any]:
        weights = {f"weights/{name}": array for name, array in self.encoder.weights().items()}
        return weights | {"encoder": json.dumps(self.encoder.description())}


def stored_network(arrays: Mapping[str, Any], source: PathLike) -> Network:
    weights = {k.removeprefix("weights/"): a for k, a in arrays.items() if k.startswith("weights/")}
    return Network(
        from_description(json.loads(str(arrays["encoder"])), source, None, weights).eval()
    )


@dataclass(frozen=True, kw_only=True)
class SampledUpdate(Method):
    batch: int | None = 128
    weight_decay: float = 0.0
    rate: float = 2e-3
    kind: str
    c_t: float
    held_out: Indices
    noisy: bool = False

    @property
    def needs(self) -> Collection[str]:
        return {"time", "actions", "rewards"}

    def options(self) -> dict[str, Any]:
        return {name: value for name, value in super().options().items() if name != "held_out"}

    def architecture(self) -> Architecture:
        return replace(super().architecture(), bottleneck=FEATURES * self.noisy)

    def resolved(self, buffer: Buffer) -> Self:
        latents = COORDINATES + 2 * (self.kind == "mico")
        made = replace(
            super().resolved(buffer), latents=latents, held_out=self.held_out[:MOST_HELD_OUT]
        )
        if not self.noisy:
            return made
        return replace(made, rate=RATE, weight_decay=WEIGHT_DECAY, standardise="whiten")

    def sampler(self, buffer: Buffer) -> sampling.Sampler:
        steps = steps_of(buffer)
        if self.noisy:
            firsts = np.setdiff1d(np.flatnonzero(steps.next_rows >= 0), self.held_out)
            return sampling.multi_step_triples(buffer, firsts, HORIZON)
        return sampling.transitions(steps, without=self.held_out)

    def objective(self, setup: Setup) -> Objective:
        return (_Filtered if self.noisy else _Objective)(setup, self)

    def sides(self, now: Tensor, then: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
        """For pairs of steps: the network's distance, and what the sampled update makes of it.

        The absorbing state is the origin. It joins the steps as one more, which takes every action.
        """
        then = then * ~batch.ends[0][:, None]
        now, then, reward = (pad(x, (0, 0, 0, 1)) for x in (now, then, batch.rewards[0][:, None]))
        found, future = (torch.cdist(z[:, :COORDINATES], z[:, :COORDINATES]) for z in (now, then))
        paired = ~torch.eye(len(now), dtype=torch.bool, device=now.device)
        if self.kind == "standard":
            actions, absorbing = batch.actions[0].argmax(1), batch.absorbing[0]
            paired[:-1, :-1] &= (actions[:, None] == actions) | absorbing | absorbing[:, None]
        else:
            found = found + (now[:, -2, None] + now[:, -2]) / 2
            future = future + (then[:, -2, None] + then[:, -2]) / 2
            reward = now[:, -1:].detach()
        largest = 2 / (1 - self.c_t)  # rewards lie within 1 of 0
        wanted = ((reward - reward.T).abs() + self.c_t * future).clamp(max=largest)
        return found[paired], wanted[paired]


class _Objective(Objective):
    def __init__(self, setup: Setup, method: SampledUpdate) -> None:
        super().__init__(setup)
        self.encoder.head.output_layer.weight.data.mul_(INITIAL_SCALE)
        self.method, self.target_encoder = method, TargetNetwork(self.encoder.network)

    def forward(self, batch: Batch) -> Terms:
        now, then = self.latents(batch)[0], batch.spread(self.target_encoder(batch.inputs))[1]
        return self.terms(now, then, batch)

    def terms(self, now: Tensor, then: Tensor, batch: Batch) -> Terms:
        found, wanted = self.method.sides(now, then, batch)
        errors = (wanted - found).square()
        if self.method.kind == "mico":
            return {"distance": errors.mean(), "reward": mse_loss(now[:, -1], batch.rewards[0])}
        return {"distance": (torch.where(wanted > found, EXPECTILE, 1 - EXPECTILE) * errors).mean()}

    def update_targets(self) -> None:
        self.target_encoder.follow(self.encoder.network)


class _Filtered(_Objective):
    def __init__(self, setup: Setup, method: SampledUpdate) -> None:
        super().__init__(setup, method)
        self.heads = Heads(setup, FEATURES, Weights(), GAMMA, contrast=True)

    def forward(self, batch: Batch) -> Terms:
        features = batch.spread(run(self.encoder.network.features, batch.inputs))
        now = self.encoder.head.to_latents(jittered(features[:2], batch)[0])
        then = self.target_encoder.get_submodule("network.head.to_latents")(features[1].detach())
        return self.heads(features, batch) | self.terms(now, then, batch)


def fit_network(
    buffer: Buffer,
    method: SampledUpdate,
    seed: int,
    device: torch.device,
    checkpoint: Checkpoint,
    report: Report,
    phase: str = "metric",
) -> tuple[Network, tuple[NDArray[np.float64], NDArray[np.float64]]]:
    """The network, in units of the largest reward, and both sides of held-out updates."""
    method = method.resolved(buffer)
    fitting = fitting_of(buffer, method, seed, device, flat=checkpoint.flat)
    fitting.advance(checkpoint=checkpoint, phase=phase, report=report)
    checkpoint.save(phase, fitting.trainer.state_dict())
    encoder = finished(fitting.encoder, method, seed, fitting.trainer.curve)
    now, then = (
        torch.from_numpy(encoder.encode(Selected(buffer.observations, rows))).to(device)
        for rows in (method.held_out, method.held_out + 1)
    )
    found, wanted = method.sides(now, then, fitting.batches.of(method.held_out[None]))
    return Network(encoder.cpu()), (found.cpu().double().numpy(), wanted.cpu().double().numpy())
