"""How far apart in time a triplet may reach.

Time orders states only while the process remembers where it was. That span is the relaxation time
of the slowest feature of the observations, which time-lagged independent component analysis
(Molgedey and Schuster 1994) estimates with one small eigenproblem. That feature need not be linear
in the observation, as where each state has an arbitrary code, so the analysis is also made on which
of some landmarks is the nearest.
"""

import numpy as np
from numpy.typing import NDArray

from statemetric.buffers.buffer import Buffer
from statemetric.buffers.observations import Part, chunks, columns_of, describe, row_bytes, take

MOST_ROWS, MOST_BYTES, SKETCH_WIDTH = 20_000, 400 << 20, 192
SHORTEST, LAG = 4, 4
MOST_STATES, LANDMARKS = 1000, 200  # with no more distinct observations than that, each is one
MARGIN = 1.5  # landmarks overfit, so they count only where they find something this much slower


def _sketch(buffer: Buffer, parts: tuple[Part, ...]) -> NDArray[np.float64]:
    """A fixed random projection of each distinct observation, by row."""
    rng = np.random.default_rng(0)
    sizes = [part.categories or int(np.prod(part.shape)) for part in parts]
    maps = [
        np.eye(size, dtype=np.float32)
        if size <= SKETCH_WIDTH
        else rng.standard_normal((size, SKETCH_WIDTH), np.float32)
        for size in sizes
    ]
    sketch = []
    for rows in chunks(buffer.observations):
        columns = columns_of(take(buffer.observations, rows)).values()
        flat = (column.reshape(len(column), -1) for column in columns)
        pieces = [
            sum(matrix[ones] for ones in part.codes(values).T)
            if part.categories
            else values.astype(np.float32) @ matrix
            for part, matrix, values in zip(parts, maps, flat, strict=True)
        ]
        sketch.append(np.hstack(pieces, dtype=np.float64))
    return np.concatenate(sketch)


def _relaxation(decay: NDArray[np.float64]) -> float:
    """The longest, in steps, from one minus each feature's autocorrelation."""
    decay = decay[(decay > 1e-6) & (decay < 1)]  # an episode's constants say nothing
    return -LAG / np.log1p(-decay.min()) if decay.size else 0.0


def _linear_relaxation(obs: NDArray[np.float64], later: NDArray[np.float64]) -> float:
    variances, axes = np.linalg.eigh((obs.T @ obs + later.T @ later) / 2)
    kept = variances > 1e-6 * max(variances[-1], 1e-12)
    change = (later - obs) @ (axes[:, kept] / np.sqrt(variances[kept]))
    # Half the mean squared change of a whitened feature is one minus its autocorrelation.
    return _relaxation(np.linalg.eigvalsh(change.T @ change / 2))


def _nearest_landmarks(buffer: Buffer, sketch: NDArray[np.float64]) -> NDArray[np.int64]:
    distinct, index = np.unique(buffer.first_alike, return_inverse=True)
    if len(distinct) <= MOST_STATES:
        return index
    landmarks = sketch[np.random.default_rng(0).choice(distinct, LANDMARKS, replace=False)]
    return (np.square(landmarks).sum(1) - 2 * sketch @ landmarks.T).argmin(1)


def _chain_relaxation(obs: NDArray[np.int64], later: NDArray[np.int64]) -> float:
    """The same analysis on one-hot features, whose covariances are counts."""
    seen, pairs = np.unique([obs, later], return_inverse=True)
    counts = np.zeros((len(seen), len(seen)))
    np.add.at(counts, tuple(pairs.reshape(2, -1)), 1)
    counts += counts.T
    roots = np.sqrt(counts.sum(1))
    return _relaxation(1 - np.linalg.eigvalsh(counts / np.outer(roots, roots)))


def choose_window(buffer: Buffer, layout: str | None = None) -> int:
    """Half the relaxation time in steps, from the buffer's start; no longer than most episodes."""
    parts = describe(buffer.observations, buffer.categories, layout)
    rows = min(MOST_ROWS, max(1000, MOST_BYTES // row_bytes(buffer.observations)))
    buffer = buffer.subset(slice(rows))
    longest = max(SHORTEST, int(np.median(buffer.steps_left)))
    early = np.flatnonzero(buffer.steps_left >= LAG)
    if longest == SHORTEST or early.size < 10:
        return SHORTEST
    sketch = np.nan_to_num(_sketch(buffer, parts), posinf=0, neginf=0)
    sketch = (sketch - sketch.mean(0)) / np.maximum(sketch.std(0), 1e-12)
    linear = _linear_relaxation(sketch[early], sketch[early + LAG])
    nearest = _nearest_landmarks(buffer, sketch)
    chain = _chain_relaxation(nearest[early], nearest[early + LAG])
    relaxation = chain if chain > MARGIN * linear else linear
    return int(np.clip(round(relaxation / 2), SHORTEST, longest))
