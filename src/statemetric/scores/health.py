"""How much of its width a representation uses, from the latents alone."""

from typing import Any, TypedDict

import numpy as np
from numpy.typing import NDArray
from scipy.special import entr

from statemetric.scores.inputs import changing
from statemetric.scores.truth import Sample

SRANK_SHARE, DORMANT_BELOW = 0.99, 0.025
LARGEST_SIDE = 4096  # of the matrix whose eigenvalues are found
ROWS_AT_ONCE = 4096
Matrix = NDArray[np.float64]


class Health(TypedDict):
    units: int
    effective_rank: float | None  # Roy and Vetterli 2007; RankMe
    srank: int | None  # Kumar et al. 2021
    participation_ratio: float | None
    dormant: float  # Sokar et al. 2023


def _products(latents: NDArray[Any]) -> tuple[Matrix, Matrix]:
    """The smaller of XᵀX and XXᵀ, of the centred latents and of the latents themselves."""
    rows, units = latents.shape
    mean = latents.mean(0, dtype=np.float64)
    centred = np.zeros((min(rows, units),) * 2)
    if rows >= units:
        for first in range(0, rows, ROWS_AT_ONCE):
            block = latents[first : first + ROWS_AT_ONCE] - mean
            centred += block.T @ block
        return centred, centred + rows * np.outer(mean, mean)
    along = np.zeros(rows)
    for first in range(0, units, ROWS_AT_ONCE):
        part = slice(first, first + ROWS_AT_ONCE)
        block = latents[:, part] - mean[part]
        centred += block @ block.T
        along += block @ mean[part]
    return centred, centred + along + along[:, None] + np.square(mean).sum()


def _dormant(latents: NDArray[Any]) -> float:
    blocks = np.array_split(latents, -(-len(latents) // ROWS_AT_ONCE))
    activity = np.sum([np.abs(block).sum(0, dtype=np.float64) for block in blocks], 0)
    return float(np.mean(activity <= DORMANT_BELOW * activity.mean()))


def measure(sample: Sample) -> tuple[Health, list[str]]:
    latents, notes, rng = sample.latents, [], np.random.default_rng(sample.seed)
    if min(latents.shape) > LARGEST_SIDE:
        latents = latents[rng.permutation(len(latents))[:LARGEST_SIDE]]
        notes.append(f"The ranks are those of {LARGEST_SIDE:,} random samples, which caps them.")
    centred, whole = _products(latents)
    squares = np.linalg.eigvalsh(whole)[::-1]
    singular = np.sqrt(squares[squares > 8 * np.finfo(float).eps * squares[0]])
    shares, varies = singular / singular.sum(), changing(latents).any()
    if not shares.size:
        notes.append("The ranks are undefined: every latent is 0.")
    elif not varies:
        notes.append("The participation ratio is undefined: no latent ever changes.")
    return Health(
        units=latents.shape[1],
        effective_rank=float(np.exp(entr(shares).sum())) if shares.size else None,
        srank=int((shares.cumsum() < SRANK_SHARE - 1e-12).sum()) + 1 if shares.size else None,
        participation_ratio=float(centred.trace() ** 2 / (centred**2).sum()) if varies else None,
        dormant=_dormant(sample.latents),
    ), notes
