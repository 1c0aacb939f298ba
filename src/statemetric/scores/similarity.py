"""Linear CKA (Kornblith et al. 2019), with the unbiased estimator of HSIC (Song et al. 2012)."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from statemetric.scores.sample import changing

Signature = NDArray[np.float32] | None
FEWEST_ROWS = 4


def signature(latents: NDArray[Any]) -> Signature:
    """A unit vector whose product with another's, of the same rows, is their CKA.

    It is one triangle of the U-centred Gram matrix (Székely and Rizzo 2014). None if that is 0.
    """
    n = len(latents)
    if n < FEWEST_ROWS or not changing(latents).any():
        return None
    centred = latents - latents.mean(0, dtype=np.float64)
    centred /= np.abs(centred).max()
    gram = centred @ centred.T
    size = np.linalg.norm(gram)
    np.fill_diagonal(gram, 0)
    sums = gram.sum(0) / (n - 2)
    triangle = (gram - sums - sums[:, None] + sums.sum() / (n - 1))[np.triu_indices(n, 1)]
    length = np.linalg.norm(triangle)
    return (triangle / length).astype(np.float32) if length > 1e-9 * size else None


def similarities(signatures: Sequence[Signature]) -> list[list[float | None]]:
    found: list[list[float | None]] = [[None] * len(signatures) for _ in signatures]
    known = [(i, own) for i, own in enumerate(signatures) if own is not None]
    for place, (i, first) in enumerate(known):
        found[i][i] = 1.0
        for j, second in known[:place]:
            product = np.multiply(first, second).sum(dtype=np.float64)
            found[i][j] = found[j][i] = float(np.clip(product, -1, 1))
    return found
