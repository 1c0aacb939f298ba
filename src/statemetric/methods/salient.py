"""Our default: keep everything that moves, and weight it by what actions and returns depend on.

Without rewards nothing tells a ball from a distractor. So beside the latents that `controllable`
learns stand linear ones that hold the rest of the state. They are shrunk, not dropped: a probe
reads them as well as ever, while distances follow the learned ones.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from statemetric.buffers.blocks import held_out, training_part
from statemetric.buffers.buffer import Buffer
from statemetric.buffers.observations import Part, chunks, describe, take
from statemetric.buffers.sampling import Sampler, multi_step_triples, rows_with_future
from statemetric.buffers.steps import steps_of
from statemetric.encoders.encoder import Encoder
from statemetric.encoders.inputs import OBSERVATION, VECTORS
from statemetric.encoders.networks import Architecture, MakeNetwork
from statemetric.encoders.points import FRAME_FEATURES, MOST_FINE, PointInputs
from statemetric.errors import InputError, check_choice, check_count, check_number, notice
from statemetric.learn.method import (
    Method,
    Trained,
    changed,
    setting_names,
    unless_set,
    with_defaults,
)
from statemetric.learn.slow import is_demonstration, mixed
from statemetric.learn.subspaces import covariance, leading, state_directions
from statemetric.methods.controllable import Controllable
from statemetric.methods.pca import PCA
from statemetric.methods.predictive import Predictive

LATENTS = 80
LINEAR_SHARE, MOST_LEARNED = 3 / 5, 32  # of the latents, where the observations offer enough
SLOW_STEPS = 100  # for the one learned latent that `slow` leaves
WHOLE_SHARE = 9 / 10  # of the latents: vectors that fit in it lose no direction, however faint
MOST_NUMBERS = 1 << 25  # of the vectors in which linear directions are sought
LEAST_KEPT_GAIN = 0.1  # on held-out episodes, as a share of that in training
SAMPLED_ROWS = 1000


@dataclass(frozen=True, kw_only=True)
class Salient(Controllable):
    """Features of everything that moves, weighted towards what actions and rewards depend on.

    Attributes:
        latents: Learned and linear together (80; up to 104, to keep a short vector whole).
        linear: How many of the latents are linear features. By default three fifths or all but
            32, or one for each number of a short vector; none with a network other than "points".
        shrink: The spread of the linear latents, as a share of that of the learned ones (0.2; 1
            where they are a random code for a Discrete observation).
        slow: Make all latents but one linear, of the vectors and the cameras' slowest features,
            and shrink the learned one instead. By default, in demonstrations with joint readings
            beside a camera, where an inverse model would only learn the joints again.
    """

    name = "salient"
    steps: int = unless_set(1000)
    latents: int = unless_set(LATENTS)
    network: str | MakeNetwork = "points"
    decoder: bool = field(default=False, init=False)
    linear: int | None = None
    shrink: float = unless_set(0.2)
    slow: bool | None = None

    def _check(self) -> None:
        super()._check()
        check_number("shrink", self.shrink, zero=False)
        check_count("linear", self.linear or 0, 0)
        check_choice("slow", self.slow, (None, True, False))
        if self.network != "points":
            given = [name for name in ("linear", "slow") if getattr(self, name)]
            self._refuse("with this network", "shrink", *given)
        if (self.linear or 0) >= self.latents:
            raise InputError(f"linear must be less than latents, {self.latents}. Or use pca.")

    def resolved(self, buffer: Buffer) -> Self:
        parts = describe(buffer.observations, buffer.categories, self.layout)
        has_camera = self.network == "points" and any(part.layout for part in parts)
        slow = has_camera and is_demonstration(buffer) if self.slow is None else self.slow
        if slow and not has_camera:
            raise InputError("slow orders a camera's features, and there is none. Leave it out.")
        fitted = with_defaults(self, {"slow": slow} | ({"steps": SLOW_STEPS} if slow else {}))
        if slow and buffer.rewards is None:  # slow features find goals without them
            fitted = with_defaults(fitted, {"value_weight": 0.0})
        of_image = FRAME_FEATURES + MOST_FINE
        sizes = (of_image if p.layout else p.categories or np.prod(p.shape) for p in parts)
        offered = int(sum(sizes)) * (self.network == "points")
        if self.linear is None and offered <= WHOLE_SHARE * LATENTS:
            # Agents learn later where a whole vector leaves few learned latents.
            fitted = with_defaults(fitted, {"latents": max(LATENTS, offered + MOST_LEARNED)})
        fitted = super(Salient, fitted).resolved(buffer)
        if (self.linear or 0) > offered:
            raise InputError(f"linear is {self.linear}, but the observations offer {offered}.")
        # Learned latents cannot be faded like the slow ones, so a policy memorises by them.
        learned = 1 if slow else MOST_LEARNED
        wanted = max(int(LINEAR_SHARE * fitted.latents), fitted.latents - learned)
        whole = offered <= WHOLE_SHARE * fitted.latents
        fitted = with_defaults(fitted, {"linear": offered if whole else min(wanted, offered)})
        is_code = self.shrink is None and fitted.linear and _is_one_category(parts, fitted.linear)
        return replace(fitted, shrink=1.0) if is_code else fitted

    def architecture(self) -> Architecture:
        linear = self.linear or 0
        fine = min(max(linear - FRAME_FEATURES, 0), MOST_FINE)
        return replace(super().architecture(), latents=self.latents - linear, fine=fine)

    def sampler(self, buffer: Buffer) -> Sampler:
        firsts = rows_with_future(buffer, 1, "a pair")
        kept = firsts[~held_out(buffer)[firsts]]
        return multi_step_triples(buffer, kept if kept.size else firsts, self.horizon)

    def with_memory(self) -> Method:
        """With memory an inverse model has nothing to learn, so the loss is another."""
        if type(self) is not Salient or changed(self).keys() - setting_names(Predictive):
            return self
        return Predictive(**changed(self))

    def after_updates(self, trained: Trained, generator: torch.Generator) -> None:
        if self.linear:
            with torch.no_grad():
                _add_linear_latents(trained, self, generator)


@dataclass(frozen=True, kw_only=True)
class SalientLinear(PCA):
    """The default's linear latents alone. They take no gradient step, so a refit is quick."""

    name = "salient-linear"
    reads_points = True
    latents: int = unless_set(LATENTS - MOST_LEARNED)

    @torch.no_grad()
    def fit_directly(self, encoder: Encoder, buffer: Buffer, generator: torch.Generator) -> None:
        [trunk] = encoder.trunks.values()
        weight = _linear_features(encoder, buffer, self.latents, generator, slow=False)
        trunk.get_parameter("linear.weight").copy_(weight.T)


def _is_one_category(parts: Sequence[Part], count: int) -> bool:
    """One of more than `count` symbols. Those share no structure, so an agent has to tell each from
    all others, and random codes keep them further apart than leading directions do.
    """
    return len(parts) == 1 and np.prod(parts[0].shape) == 1 and parts[0].categories > count


def _gain(trained: Trained, method: Salient, among: NDArray[np.bool_]) -> float:
    """How much better the heads predict those rows' own actions and rewards than other rows'."""
    firsts = np.flatnonzero(among & (trained.buffer.steps_left > 0))
    sample = multi_step_triples(trained.buffer, firsts, method.horizon)
    batch = trained.batch_of(sample(np.random.default_rng(0), SAMPLED_ROWS))
    shuffled = replace(batch, actions=batch.actions.roll(1, 1), rewards=batch.rewards.roll(1, 1))
    own, other = (trained.objective(one) for one in (batch, shuffled))
    return sum((other[name] - own[name]).item() for name in ("action", "value") if name in own)


def _failure(trained: Trained, method: Salient) -> str | None:
    """Why the learned latents do not carry over to held-out episodes, if they do not."""
    buffer, held = trained.buffer, held_out(trained.buffer)
    judged = method.action_weight or (
        method.value_weight and steps_of(buffer, ["rewards"]).n_informative_rewards
    )
    if not judged or not (held & (buffer.steps_left > 0)).any():
        return None
    trained_on, unseen = _gain(trained, method, ~held), _gain(trained, method, held)
    trained.objective.encoder.info["gain"] = {"training": trained_on, "held_out": unseen}
    by_chance = min(held.sum(), SAMPLED_ROWS) ** -0.5
    if unseen > max(by_chance, LEAST_KEPT_GAIN * trained_on):
        return None
    if LEAST_KEPT_GAIN * trained_on > by_chance:
        return "has memorised its episodes. Collect more of them"
    return "predicts neither actions nor rewards on held-out episodes. Try more data or updates"


def _add_linear_latents(trained: Trained, method: Salient, generator: torch.Generator) -> None:
    """Learned latents that found nothing, or memorised their episodes, are shrunk instead."""
    encoder, share = trained.objective.encoder, method.shrink
    if method.slow:
        share = max(share, 1 / share)
    elif why := _failure(trained, method):
        notice(
            f"The encoder's learned part {why}. "
            "As it is, its distances follow its linear part, which takes no gradient steps."
        )
        share = max(share, 1 / share)
    weight = _linear_features(encoder, trained.buffer, method.linear or 0, generator, method.slow)
    rows = np.unique(np.linspace(0, len(trained.buffer) - 1, SAMPLED_ROWS).astype(np.int64))
    inputs = trained.batch_of(rows[None]).inputs
    learned, linear = (
        latents.var(0, correction=0).sum().sqrt() + 1e-6
        for latents in (encoder.network(inputs), encoder.network.vectors(inputs) @ weight)
    )
    encoder.add_linear_latents(weight * share * learned / linear)


def _linear_features(
    encoder: Encoder, buffer: Buffer, count: int, generator: torch.Generator, slow: bool | None
) -> Tensor:
    """(vector input, count): the observation's vectors and its cameras take turns at the latents.

    So a few joint readings all get one, however much the cameras have to offer.
    """
    inputs = encoder.inputs
    if _is_one_category(inputs.parts, count):
        return torch.randn(inputs.size, count, generator=generator).to(encoder.device)
    cameras = inputs.cameras.values() if isinstance(inputs, PointInputs) else ()
    size = inputs.n_vectors if isinstance(inputs, PointInputs) else inputs.size
    ranks = torch.cat([torch.arange(width) for width in (size, *(c.width for c in cameras))])
    chosen = ranks.argsort(stable=True)[:count].sort()[0]
    weight = torch.zeros(len(ranks), count, device=encoder.device)
    weight[chosen, torch.arange(len(chosen))] = 1
    if (own := int((chosen < size).sum())) < size or not cameras:
        some = training_part(buffer, max(1, MOST_NUMBERS // size))
        read, rows = inputs[VECTORS if cameras else OBSERVATION], some.observations
        vectors = torch.cat([read(inputs.checked(take(rows, part))) for part in chunks(rows)])
        weight[:size, :own] = (
            state_directions(vectors, some, own, generator)[1]
            if own < size
            else leading(covariance(vectors - vectors.mean(0)), size)  # gives a faint one a latent
        )
    return mixed(weight, ranks[chosen] * (chosen >= size), generator) if slow else weight
