"""Pairs of rows, and the distances between them that latent distances are compared with."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from statemetric.buffers.buffer import Buffer, Selected
from statemetric.buffers.observations import columns_of, describe, row_bytes, take
from statemetric.errors import InputError
from statemetric.scores.learned import LearnedMetric

ALL_PAIRS_UP_TO_ROWS = 2000
SAMPLED_PAIRS = 1_000_000
TEMPORAL_WINDOW = 32
WIDE = 256
MOST_PIXEL_BYTES = 64 << 20

Indices = NDArray[np.int64]


@dataclass(frozen=True, eq=False)
class Pairs:
    first: Indices
    second: Indices
    sampled: bool


@dataclass(frozen=True)
class Reference:
    pairs: Pairs
    distances: NDArray[np.float64]
    error_bound: float = 0.0
    share_unknown: float = 0.0  # of the pairs asked for, which an estimate had to leave out


def pair_count(rows: int) -> int:
    return rows * (rows - 1) // 2 if rows <= ALL_PAIRS_UP_TO_ROWS else SAMPLED_PAIRS


def pairs_among(rows: Indices, rng: np.random.Generator) -> Pairs:
    n = len(rows)
    if n <= ALL_PAIRS_UP_TO_ROWS:
        first, second = np.triu_indices(n, 1)
    else:
        first = rng.integers(n, size=SAMPLED_PAIRS)
        second = (first + rng.integers(1, n, size=SAMPLED_PAIRS)) % n
    return Pairs(rows[first], rows[second], n > ALL_PAIRS_UP_TO_ROWS)


def pairs_in_ranges(low: Indices, high: Indices, most: int, rng: np.random.Generator) -> Pairs:
    """Each row i with each row from low[i] up to high[i], or a sample of `most` such pairs."""
    ends = np.cumsum(high - low)
    sampled = bool(ends[-1] > most)
    chosen = rng.integers(ends[-1], size=most) if sampled else np.arange(ends[-1])
    first = np.searchsorted(ends, chosen, "right")
    return Pairs(first, low[first] + ends[first] - chosen - 1, sampled)


def pair_distances(points: NDArray[Any], pairs: Pairs, order: float) -> NDArray[np.float64]:
    """The `order`-norm of each pair's difference, in memory that does not grow with the pairs."""
    if not pairs.sampled and len(points) ** 2 <= min(4 * len(pairs.first), ALL_PAIRS_UP_TO_ROWS**2):
        from scipy.spatial.distance import pdist, squareform

        name = {1: "cityblock", 2: "euclidean"}.get(int(min(order, 3)), "chebyshev")
        return squareform(pdist(points, name))[pairs.first, pairs.second]
    distances, size = np.empty(len(pairs.first)), max(1, (1 << 15) // points.shape[1])
    # Pairs that share a row come together, while it is in the cache.
    visits = np.argsort(pairs.first) if points.shape[1] >= WIDE else None
    for start in range(0, len(distances), size):
        part: Any = slice(start, start + size) if visits is None else visits[start : start + size]
        gaps = points[pairs.first[part]].astype(np.float64, copy=False)
        gaps -= points[pairs.second[part]]
        distances[part] = (
            np.sqrt(np.vecdot(gaps, gaps)) if order == 2 else np.linalg.norm(gaps, order, axis=1)
        )
    return distances


def estimated(metric: LearnedMetric, buffer: Buffer, pairs: Pairs) -> Reference:
    """A learned metric, on those of the pairs whose observations it knows."""
    ends = buffer.first_alike[np.stack([pairs.first, pairs.second])]
    distinct, index = np.unique(ends, return_inverse=True)
    if not distinct.size:
        return Reference(pairs, np.empty(0))
    points = metric.geometry.points(Selected(buffer.observations, distinct))
    distances = metric.among(points, *index.reshape(ends.shape))
    if np.isnan(metric.geometry.distance(points, points)).all():
        raise InputError(
            "The learned metric knows none of the buffer's observations, so it is of another "
            "environment. Learn a metric from this buffer, or leave it out."
        )
    known = ~np.isnan(distances)
    kept = Pairs(pairs.first[known], pairs.second[known], pairs.sampled)
    return Reference(kept, distances[known], share_unknown=float(1 - known.mean()))


def temporal(buffer: Buffer, window: int, most: int, rng: np.random.Generator) -> Reference:
    """Steps apart, for at most `most` pairs within `window` steps in one episode."""
    low = np.arange(1, len(buffer) + 1)
    pairs = pairs_in_ranges(low, low + np.minimum(buffer.steps_left, window), most, rng)
    return Reference(pairs, (pairs.second - pairs.first).astype(np.float64))


def pixels(buffer: Buffer, rows: Indices, rng: np.random.Generator) -> Reference | None:
    """Mean squared difference, over all pairs of as many rows as fit. None for categories."""
    parts = [p for p in describe(buffer.observations, buffer.categories) if not p.categories]
    if not parts:
        return None
    most = min(ALL_PAIRS_UP_TO_ROWS, max(100, MOST_PIXEL_BYTES // row_bytes(buffer.observations)))
    chosen = rows if len(rows) <= most else np.sort(rng.choice(rows, most, replace=False))
    columns = columns_of(take(buffer.observations, chosen))
    flat = np.hstack([columns[part.key].reshape(len(chosen), -1) for part in parts])
    gram = np.zeros((len(chosen), len(chosen)))
    for start in range(0, flat.shape[1], 2048):
        # Measuring from one row avoids cancellation, and keeps whole numbers whole.
        block = flat[:, start : start + 2048].astype(float)
        block -= block[0].copy()
        gram += block @ block.T
    i, j = np.triu_indices(len(chosen), 1)
    distances = np.maximum(gram[i, i] + gram[j, j] - 2 * gram[i, j], 0) / flat.shape[1]
    return Reference(Pairs(chosen[i], chosen[j], len(rows) > most), distances)
