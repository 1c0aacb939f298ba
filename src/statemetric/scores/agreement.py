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

    Groups do not chain: a million distances would otherwise run together into one.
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


def agreement(
    latent: Values, reference: Reference, groups: Indices | list[Indices], collapsed: bool = False
) -> dict[str, Any]:
    """Score latent distances against a reference.

    `groups` numbers each row's independent unit, such as its state. It may hold several such lists.
    """
    truth, pairs = reference.distances, reference.pairs
    result: dict[str, Any] = dict.fromkeys(MEASURES) | {
        "pairs": len(truth),
        "sampled": pairs.sampled,
    }
    if collapsed:
        return result | {"reason": "the encoder is collapsed: every row has the same latent"}
    if len(truth) < 2:
        return result | {"reason": "there are too few pairs of rows"}
    if not np.isfinite(truth).all():
        return result | {"reason": "the reference holds NaN or infinity"}
    width = max(2 * reference.error_bound, ROUNDING * truth.max())
    if np.ptp(truth) <= width:
        return result | {"reason": "all reference distances are equal"}
    if np.ptp(latent) <= 1e-9 * latent.max():
        return result | {"reason": "all latent distances are equal, as in a one-hot code"}
    x, y = latent / latent.max(), truth / truth.max()
    x_ranks, y_ranks = tied_ranks(x, ROUNDING), tied_ranks(truth, width)
    result |= {
        "pearson": pearson(x, y),
        "spearman": pearson(x_ranks, y_ranks),
        "stress": stress(x, y),
    }
    groupings = list(np.atleast_2d(groups))
    cosines = interval(cosine(x, y), x, y, pairs, groupings, centre=False)
    stresses = [result["stress"], *np.sqrt(1 - np.clip(cosines or [], 0, 1) ** 2).tolist()]
    result["intervals"] = {
        "pearson": interval(result["pearson"], x, y, pairs, groupings, centre=True),
        "spearman": interval(result["spearman"], x_ranks, y_ranks, pairs, groupings, centre=True),
        "stress": cosines and [min(stresses), max(stresses)],
    }
    # What latents that order every pair correctly would get, if they tie nothing themselves.
    result["spearman_cap"] = min(float(np.sqrt(y_ranks.var() * 12 / (len(y) ** 2 - 1))), 1.0)
    return result
