"""Everything known about the samples besides their latents, and the references that it offers."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from statemetric.buffers.buffer import Buffer, check_buffer
from statemetric.errors import InputError, notice
from statemetric.mdp.model import MDP
from statemetric.mdp.values import optimal_q
from statemetric.metrics.metric import Metric
from statemetric.scores import references
from statemetric.scores.bounded import BoundedMetric, whole_or_bounded
from statemetric.scores.factors import Factors, as_factors, factor_reference
from statemetric.scores.histories import Histories, beliefs, beliefs_if_any
from statemetric.scores.inputs import buffer_states, state_numbers
from statemetric.scores.learned import LearnedMetric
from statemetric.scores.matching import check_same_model, notice_impossible_steps
from statemetric.scores.references import Indices, Pairs, Reference, pair_distances
from statemetric.scores.splits import Groups, is_grouped, look_like_trajectory, unsorted


@dataclass(frozen=True)
class GroundTruth:
    states: Indices  # of each sample; its own number where they are not given
    states_given: bool
    factors: Factors
    buffer: Buffer | None
    metric: Metric | BoundedMetric | LearnedMetric | None
    gamma: float
    histories: Histories | None = None  # in a POMDP

    @property
    def mdp(self) -> MDP | None:
        return self.metric.mdp if isinstance(self.metric, Metric | BoundedMetric) else None

    @cached_property
    def q_star(self) -> NDArray[np.float64] | None:
        return None if self.mdp is None else optimal_q(self.mdp, self.gamma)

    @cached_property
    def episode_starts(self) -> NDArray[np.bool_] | None:
        """The buffer's. Without those, samples that look consecutive are one long episode."""
        if self.buffer is not None and self.buffer.episode_starts is not None:
            return self.buffer.episode_starts
        by_state = (self.states_given or self.mdp is not None) and is_grouped(self.states)
        consecutive = not by_state and look_like_trajectory(self.factors)
        return np.arange(len(self.states)) == 0 if consecutive else None

    @cached_property
    def groups(self) -> Groups:
        if self.episode_starts is None:
            return Groups.unordered(self.states)
        return Groups.in_time(self.episode_starts, unsorted(self.factors))

    def references(
        self, rows: Indices, horizon: int, window: int, most_in_time: int, rng: np.random.Generator
    ) -> dict[str, Reference]:
        """Each reference at hand, on the pairs of `rows`; `temporal` and `belief` pick theirs."""
        metric, buffer = self.metric, self.buffer
        pairs, found = references.pairs_among(rows, rng), {}
        ends = Pairs(self.states[pairs.first], self.states[pairs.second], pairs.sampled)
        if isinstance(metric, Metric):
            bound = metric.error_bound * (2 if metric.kind == "mico" else 1)
            found["bisimulation"] = Reference(pairs, metric.between(ends.first, ends.second), bound)
        elif isinstance(metric, BoundedMetric):
            found["bisimulation"] = metric.reference(self.states, rng)
        if self.mdp is not None and self.q_star is not None:
            rewards = optimal_q(self.mdp, self.gamma, horizon)
            for name, values in (("reward", rewards), ("q_star", self.q_star)):
                found[name] = Reference(pairs, pair_distances(values, ends, np.inf))
        if self.factors:
            found["factors"] = factor_reference(self.factors, pairs)
        if buffer is not None:
            if isinstance(metric, LearnedMetric):
                found["bisimulation"] = references.estimated(metric, buffer, pairs)
            if pixels := references.pixels(buffer, rows, rng):
                found["pixels"] = pixels
            if buffer.episode_starts is not None:
                found["temporal"] = references.temporal(buffer, window, most_in_time, rng)
        if self.histories and self.histories.metric.kind != "mico":
            found["belief"] = self.histories.reference(most_in_time, rng)
        return found


@dataclass(frozen=True)
class Sample:
    """What each `measure` is given."""

    latents: NDArray[Any]  # (samples, units)
    points: NDArray[Any]  # the same, or normalised if their distance is an angle
    truth: GroundTruth
    norm: int = 2
    seed: int = 0


def _check_metric(metric: Any, mdp: Any, buffer: Buffer | None, c_t: float | None) -> None:
    if mdp is not None and not isinstance(mdp, MDP):
        cure = "Pass it as buffer=" if isinstance(mdp, Buffer) else "Call load_mdp on it first"
        raise InputError(f"mdp is a {type(mdp).__name__}, not an MDP. {cure}.")
    if metric is None:
        return
    if not isinstance(metric, Metric | BoundedMetric | LearnedMetric):
        raise InputError(f"metric is a {type(metric).__name__}, not a Metric. See load_metric.")
    if isinstance(metric, LearnedMetric) and buffer is None:
        raise InputError(
            "A learned metric is between observations. Give the buffer that the latents encode."
        )
    if mdp is not None:
        if isinstance(metric, LearnedMetric):
            raise InputError("An MDP has an exact metric. Give it or the learned one, not both.")
        check_same_model(mdp, metric)
    if c_t is not None and c_t != metric.c_t:
        raise InputError(f"The metric has c_t={metric.c_t}, not {c_t}. Leave c_t out.")


def holds_histories(mdp: MDP | None, buffer: Buffer | None) -> bool:
    """Whether the samples are steps of episodes in a POMDP."""
    in_time = buffer is not None and buffer.episode_starts is not None
    return in_time and mdp is not None and mdp.emissions is not None


def ground_truth(
    n: int,
    mdp: MDP | None = None,
    metric: Metric | BoundedMetric | LearnedMetric | None = None,
    states: Any = None,
    factors: Any = None,
    buffer: Buffer | None = None,
    c_t: float | None = None,
    gamma: float | None = None,
    seed: int = 0,
) -> GroundTruth:
    """Check `score`'s arguments against each other and `n` samples, and solve an MDP's metric."""
    if buffer is not None:
        check_buffer(buffer)
        if len(buffer) != n:
            raise InputError(
                f"There are {n} rows of latents, which do not match the buffer's {len(buffer)}. "
                "Encode all of its observations, with each episode's final one."
            )
        factors = buffer if factors is None and buffer.factors is not None else factors
    factors = () if factors is None else as_factors(factors, n)
    _check_metric(metric, mdp, buffer, c_t)
    if isinstance(metric, Metric | BoundedMetric):
        # The MDP given may name its states, or start, otherwise.
        metric = replace(metric, mdp=mdp) if mdp else metric
        mdp = metric.mdp
    if states is None and buffer is not None and buffer.states is not None:
        states = buffer_states(buffer.states, mdp)
    hidden = states is None and holds_histories(mdp, buffer)  # only the beliefs are known
    numbers, filtered = state_numbers(states, n, None if hidden else mdp), None
    if mdp is not None and buffer is not None and holds_histories(mdp, buffer):
        filtered = beliefs(mdp, buffer) if hidden else beliefs_if_any(mdp, buffer, numbers)
    if mdp is not None and buffer is not None and states is not None:
        notice_impossible_steps(mdp, buffer, numbers)
    if mdp is not None and metric is None:
        metric = whole_or_bounded(
            mdp, 0.9 if c_t is None else c_t, None if hidden else numbers, seed
        )
    if gamma is None:
        gamma = 0.0 if metric is None else metric.c_t
    histories = None
    if filtered is not None and isinstance(metric, Metric):
        histories, metric = Histories(filtered, metric), None if hidden else metric
    elif filtered is not None:
        notice("The reference belief is left out: it needs the whole metric.")
    return GroundTruth(numbers, states is not None, factors, buffer, metric, gamma, histories)
