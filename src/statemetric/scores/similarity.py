"""Linear CKA (Kornblith et al. 2019), with the unbiased estimator of HSIC (Song et al. 2012)."""

from collections.abc import Sequence
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
from numpy.typing import NDArray

from statemetric.scores.inputs import changing

Signature = NDArray[np.float32]
FEWEST_ROWS, NUMBERS_AT_ONCE = 4, 1 << 22


def most_compared(subjects: int) -> int:
    """CKA costs subjects² × samples². This many samples keep it linear up to 1,000 subjects."""
    return int(np.clip(8000 / np.sqrt(subjects), 250, 2000))


def signature(latents: NDArray[Any]) -> Signature:
    """All that CKA needs: the centred latents, or their Gram matrix if that is no larger."""
    centred = (latents - latents.mean(0, dtype=np.float64)) * changing(latents)
    centred /= np.abs(centred).max() or 1
    return (centred if centred.shape[1] < len(centred) else centred @ centred.T).astype(np.float32)


def similarities(signatures: Sequence[Signature]) -> list[list[float | None]]:
    """The CKA of every two representations of the same samples; None where one has no geometry."""
    count, n = len(signatures), len(signatures[0])
    if n < FEWEST_ROWS:
        return [[None] * count for _ in signatures]
    diagonals = np.array(
        [z.diagonal() if z.shape[1] == n else np.square(z).sum(1) for z in signatures], float
    )
    products, side = np.zeros((count, count)), int(np.sqrt(NUMBERS_AT_ONCE / count))
    tiles = [slice(start, start + side) for start in range(0, n, side)]
    for i, j in combinations_with_replacement(tiles, 2):  # one tile of every Gram matrix at a time
        grams = np.array([z[i, j] if z.shape[1] == n else z[i] @ z[j].T for z in signatures], float)
        products += (1 if i == j else 2) * ((flat := grams.reshape(count, -1)) @ flat.T)
    # The estimator simplifies, since the rows of a centred Gram matrix sum to 0.
    traces = diagonals.sum(1)
    hsic = products - n / (n - 2) * diagonals @ diagonals.T
    hsic += np.outer(traces, traces) / ((n - 1) * (n - 2))
    own = np.where(hsic.diagonal() > 1e-6 * products.diagonal(), hsic.diagonal(), np.nan)
    cka = np.clip((hsic + hsic.T) / 2 / np.sqrt(np.outer(own, own)), -1, 1)
    return [[None if np.isnan(value) else value for value in row] for row in cka.tolist()]
