"""How well two lists of distances agree: Pearson, Spearman and stress, with intervals."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from statemetric.scores.jackknife import interval
from statemetric.scores.references import Indices, Reference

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
    latent: Values, reference: Reference, groups: Indices | None, collapsed: bool = False
) -> dict[str, Any]:
    """What `score` returns for one reference.

    Each row of `groups` is one way to number the samples' independent groups, for the intervals.
    """
    truth, pairs = reference.distances, reference.pairs
    counts = {"pairs": len(truth), "sampled": pairs.sampled}
    width = max(2 * reference.error_bound, ROUNDING * truth.max(initial=0))
    if reason := _obstacle(latent, truth, width, collapsed):
        return dict.fromkeys(MEASURES) | counts | {"reason": reason}
    x, y = latent / latent.max(), truth / truth.max()
    x_ranks, y_ranks = tied_ranks(x, ROUNDING), tied_ranks(truth, width)
    r, rho, error = pearson(x, y), pearson(x_ranks, y_ranks), stress(x, y)
    found = {"pearson": r, "spearman": rho, "stress": error}
    if groups is None:
        return found
    cosines = interval(cosine(x, y), x, y, pairs, groups, centre=False)
    stresses = [error, *np.sqrt(1 - np.clip(cosines or [], 0, 1) ** 2).tolist()]
    intervals = {
        "pearson": interval(r, x, y, pairs, groups, centre=True),
        "spearman": interval(rho, x_ranks, y_ranks, pairs, groups, centre=True),
        "stress": cosines and [min(stresses), max(stresses)],
    }
    # What latents reach that order all pairs correctly, with no ties.
    cap = min(float(np.sqrt(y_ranks.var() * 12 / (len(y) ** 2 - 1))), 1.0)
    return found | counts | {"intervals": intervals, "spearman_cap": cap}
