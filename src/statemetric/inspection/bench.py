"""The observations that all subjects share, with whatever can be worked out for them once."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from statemetric.buffers.buffer import Buffer
from statemetric.errors import InputError
from statemetric.mdp.values import optimal_q
from statemetric.metrics.metric import Metric
from statemetric.scores import references
from statemetric.scores.agreement import agreement
from statemetric.scores.factors import as_factors, factor_reference
from statemetric.scores.inputs import buffer_states, state_numbers
from statemetric.scores.learned import LearnedMetric
from statemetric.scores.references import Indices, Pairs, Reference, pair_distances
from statemetric.scores.sample import Sample, changing
from statemetric.scores.scoring import MEASURERS, REFERENCES, metric_reference

PAIRED_ROWS, MOST_PAIRS, COMPARED_ROWS = 250, 30_000, 2000


def _thinned(reference: Reference, rng: np.random.Generator) -> Reference:
    kept = rng.permutation(len(reference.distances))[:MOST_PAIRS]
    pairs = Pairs(reference.pairs.first[kept], reference.pairs.second[kept], True)
    return Reference(pairs, reference.distances[kept])


@dataclass(frozen=True)
class Bench:
    buffer: Buffer
    shared: dict[str, Any]  # all of a `Sample` but its latents
    references: dict[str, Reference]
    compared: Indices  # the rows on which subjects are held against each other

    @staticmethod
    def of(buffer: Buffer, metric: Any, seed: int, observed: bool) -> "Bench":
        """Without `observed`, the buffer only counts the rows."""
        rng, n = np.random.default_rng(seed), len(buffer)
        order = rng.permutation(n)
        pairs = references.pairs_among(paired := np.sort(order[:PAIRED_ROWS]), rng)
        factors = () if buffer.factors is None else as_factors(buffer, n)
        states, q_star = state_numbers(buffer.states, n, None), None
        found: dict[str, Reference | None] = {}
        if isinstance(metric, Metric):
            named = None if buffer.states is None else buffer_states(buffer.states, metric.mdp)
            states = state_numbers(named, n, metric.mdp)
            q_star = optimal_q(metric.mdp, metric.c_t)[states]
            found["bisimulation"] = metric_reference(metric, states, pairs)
        elif isinstance(metric, LearnedMetric) and observed:
            found["bisimulation"] = references.estimated(metric, buffer, pairs)
        elif metric is not None:
            raise InputError("metric must be a Metric, or a LearnedMetric beside a buffer.")
        if factors:
            found["factors"] = factor_reference(factors, pairs)
        if observed:
            found["pixels"] = references.pixels(buffer, paired, rng)
        if buffer.episode_starts is not None:
            in_time = references.temporal(buffer, references.TEMPORAL_WINDOW, rng)
            found["temporal"] = _thinned(in_time, rng)
        at_hand = {name: own for name in REFERENCES if (own := found.get(name)) is not None}
        shared = {"states": states, "factors": factors, "q_star": q_star, "seed": seed}
        return Bench(buffer, shared, at_hand, np.sort(order[:COMPARED_ROWS]))

    def scores(self, latents: NDArray[Any]) -> tuple[dict[str, Any], list[str]]:
        collapsed, notes = not changing(latents).any(), list[str]()
        scores: dict[str, Any] = {"collapsed": collapsed}
        sample = Sample(latents, buffer=self.buffer, **self.shared)
        for name, measure in MEASURERS.items():
            scores[name], said = measure(sample)
            notes += said
        for name, reference in self.references.items():
            apart = pair_distances(latents, reference.pairs, 2)
            found = agreement(apart, reference, np.zeros(len(latents), np.int64), collapsed)
            scores[name] = {key: found[key] for key in ("spearman", "pearson", "stress")}
            if "reason" in found:
                notes.append(f"{name}: no score, as {found['reason']}.")
        return scores, notes
