"""A few real numbers for each observation or latent, found without training."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from statemetric.buffers.buffer import Buffer
from statemetric.buffers.observations import Part, Rows, chunks, columns_of, describe, take
from statemetric.scores.inputs import changing

Matrix = NDArray[np.float64]
WIDTH, IMAGE_SIDE, IMAGE_FEATURES = 128, 16, 48


def components(x: NDArray[Any], most: int = WIDTH) -> Matrix:
    """The leading principal components, without those that are only rounding."""
    if x.shape[1] > 4 * WIDTH:  # a random projection keeps them nearly as they are
        x = x @ np.random.default_rng(0).standard_normal((x.shape[1], 4 * WIDTH), np.float32)
    x = x - x.mean(0, float)
    variances, axes = np.linalg.eigh(x.T @ x)
    return x @ axes[:, variances > 1e-7 * variances[-1]][:, ::-1][:, :most]


def unit_range(x: NDArray[Any]) -> NDArray[Any]:
    """The columns that vary, from 0 to 1. Unlike standardising, this inflates no rare category."""
    x = x[:, changing(x)]
    return (x - x.min(0)) / np.ptp(x, axis=0)


def _of_part(part: Part, rows: Rows) -> NDArray[Any]:
    blocks = (columns_of(take(rows, some))[part.key] for some in chunks(rows))
    if part.layout:
        down, across = (np.arange(0, side, -(-side // IMAGE_SIDE)) for side in part.sides)
        strips = (np.add.reduceat(part.as_planes(block), down, 2, np.float32) for block in blocks)
        small = np.concatenate([np.add.reduceat(own, across, 3) for own in strips])
        return components(small.reshape(len(rows), -1), IMAGE_FEATURES)
    flat = np.concatenate([*blocks]).reshape(len(rows), -1)
    if part.categories > 4 * WIDTH:
        codes = np.random.default_rng(0).standard_normal((part.categories, WIDTH), np.float32)
        return np.asarray(sum(codes[entry] for entry in part.codes(flat).T))
    return part.one_hot(flat) if part.categories else flat.astype(np.result_type(flat, np.float32))


def observation_features(buffer: Buffer) -> NDArray[Any]:
    """Vectors as they are, categories one-hot, and of images the components of a small copy."""
    parts = describe(buffer.observations, buffer.categories)
    return np.hstack([_of_part(part, buffer.observations) for part in parts])
