"""The default with memory: a state from which the future is a linear function.

A belief is what makes predictions linear, so every head here is linear in the latents. One
predicts the next observation, the reward and the termination, given the action. Another predicts
their discounted sums by TD (successor features, Barreto et al. 2017), which looks many steps
ahead at the cost of one.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Self, cast

import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, binary_cross_entropy_with_logits, pad

from statemetric.buffers.buffer import Buffer
from statemetric.encoders.inputs import (
    OBSERVATION,
    VECTORS,
    Inputs,
    Preprocessor,
    Tensors,
    by_trunk,
)
from statemetric.encoders.networks import MakeNetwork
from statemetric.encoders.points import PointInputs
from statemetric.errors import check_choice, check_number, notice
from statemetric.learn.batch import Batch
from statemetric.learn.method import Method, unless_set
from statemetric.learn.objective import Objective, Setup, Terms, head

THUMBNAIL = 8  # the side at which images are predicted
# Added to the variance of each target, so that a constant stays 0 and a rare event stays small.
OBSERVATION_FLOOR, REWARD_FLOOR = 0.01, 0.1
ENDING_LOGIT = -3  # at the start of training: few steps end an episode
VALUE_WEIGHT = 0.3  # of the discounted rewards and terminations, beside 1 for observations


@dataclass(frozen=True, kw_only=True)
class Predictive(Method):
    """A network that predicts future observations and rewards.

    Attributes:
        gamma: The discount of the successor features (0.9).
        reward_weight: The weight of predicting rewards, beside 1 for whole observations.
        actions: Whether it reads the actions, if the buffer has any.
    """

    name = "predictive"
    steps: int = unless_set(700)
    batch: int | None = unless_set(768)
    rate: float = unless_set(0.01)
    weight_decay: float = unless_set(0.5)
    latents: int = unless_set(64)
    network: str | MakeNetwork = "points"
    width: int = 64
    gamma: float = unless_set(0.9)
    reward_weight: float = 1.0
    actions: bool = True

    def _check(self) -> None:
        super()._check()
        check_number("gamma", self.gamma, below=1)
        check_number("reward_weight", self.reward_weight)
        check_choice("actions", self.actions, (True, False))

    @property
    def needs(self) -> Collection[str]:
        return {"time", *["actions"] * self.actions, *["rewards"] * (self.reward_weight > 0)}

    @property
    def reads_actions(self) -> bool:
        return self.memory and self.actions

    def resolved(self, buffer: Buffer) -> Self:
        fitted = super().resolved(buffer)
        if buffer.episode_starts is not None and buffer.rewards is None and self.reward_weight:
            notice(f"The buffer has no rewards, so {self.name} keeps what predicts observations.")
            fitted = replace(fitted, reward_weight=0.0)
        return replace(fitted, actions=self.actions and buffer.actions is not None)

    def objective(self, setup: Setup) -> Objective:
        return _Objective(setup, self)


def _predicted(inputs: Inputs, tensors: Tensors) -> Tensor:
    """(n, size): the vectors, and then the images: by their salient points, or as thumbnails."""
    each = by_trunk(tensors)
    vectors = [x for x in each.values() if x.ndim == 2]
    images = [] if isinstance(inputs, PointInputs) else [x for x in each.values() if x.ndim > 2]
    return torch.cat(vectors + [adaptive_avg_pool2d(x, THUMBNAIL).flatten(1) for x in images], 1)


def _entries(inputs: Inputs, size: int) -> tuple[Tensor, Tensor]:
    """Per column of `_predicted`: the number of its entry, and whether that is one-hot."""
    widths: list[int] = []  # of each entry's one-hot code; 0 for a quantity
    for name in {OBSERVATION, VECTORS} & {*inputs}:  # at most one of them
        vectors = cast(Preprocessor, inputs[name])
        for part, width in zip(vectors.parts, vectors.sizes, strict=True):
            widths += [b - a for a, b in part.entries] if part.categories else [0] * width
    counts = torch.tensor([*widths, *[0] * size])
    entries = torch.repeat_interleave(counts.clamp(min=1))[:size]
    return entries, counts[entries] > 0


def _standardised(values: Tensor, floor: float = OBSERVATION_FLOOR) -> Tensor:
    centred = values - values.mean(0)
    return centred / (centred.square().mean(0) + floor).sqrt()


class _Objective(Objective):
    entries: Tensor
    one_hot: Tensor

    def __init__(self, setup: Setup, method: Predictive) -> None:
        super().__init__(setup)
        inputs, k, self.method = self.encoder.inputs, method.latents, method
        blank = {name: torch.zeros(1, *shape) for name, shape in inputs.shapes.items()}
        size, self._discrete = _predicted(inputs, blank).shape[1], setup.discrete
        entries, one_hot = _entries(inputs, size)
        self.register_buffer("entries", entries, persistent=False)
        self.register_buffer("one_hot", one_hot, persistent=False)
        self._has_categories = bool(one_hot.any())
        # One linear model for each discrete action; or one for each dimension, and a constant one.
        self.outcomes = head(setup, k, (setup.action_size + (not setup.discrete)) * (size + 2))
        self.successors = head(setup, k, size + 2)

    def forward(self, batch: Batch) -> Terms:
        latents, gamma, weight = self.latents(batch), self.method.gamma, self.method.reward_weight
        now, then = batch.spread(_predicted(self.encoder.inputs, batch.targets))
        actions, events = now.new_ones(len(now), 1), now.new_zeros(len(now), 2)
        if batch.actions.numel():
            actions, events = batch.actions[0], torch.stack([batch.rewards[0], batch.ends[0]], 1)
            actions = actions if self._discrete else pad(_standardised(actions), (0, 1), value=1)
        found = (self.outcomes(latents[0]).view(*actions.shape, -1) * actions[..., None]).sum(1)
        cumulants = torch.cat([_standardised(then), _standardised(events, REWARD_FLOOR)], 1)
        first, second = self.successors(latents)
        # The root gives the discounted sum of independent cumulants their own variance.
        wanted = (1 - gamma**2) ** 0.5 * cumulants + gamma * (1 - events[:, 1:]) * second.detach()
        td = (first - wanted).square().mean(0)
        return {
            "observation": self._observation_loss(found[:, :-2], now, then),
            "reward": weight * (found[:, -2] - cumulants[:, -2]).square().mean(),
            "ending": binary_cross_entropy_with_logits(found[:, -1] + ENDING_LOGIT, events[:, 1]),
            "successors": td[:-2].mean() + VALUE_WEIGHT * (weight * td[-2] + td[-1]),
        }

    def _observation_loss(self, found: Tensor, now: Tensor, then: Tensor) -> Tensor:
        """The mean over entries: a category's cross-entropy, or the error in a quantity's change.

        In the quantity itself, what only the past can tell would hardly count.
        """
        errors = (found - _standardised(then - now)).square()
        if self._has_categories:
            logits = found.clamp(-30, 30)
            totals = torch.zeros_like(logits).index_add(1, self.entries, logits.exp())
            surprise = (totals.index_select(1, self.entries).log() - logits) * (then > 0)
            errors = torch.where(self.one_hot, surprise, errors)
        return errors.mean(0).sum() / (self.entries[-1] + 1)
