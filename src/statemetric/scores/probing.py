"""Fitting on some groups of rows, and predicting the others."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from statemetric.scores import predictors
from statemetric.scores.factors import MOST_CLASSES
from statemetric.scores.predictors import Matrix
from statemetric.scores.references import Indices
from statemetric.scores.sample import changing

FOLDS, FEWEST_ROWS, ENOUGH_TESTED, MOST_TESTED = 4, 12, 400, 2000
PENALTIES = (1e-6, 1e-4, 1e-2, 1e-1, 1.0, 10.0, 1e3)
Probe = dict[str, Any]


@dataclass(frozen=True)
class Target:
    values: NDArray[Any]  # (rows, numbers), or one class per row

    @property
    def is_category(self) -> bool:
        return self.values.ndim == 1


def most_rows(width: int) -> int:
    """A fit costs rows × width², until it has fewer rows than units."""
    return int(np.clip(8e10 / width**2, 4000, 20_000))


def folds_of(groups: Indices, rng: np.random.Generator) -> Indices:
    """Each row's fold. Groups stay whole, and are dealt out by size, so that folds are alike."""
    _, group, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    order = rng.permutation(len(sizes))
    order = order[np.argsort(-sizes[order], kind="stable")]
    return (np.argsort(order) % FOLDS)[group]


def _splits(folds: Indices) -> Iterator[tuple[Indices, Indices]]:
    """(known, held out), for one fold after another until enough rows have been held out."""
    tested = 0
    for fold in range(FOLDS - 1, -1, -1):  # the largest group is held out last
        held = np.flatnonzero(folds == fold)[:MOST_TESTED]
        yield np.flatnonzero(folds != fold), held
        if (tested := tested + len(held)) >= ENOUGH_TESTED:
            return


def _tuned_ridge(known: Matrix, targets: Matrix, folds: Indices, asked: Matrix) -> Matrix:
    """Each column gets the penalty that does best on one of the known folds."""
    inner = folds == folds.max()
    tried = predictors.ridge(known[~inner], targets[~inner], known[inner], PENALTIES)
    best = np.square(tried - targets[inner]).sum(1).argmin(0)
    used, index = np.unique(best, return_inverse=True)
    found = predictors.ridge(known, targets, asked, [PENALTIES[i] for i in used])
    return found[index, :, np.arange(len(index))].T


def _predictions(
    inputs: Matrix, targets: Sequence[Target], folds: Indices
) -> Iterator[list[tuple[NDArray[Any], ...]]]:
    """For each split, and in it for each target: the truth, the linear guess, the neighbours'.

    The inputs are centred.
    """
    standard = inputs / np.sqrt(np.einsum("ij,ij->j", inputs, inputs) / len(inputs))
    numbers = [target.values for target in targets if not target.is_category]
    for known, held in _splits(folds):
        near = known[predictors.neighbours(inputs[known], inputs[held])]
        fitted, asked = standard[known], standard[held]
        if numbers:
            together = _tuned_ridge(fitted, np.hstack(numbers)[known], folds[known], asked)
            guesses = iter(np.split(together, np.cumsum([n.shape[1] for n in numbers]), 1))
        yield [
            (y[held], predictors.logistic(fitted, y[known], asked), predictors.commonest(y[near]))
            if y.ndim == 1
            else (y[held], next(guesses), y[near].mean(1))
            for y in (target.values for target in targets)
        ]


def _blank(target: Target, reason: str) -> Probe:
    scores = dict.fromkeys(("linear", "nearest", "chance"))
    return scores | {"measure": "f1" if target.is_category else "r2", "reason": reason}


def _scored(target: Target, truth: NDArray[Any], linear: Any, nearest: Any) -> Probe:
    if not changing(truth.astype(float)).any():
        return _blank(target, "it never changes in the rows held out")
    score = predictors.macro_f1 if target.is_category else predictors.r_squared
    return {
        "linear": score(truth, linear),
        "nearest": score(truth, nearest),
        "chance": 1 / len(np.unique(truth)) if target.is_category else 0.0,
        "measure": "f1" if target.is_category else "r2",
    }


def _obstacle(target: Target, inputs: NDArray[Any], folds: Indices) -> str | None:
    if len(folds) < FEWEST_ROWS or folds.max() < FOLDS - 1:
        return f"a probe needs {FEWEST_ROWS} rows, from {FOLDS} states or stretches of time"
    if not inputs.size:
        return "the encoder is collapsed"
    if target.is_category and len(np.unique(target.values)) > MOST_CLASSES:
        return f"it has over {MOST_CLASSES} categories"
    return None


def probe(inputs: NDArray[Any], targets: Sequence[Target], folds: Indices) -> list[Probe]:
    """How well each target is read from the inputs, in rows that the fit did not see."""
    inputs = inputs.compress(changing(inputs), 1)  # indexing would leave it in column order
    obstacles = [_obstacle(target, inputs, folds) for target in targets]
    possible = [target for target, why in zip(targets, obstacles, strict=True) if not why]
    splits = []
    if possible:
        centred = inputs - inputs.mean(0, dtype=np.float64)
        centred /= max(centred.max(), -centred.min())
        splits = list(_predictions(centred, possible, folds))
    pooled = (map(np.concatenate, zip(*own, strict=True)) for own in zip(*splits, strict=True))
    return [
        _blank(target, why) if why else _scored(target, *next(pooled))
        for target, why in zip(targets, obstacles, strict=True)
    ]
