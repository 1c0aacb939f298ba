"""How well a score orders the representations of one buffer as an outcome, such as return, does."""

import numpy as np
from numpy.typing import NDArray
from scipy.stats import rankdata

from statemetric.experiments.base import Runs
from statemetric.scores.evidence import Reliability

TIED = 0.1  # of the gap between the worst and the best representation's mean outcome


def _ranks(group: Runs, score: str) -> NDArray[np.float64]:
    """A score that is undefined loses to any other."""
    values = np.array([row.get(score) for row in group], float)
    return rankdata(np.nan_to_num(values, nan=-np.inf).round(9))


def correlations(runs: Runs, score: str, outcome: str) -> NDArray[np.float64]:
    """Per seed, Spearman's as a mean over environments. A constant score counts as 0."""

    def one(group: Runs) -> float:
        ranks = _ranks(group, score), _ranks(group, outcome)
        return float(np.corrcoef(*ranks)[0, 1]) if all(map(np.ptp, ranks)) else 0.0

    return np.mean([runs.where(world=w).by_seed(one) for w in runs.distinct("world")], 0)


def picks(runs: Runs, score: str, outcome: str) -> NDArray[np.float64]:
    """Per seed, the share of environments in which the score's first choice ties with the best.

    Outcomes are means over seeds. Joint favourites share the pick, so no score at all gives chance.
    A user cannot pick the true state.
    """
    runs = Runs(row for row in runs if not row["method"].startswith("state"))

    def hits(here: Runs) -> NDArray[np.float64]:
        means = {m: here.where(method=m).column(outcome).mean() for m in here.distinct("method")}
        least = max(means.values()) - TIED * np.ptp([*means.values()])

        def hit(group: Runs) -> float:
            ranks, good = _ranks(group, score), [means[row["method"]] >= least for row in group]
            return float(np.average(good, weights=ranks == ranks.max()))

        return here.by_seed(hit)

    return np.mean([hits(runs.where(world=w)) for w in runs.distinct("world")], 0)


def reliabilities(runs: Runs, score: str, outcome: str) -> dict[str, Reliability]:
    """By kind of data, as the advice quotes them.

    An environment in which the score is constant does not count, since there the advice abstains.
    """
    varied = [w for w in runs.distinct("world") if np.ptp(_ranks(runs.where(world=w), score))]
    runs = runs.where(world=varied)

    def one(own: Runs) -> Reliability:
        correlation = round(float(correlations(own, score, outcome).mean()), 2)
        worlds, shares = len(own.distinct("world")), picks(own, score, outcome)
        return Reliability(worlds, correlation, round(worlds * shares.sum()), worlds * len(shares))

    return {kind: one(runs.where(kind=kind)) for kind in runs.distinct("kind")}
