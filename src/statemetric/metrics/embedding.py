"""Coordinates whose Euclidean distances fit a metric: Albers et al.'s ideal representation."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from statemetric import progress

Matrix = NDArray[np.float64]
MOST_ROUNDS = 300
BLOCK_ROWS = 256


class Embedding(NamedTuple):
    coordinates: Matrix  # (states, k); bisimilar states coincide
    distortion: float  # root of the squared errors over the squared distances, over all pairs


def _classical_scaling(target: Matrix, k: int) -> Matrix:
    from scipy.sparse.linalg import eigsh

    gram = np.square(target)
    gram -= gram.mean(0)
    gram -= gram.mean(1, keepdims=True)
    gram *= -0.5
    if len(gram) > max(500, 4 * k):
        values, vectors = eigsh(gram, k, which="LA", v0=np.cos(np.arange(len(gram))))
    else:
        values, vectors = np.linalg.eigh(gram)
    points = (vectors * np.sqrt(np.maximum(values, 0)))[:, ::-1][:, :k]
    return np.pad(points, ((0, 0), (0, k - points.shape[1])))


def _majorise(points: Matrix, target: Matrix, sizes: Matrix) -> tuple[Matrix, float]:
    """One SMACOF step with pair weights size·size, and the squared error before it."""
    from scipy.spatial.distance import cdist

    moved, error = np.empty_like(points), 0.0
    for first in range(0, len(points), BLOCK_ROWS):
        rows = slice(first, first + BLOCK_ROWS)
        found = cdist(points[rows], points)
        error += sizes[rows] @ np.square(found - target[rows]) @ sizes
        pull = np.divide(target[rows], found, out=found, where=found > 0)
        moved[rows] = (pull @ sizes)[:, None] * points[rows] - pull @ (sizes[:, None] * points)
    return moved / sizes.sum(), error


def fit(target: Matrix, sizes: Matrix, k: int) -> Embedding:
    """Coordinates for points that are `target` apart, and each stand for `sizes` states."""
    total = sizes @ np.square(target) @ sizes
    if total == 0:
        return Embedding(np.zeros((len(target), k)), 0.0)
    points = _classical_scaling(target, k)
    better, error = _majorise(points, target, sizes)
    with progress.task("Embedding the metric", MOST_ROUNDS) as report:
        for done in range(MOST_ROUNDS):
            points, previous = better, error
            better, error = _majorise(points, target, sizes)
            if previous - error <= 1e-4 * previous:
                break
            report(done)
    return Embedding(points, float(np.sqrt(error / total)))
