"""Statistics across environments (Agarwal et al. 2021). Scores are (seeds, environments)."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import stats

Values = NDArray[np.float64]
LEVEL, RESAMPLES, THRESHOLDS, MOST_AT_ONCE = 0.95, 2000, 101, 1 << 22
INTERVAL = f"{LEVEL:.0%} bootstrap interval"


class Bootstrapped(NamedTuple):
    value: Any  # a number, or a list with one for each threshold
    interval: list[Any] | None  # None with one seed

    def complement(self) -> "Bootstrapped":
        return Bootstrapped(1 - self.value, self.interval and [1 - x for x in self.interval[::-1]])


def _stratified(statistic: Callable[[Values], Any], strata: Sequence[Values]) -> Bootstrapped:
    """Seeds are the last axis of each stratum, and SciPy resamples each stratum on its own."""

    def of(*samples: Values, axis: int = -1) -> Any:
        return statistic(np.stack(samples, -2))

    value, seeds = of(*strata).tolist(), strata[0].shape[-1]
    if seeds < 2:
        return Bootstrapped(value, None)
    found = stats.bootstrap(
        strata,
        of,
        n_resamples=RESAMPLES,
        batch=max(1, MOST_AT_ONCE // (len(strata) * strata[0].size * seeds)),
        axis=-1,
        confidence_level=LEVEL,
        method="percentile",
        rng=np.random.default_rng(0),
    )
    return Bootstrapped(value, [end.tolist() for end in found.confidence_interval])


def interquartile_mean(scores: Values) -> Bootstrapped:
    """The mean of the middle half of all runs."""
    return _stratified(
        lambda runs: stats.trim_mean(runs.reshape(*runs.shape[:-2], -1), 0.25, axis=-1), [*scores.T]
    )


def improvement(first: Values, second: Values) -> Bootstrapped:
    """The probability that a run of `first` beats one of `second` in a random environment."""

    def wins(runs: Values) -> Any:
        own, other = np.split(runs, 2, axis=-2)
        return np.heaviside(own[..., None] - other[..., None, :], 0.5).mean((-3, -2, -1))

    return _stratified(wins, [*first.T, *second.T])


def profile(scores: Values, thresholds: Values) -> Bootstrapped:
    """The share of all runs that score above each threshold."""
    above = (scores.T[:, None] > thresholds[:, None]).astype(np.float64)
    return _stratified(lambda runs: runs.mean((-2, -1)), [*above])


@dataclass(frozen=True)
class Aggregate:
    iqm: dict[str, Bootstrapped]  # best first
    improvement: dict[tuple[str, str], Bootstrapped]
    profiles: dict[str, Bootstrapped]
    thresholds: Values

    @staticmethod
    def of(scores: Mapping[str, Values]) -> "Aggregate":
        iqm = {name: interquartile_mean(own) for name, own in scores.items()}
        iqm = dict(sorted(iqm.items(), key=lambda item: -item[1].value))
        pairs = {(a, b): improvement(scores[a], scores[b]) for a, b in combinations(iqm, 2)}
        pairs |= {(b, a): found.complement() for (a, b), found in pairs.items()}
        every = np.array([*scores.values()])
        thresholds = np.linspace(min(0, every.min()), max(1, every.max()), THRESHOLDS)
        return Aggregate(iqm, pairs, {n: profile(scores[n], thresholds) for n in iqm}, thresholds)

    def to_dict(self) -> dict[str, dict[str, Any]]:
        def entry(name: str) -> dict[str, Any]:
            rivals = {n: self.improvement[name, n] for n in self.iqm if n != name}
            return {
                "iqm": self.iqm[name].value,
                "iqm_interval": self.iqm[name].interval,
                "improvement": {n: found.value for n, found in rivals.items()},
                "improvement_interval": {n: found.interval for n, found in rivals.items()},
                "profile": self.profiles[name].value,
                "profile_interval": self.profiles[name].interval,
            }

        return {name: entry(name) for name in self.iqm}
