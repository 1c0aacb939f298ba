"""Means over a few runs: how far off each may be, and which of several really differ.

Three runs often miss a rare failure altogether, and then look steady. So no row is taken to be
steadier than the rows of its comparison are on average, nor than the runs within its units imply.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import ArrayLike, NDArray

Values = NDArray[np.float64]
# Student's 95% interval covers the mean of a few exponential values 88% of the time; his 99%, 95%.
LEVEL_FOR_SKEW = 0.99
ROUNDING, MOST_UNITS_ADVISED = 1e-9, 1000


@cache
def _student(level: float, freedom: float) -> float:
    from scipy import stats

    return float(stats.t.interval(level, freedom)[1])


@cache
def _tukey(level: float, rows: int, freedom: int) -> float:
    from scipy import stats

    return float(stats.studentized_range.ppf(level, rows, freedom)) / math.sqrt(2)


def mean_interval(values: ArrayLike) -> tuple[float, float, float]:
    """The mean, and Student's 95% interval."""
    sample = np.asarray(values, dtype=np.float64)
    mean, n = float(sample.mean()), len(sample)
    half = _student(0.95, n - 1) * float(sample.std(ddof=1)) / math.sqrt(n) if n > 1 else 0.0
    return mean, mean - half, mean + half


@dataclass(frozen=True)
class Evidence:
    """About the means of several rows, each measured on the same number of independent units."""

    means: Values
    variances: Values  # of one unit's value
    units: int

    @staticmethod
    def of(runs: Sequence[ArrayLike]) -> "Evidence":
        """Each row is (units, runs in each). If there is one unit, its runs stand in for units."""
        table = np.array(runs, dtype=np.float64)
        table = table.transpose(0, 2, 1) if table.shape[1] == 1 else table
        _, units, each = table.shape
        between = table.mean(2).var(1, ddof=1) if units > 1 else np.zeros(len(table))
        within = table.var(2, ddof=1).mean(1) / each if each > 1 else 0.0
        return Evidence(table.mean((1, 2)), np.maximum(between, within), units)

    def _freedom(self, units: int) -> int:
        """Satterthwaite's, without its bias: it falls where few rows hold most variance."""
        own, shares = units - 1, self.variances / (self.variances.sum() or 1.0)
        found = (own + 2) / (np.square(shares).sum() or 1.0) - 2
        return int(np.clip(found + ROUNDING, own, own * len(shares)))

    def intervals(self) -> list[list[float] | None]:
        """95% intervals, also for skewed and two-humped values. One value gives none."""
        if self.units < 2:
            return [None] * len(self.means)
        own = _student(LEVEL_FOR_SKEW, self.units - 1) * np.sqrt(self.variances)
        shared = _student(LEVEL_FOR_SKEW, self._freedom(self.units)) * self.variances.mean() ** 0.5
        halves = np.maximum(own, shared) / math.sqrt(self.units)
        return np.column_stack([self.means - halves, self.means + halves]).tolist()

    def margins(self, risk: float, units: int | None = None) -> Values:
        """(rows, rows): the gap that equal rows exceed, anywhere in the table, at this risk."""
        rows, units = len(self.means), units or self.units
        if rows < 2 or self.units < 2:
            return np.full((rows, rows), np.inf)
        variances = np.maximum(self.variances, self.variances.mean())
        errors = np.sqrt((variances[:, None] + variances) / units)
        critical = _tukey(1 - risk, rows, min(self._freedom(units), 200))
        return critical * errors + ROUNDING * np.abs(self.means).max()

    def ahead(self, risk: float) -> NDArray[np.bool_]:
        """Entry (i, j): row i is clearly above row j. The relation is transitive."""
        return self.means[:, None] - self.means > self.margins(risk)

    def units_to_part(self, first: int, second: int, risk: float) -> int | None:
        """About how many units would part two rows, if their gap is as large as it looks."""
        gap, units = abs(self.means[first] - self.means[second]), self.units
        while 1 < units < MOST_UNITS_ADVISED and gap:
            margin = self.margins(risk, units)[first, second]
            if gap > margin:
                return units
            # The margin falls faster than with the root of the units, so this does not overshoot.
            units = max(units + 1, int(min(units * margin / gap, MOST_UNITS_ADVISED)))
        return None
