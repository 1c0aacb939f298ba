"""A smaller MDP from clusters of nearby states (Ferns et al. 2004)."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from statemetric.errors import InputError, check_number
from statemetric.mdp.model import MDP
from statemetric.mdp.outcomes import Outcomes

if TYPE_CHECKING:
    from statemetric.metrics.metric import Metric


class Aggregation(NamedTuple):
    mdp: MDP  # each state is named after the first member of its cluster
    state_map: NDArray[np.int64]  # the new state of each old one
    value_bound: float  # no state's value differs by more from its cluster's


def _clusters(metric: "Metric", epsilon: float) -> NDArray[np.int64]:
    """Grow each cluster from the first free class, always by the class that widens it least."""
    leaders = np.unique(metric.classes, return_index=True)[1]
    labels, count = np.full(len(leaders), -1), 0
    for seed in range(len(leaders)):
        if labels[seed] >= 0:
            continue
        widths, member = np.zeros(len(leaders)), seed
        while widths[member] <= epsilon:
            labels[member] = count
            widths = np.maximum(widths, metric.distances[leaders[member], leaders])
            widths[labels >= 0] = np.inf
            member = int(widths.argmin())
        count += 1
    return labels[metric.classes]


def aggregate(metric: "Metric", mdp: MDP, epsilon: float, gamma: float) -> Aggregation:
    check_number("epsilon", epsilon)
    check_number("gamma", gamma, below=1)
    if gamma > metric.c_t:
        raise InputError(
            f"Values under gamma={gamma} are bounded only by a metric with c_t at least that; "
            f"this one has c_t={metric.c_t}."
        )
    labels = _clusters(metric, epsilon)
    _, leaders, sizes = np.unique(labels, return_index=True, return_counts=True)
    weights = 1 / sizes[labels]
    if metric.kind == "lax":  # members' actions do not correspond, so the leader speaks for all
        weights = np.isin(np.arange(mdp.n_states), leaders).astype(float)
    o = mdp.outcomes
    state, action = np.divmod(o.choice, mdp.n_actions)
    merged = Outcomes.of(
        labels[state] * mdp.n_actions + action,
        labels[o.next_state],
        o.probability * weights[state],
        o.reward,
        o.terminated,
    ).take(weights[state] > 0)
    small = MDP(
        tuple(mdp.states[leader] for leader in leaders),
        mdp.actions,
        merged.take(np.argsort(merged.choice, kind="stable")),
        None if mdp.start is None else np.bincount(labels, mdp.start).astype(np.float64),
    )
    return Aggregation(small, labels, (epsilon + metric.error_bound) / (metric.c_r * (1 - gamma)))
