"""Means over a few runs: how far off each may be, and which of several really differ.

Three runs often miss a rare failure altogether, and then look steady. So no method is taken to
vary less than the compared methods do on average, nor than the runs within its seeds imply.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import stdtrit

Values = NDArray[np.float64]
# Student's 95% interval covers the mean of a few exponential values 88% of the time; his 99%, 95%.
LEVEL_FOR_SKEW = 0.99
INTERVAL = f"{LEVEL_FOR_SKEW:.0%} t interval"
ROUNDING, MOST_SEEDS_ADVISED = 1e-9, 1000


def _student(level: float, freedom: float) -> float:
    return float(stdtrit(freedom, (1 + level) / 2))


@cache
def _tukey(level: float, methods: int, freedom: int) -> float:
    from scipy import stats

    return float(stats.studentized_range.ppf(level, methods, freedom)) / math.sqrt(2)


def mean_interval(values: ArrayLike) -> tuple[float, float, float]:
    """The mean, and Student's 95% interval."""
    sample = np.asarray(values, dtype=np.float64)
    mean, n = float(sample.mean()), len(sample)
    half = _student(0.95, n - 1) * float(sample.std(ddof=1)) / math.sqrt(n) if n > 1 else 0.0
    return mean, mean - half, mean + half


@dataclass(frozen=True)
class SeedStatistics:
    """The means of several methods, each measured on the same number of seeds."""

    means: Values
    variances: Values  # of one seed's value
    seeds: int  # with a single seed, its runs
    span: tuple[float, float]  # the lowest and the highest run of all

    @staticmethod
    def of(runs: Sequence[ArrayLike]) -> "SeedStatistics":
        """Each method is (seeds, runs in each). With one seed, its runs stand in for seeds."""
        table = np.array(runs, dtype=np.float64)
        table = table.transpose(0, 2, 1) if table.shape[1] == 1 else table
        _, seeds, each = table.shape
        between = table.mean(2).var(1, ddof=1) if seeds > 1 else np.zeros(len(table))
        within = table.var(2, ddof=1).mean(1) / each if each > 1 else 0.0
        span = float(table.min()), float(table.max())
        return SeedStatistics(table.mean((1, 2)), np.maximum(between, within), seeds, span)

    def _freedom(self, seeds: int) -> int:
        """Satterthwaite's, without its bias: it falls where few methods hold most variance."""
        own, shares = seeds - 1, self.variances / (self.variances.sum() or 1.0)
        found = (own + 2) / (np.square(shares).sum() or 1.0) - 2
        return int(np.clip(found + ROUNDING, own, own * len(shares)))

    def intervals(
        self, bounds: tuple[float, float] = (-math.inf, math.inf)
    ) -> list[list[float] | None]:
        """Student's at 99%, within the `bounds`. None where nothing says how far off a mean is.

        Seeds that are all equal only bound the share of other outcomes (Clopper and Pearson).
        Those may lie anywhere in the span of all runs or, if that is a point, within the bounds.
        """
        if self.seeds < 2:
            return [None] * len(self.means)
        own = _student(LEVEL_FOR_SKEW, self.seeds - 1) * np.sqrt(self.variances)
        shared = _student(LEVEL_FOR_SKEW, self._freedom(self.seeds)) * self.variances.mean() ** 0.5
        halves = np.maximum(own, shared)[:, None] / math.sqrt(self.seeds)
        tiny = ROUNDING * np.abs(self.span).max()
        span = self.span if np.ptp(self.span) > tiny else bounds
        unseen = 1 - ((1 - LEVEL_FOR_SKEW) / 2) ** (1 / self.seeds)
        reach = unseen * np.abs(span - self.means[:, None])
        halves = np.maximum(halves, np.where(np.sqrt(self.variances)[:, None] > tiny, 0, reach))
        ends = np.clip(self.means[:, None] + halves * [-1, 1], *bounds)
        return [own.tolist() if np.isfinite(own).all() else None for own in ends]

    def margins(self, risk: float, seeds: int | None = None) -> Values:
        """(methods, methods): the gap that any two equal methods exceed at this risk."""
        methods, seeds = len(self.means), seeds or self.seeds
        if methods < 2 or self.seeds < 2:
            return np.full((methods, methods), np.inf)
        variances = np.maximum(self.variances, self.variances.mean())
        errors = np.sqrt((variances[:, None] + variances) / seeds)
        critical = _tukey(1 - risk, methods, min(self._freedom(seeds), 200))
        return critical * errors + ROUNDING * np.abs(self.means).max()

    def ahead(self, risk: float) -> NDArray[np.bool_]:
        """Entry (i, j): method i is significantly above method j. The relation is transitive."""
        return self.means[:, None] - self.means > self.margins(risk)

    def seeds_needed(self, first: int, second: int, risk: float) -> int | None:
        """About how many seeds would make the observed gap between two methods significant."""
        gap, seeds = abs(self.means[first] - self.means[second]), self.seeds
        while 1 < seeds < MOST_SEEDS_ADVISED and gap:
            margin = self.margins(risk, seeds)[first, second]
            if gap > margin:
                return seeds
            # The margin falls faster than with the root of the seeds, so this does not overshoot.
            seeds = max(seeds + 1, int(min(seeds * margin / gap, MOST_SEEDS_ADVISED)))
        return None
