"""How well two lists of distances agree: Pearson, Spearman and stress, with intervals."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from statemetric.scores.jackknife import interval
from statemetric.scores.references import Indices, Reference
from statemetric.scores.sample import plain

Values = NDArray[np.float64]
ROUNDING = 1e-12
MEASURES = ("pearson", "spearman", "stress")


def tied_ranks(values: Values, width: float) -> Values:
    """Average ranks, where values within `width` of the first of their group are tied.

    Groups do not chain: a million distances would otherwise run together into one. SciPy's
    `rankdata` ties only equal values, and a metric is exact only up to its error bound.
    """
    order = np.argsort(values)
    ordered, n = values[order], len(values)
    opens = np.concatenate([[True], np.diff(ordered) > width])
    starts = np.flatnonzero(opens)
    ends = np.append(starts[1:], n)
    wide = ordered[ends - 1] - ordered[starts] > width
    for start, end in zip(starts[wide].tolist(), ends[wide].tolist(), strict=True):
        while (start := int(ordered.searchsorted(ordered[start] + width, "right"))) < end:
            opens[start] = True
    starts = np.flatnonzero(opens)
    ranks = np.empty(n)
    ranks[order] = ((starts + np.append(starts[1:], n) + 1) / 2)[np.cumsum(opens) - 1]
    return ranks


def cosine(x: Values, y: Values) -> float:
    return float(np.clip(x @ y / np.sqrt((x @ x) * (y @ y)), -1, 1))


def pearson(x: Values, y: Values) -> float:
    return cosine(x - x.mean(), y - y.mean())


def stress(latent: Values, reference: Values) -> float:
    """The relative error that the best scale leaves, with no offset."""
    scaled = latent * (latent @ reference / (latent @ latent))
    return float(np.linalg.norm(scaled - reference) / np.linalg.norm(reference))


@dataclass(frozen=True)
class Agreement:
    pearson: float | None
    spearman: float | None
    stress: float | None
    pairs: int
    sampled: bool
    reason: str | None = None  # why it is undefined
    intervals: dict[str, list[float] | None] | None = None
    spearman_cap: float | None = None  # of latents that order all pairs correctly, with no ties

    @staticmethod
    def of(
        latent: Values, reference: Reference, groupings: list[Indices], collapsed: bool
    ) -> "Agreement":
        """Each grouping numbers the samples' independent units. With none, it has no intervals."""
        truth, pairs = reference.distances, reference.pairs
        width = max(2 * reference.error_bound, ROUNDING * truth.max(initial=0))
        if reason := _obstacle(latent, truth, width, collapsed):
            return Agreement(None, None, None, len(truth), pairs.sampled, reason)
        x, y = latent / latent.max(), truth / truth.max()
        x_ranks, y_ranks = tied_ranks(x, ROUNDING), tied_ranks(truth, width)
        r, rho, error = pearson(x, y), pearson(x_ranks, y_ranks), stress(x, y)
        cosines = interval(cosine(x, y), x, y, pairs, groupings, centre=False)
        stresses = [error, *np.sqrt(1 - np.clip(cosines or [], 0, 1) ** 2).tolist()]
        intervals = {
            "pearson": interval(r, x, y, pairs, groupings, centre=True),
            "spearman": interval(rho, x_ranks, y_ranks, pairs, groupings, centre=True),
            "stress": cosines and [min(stresses), max(stresses)],
        }
        cap = min(float(np.sqrt(y_ranks.var() * 12 / (len(y) ** 2 - 1))), 1.0)
        return Agreement(r, rho, error, len(truth), pairs.sampled, None, intervals, cap)


def _obstacle(latent: Values, truth: Values, width: float, collapsed: bool) -> str | None:
    if collapsed:
        return "the encoder is collapsed: every sample has the same latent"
    if len(truth) < 2:
        return "there are too few pairs of samples"
    if not np.isfinite(truth).all():
        return "the reference holds NaN or infinity"
    if np.ptp(truth) <= width:
        return "all reference distances are equal"
    if np.ptp(latent) <= 1e-9 * latent.max():
        return "all latent distances are equal, as in a one-hot code"
    return None


def agreement(
    latent: Values, reference: Reference, groups: Indices, collapsed: bool = False
) -> dict[str, Any]:
    """`Agreement.of`, as the dict that `score` returns for a reference."""
    return plain(Agreement.of(latent, reference, [groups], collapsed))
