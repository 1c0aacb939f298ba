"""The reference `bisimulation` where the whole metric does not fit: bounds on sampled pairs."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from statemetric.errors import InputError
from statemetric.mdp.model import MDP
from statemetric.metrics.metric import Metric
from statemetric.scores.references import Indices, Pairs, Reference, pairs_in_ranges

BATCH, MOST_PAIRS = 1000, 20_000
RELATIVE_WIDTH = 1e-3  # of a pair's prior upper bound
# A budget of work, about a tenth of a second. One of time would make scores depend on the machine.
WORK_PER_PAIR = 4e6
TOO_WIDE = 0.5  # the mean width, as a share of the standard deviation of the distances


@dataclass(frozen=True, eq=False)
class BoundedMetric:
    """Proven bounds on the standard metric, for some pairs of states."""

    mdp: MDP
    c_t: float
    error_bound: float  # as the whole metric would have it: closer distances count as tied
    states: Pairs = field(repr=False)
    lower: NDArray[np.float64] = field(repr=False)
    upper: NDArray[np.float64] = field(repr=False)

    def reference(self, states: Indices, rng: np.random.Generator) -> Reference:
        """The middle of each pair's bounds, between a random sample of either state."""
        order = np.argsort(states, kind="stable")

        def rows(own: Indices) -> Indices:
            start, end = (np.searchsorted(states[order], own, side) for side in ("left", "right"))
            return order[rng.integers(start, end)]

        pairs = Pairs(rows(self.states.first), rows(self.states.second), self.states.sampled)
        return Reference(pairs, (self.lower + self.upper) / 2, self.error_bound)

    def facts(self) -> dict[str, Any]:
        widths, middles = self.upper - self.lower, (self.lower + self.upper) / 2
        if not len(widths):
            return {}
        bounds = {"mean_width": widths.mean(), "largest_width": widths.max()}
        bounds |= {"largest_distance": middles.max(), "standard_deviation": middles.std()}
        below = float((self.upper <= 2 * self.error_bound).mean())
        return {"share_below_bound": below, "bounds": {k: float(v) for k, v in bounds.items()}}

    def note(self) -> str:
        """What a reader of the scores needs to know of the bounds."""
        said = f"The metric of {self.mdp.n_states:,} states does not fit in memory"
        if not (bounds := self.facts().get("bounds")):
            return f"{said}."
        mean, widest, largest, spread = bounds.values()
        said += (
            f", so bisimulation uses proven bounds on {len(self.lower):,} pairs. They are "
            f"{mean:.2g} wide on average and {widest:.2g} at most, for distances of up to "
            f"{largest:.2g}."
        )
        if mean > max(TOO_WIDE * spread, 2 * self.error_bound):
            said += (
                f" That is too wide to rank distances whose standard deviation is {spread:.2g}, "
                "so do not rely on this score. A smaller c_t narrows the bounds."
            )
        return said


def bounded_metric(mdp: MDP, c_t: float, states: Indices, seed: int) -> BoundedMetric:
    """Bounds on random pairs of these states: one batch of pairs, and more if they come cheap."""
    from statemetric.metrics.pairs.search import PairSearch  # loads Numba
    from statemetric.metrics.solve import checked_settings

    c_t, c_r, tol, _ = checked_settings(mdp, c_t, None, None, "standard", None, None)
    search = PairSearch(mdp, c_t, c_r, tol, "standard")
    distinct, rng = np.unique(states), np.random.default_rng(seed)
    later = np.arange(1, len(distinct) + 1)
    pairs = pairs_in_ranges(later, np.full_like(later, len(later)), MOST_PAIRS, rng)
    ends = rng.permutation(distinct[np.stack([pairs.first, pairs.second])], 1)
    found = np.empty((2, 0))
    while (done := found.shape[1]) < ends.shape[1] and search.work < BATCH * WORK_PER_PAIR / 8:
        first, second = ends[:, done : done + BATCH]
        found = np.hstack([found, search.bounds(first, second, RELATIVE_WIDTH, WORK_PER_PAIR)])
    bounded = Pairs(ends[0, :done], ends[1, :done], pairs.sampled or done < ends.shape[1])
    return BoundedMetric(mdp, c_t, search.tol / 2, bounded, *found)


def whole_or_bounded(
    mdp: MDP, c_t: float, states: Indices | None, seed: int
) -> Metric | BoundedMetric:
    """Without the samples' `states` there are no pairs to bound, so the metric must fit."""
    from statemetric.metrics.solve import bisimulation_metric

    try:
        return bisimulation_metric(mdp, c_t)
    except InputError:
        if states is None:
            raise
    return bounded_metric(mdp, c_t, states, seed)  # raises again, unless memory was the fault
