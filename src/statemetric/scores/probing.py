"""Fit linear and nearest-neighbour models, and score them on held-out groups."""

import warnings
from collections.abc import Sequence
from typing import Any, NotRequired, TypedDict

import numpy as np
from numpy.typing import NDArray

from statemetric.limits import check_memory
from statemetric.scores.factors import MOST_CLASSES
from statemetric.scores.health import LARGEST_SIDE
from statemetric.scores.inputs import changing, moderated
from statemetric.scores.references import Indices
from statemetric.scores.splits import Groups

FOLDS, TUNING_FOLDS, FEWEST_ROWS, NEIGHBOURS = 4, 8, 12, 5
PENALTIES = np.r_[np.logspace(-12, -7, 6), np.logspace(-6, 3, 19)]  # per training sample
BYTES_PROBED = 100  # for each number that a probe sees, with its copies
Matrix = NDArray[np.float64]
Target = NDArray[Any]  # (samples, columns) of numbers, or (samples,) of classes


class Probe(TypedDict):
    linear: float | None
    nearest: float | None
    chance: float | None
    measure: str  # "r2" or "f1"
    reason: NotRequired[str]  # why it is undefined


def most_rows(width: int) -> int:
    """A fit costs samples × width², until it has fewer samples than units."""
    return int(np.clip(8e10 / width**2, 4000, 20_000))


def check_room(rows: int, width: int, probed: bool = True, extra: int = 0) -> None:
    """Refuse latents whose copies, Gram matrices and probes would not fit beside `extra` bytes."""
    grams = 4 * 8 * min(rows, width, LARGEST_SIDE) ** 2
    copies = width * (8 * rows + probed * BYTES_PROBED * min(rows, most_rows(width)))
    check_memory(
        extra + grams + copies,
        f"A table of {rows:,} rows and {width:,} units",
        "Give fewer rows, or a narrower layer.",
    )


def _ridge_path(x: Matrix, y: Matrix, x_test: Matrix) -> Matrix:
    """(penalties, test samples, columns): what scikit-learn's `Ridge` predicts with each penalty.

    One factorisation serves them all, which is much faster: benchmarks/scikit_learn.py.
    """
    mean, level, wide = x.mean(0), y.mean(0), x.shape[1] > len(x)
    x, y, x_test = x - mean, y - level, x_test - mean
    squares, axes = np.linalg.eigh(x @ x.T if wide else x.T @ x)
    left, right = (x_test @ x.T, y) if wide else (x_test, x.T @ y)
    shrunk = 1 / (np.maximum(squares, 0) + len(x) * PENALTIES[:, None])
    return left @ axes @ (shrunk[..., None] * (axes.T @ right)) + level


def _tuned_ridge(
    x: Matrix, y: Matrix, groups: Groups, x_test: Matrix, rng: np.random.Generator
) -> Matrix:
    """Each column gets the penalty that does best on groups held out of the training samples."""
    errors = [
        np.square(_ridge_path(x[train], y[train], x[valid]) - y[valid]).sum(1)
        for train, valid in groups.splits(TUNING_FOLDS, rng)
    ]
    best = np.sum(errors, 0).argmin(0)
    return _ridge_path(x, y, x_test)[best, :, np.arange(len(best))].T


def _logistic(x: Matrix, y: Indices, x_test: Matrix) -> Indices:
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression

    if np.ptp(y) == 0:
        return np.full(len(x_test), y[0])
    # Macro F1 counts a rare class as much as a common one, so the fit does too.
    model = LogisticRegression(class_weight="balanced", tol=1e-3)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return model.fit(x.astype(np.float32), y).predict(x_test.astype(np.float32))


def _predictions(
    inputs: Matrix,
    targets: Sequence[Target],
    groups: Groups,
    split: tuple[Indices, Indices],
    rng: np.random.Generator,
) -> list[Target]:
    """For each target, the linear and the neighbours' prediction of the held-out samples."""
    from scipy.stats import mode
    from sklearn.neighbors import NearestNeighbors

    train, test = split
    search = NearestNeighbors(n_neighbors=min(NEIGHBOURS, len(train)), algorithm="brute")
    near = train[search.fit(inputs[train]).kneighbors(inputs[test], return_distance=False)]
    deviation = inputs.std(0)
    x, x_test = inputs[train] / deviation, inputs[test] / deviation
    if numbers := [target for target in targets if target.ndim == 2]:
        together = _tuned_ridge(x, np.hstack(numbers)[train], groups[train], x_test, rng)
        linear = iter(np.split(together, np.cumsum([y.shape[1] for y in numbers]), 1))
    return [
        np.stack([next(linear), y[near].mean(1)])
        if y.ndim == 2
        else np.stack([_logistic(x, y[train], x_test), mode(y[near], 1).mode])
        for y in targets
    ]


def _undefined(target: Target, reason: str) -> Probe:
    measure = "r2" if target.ndim == 2 else "f1"
    return Probe(linear=None, nearest=None, chance=None, measure=measure, reason=reason)


def _scored(truth: Target, groups: Groups, *predicted: Target) -> Probe:
    from sklearn.metrics import f1_score

    if not groups.varies(truth):
        where = "each held-out block" if np.ptp(truth, 0).any() else "the held-out samples"
        return _undefined(truth, f"it is constant in {where}")
    if truth.ndim == 2:
        linear, nearest = (groups.r_squared(truth, own) for own in predicted)
        return Probe(linear=linear, nearest=nearest, chance=0.0, measure="r2")
    f1 = [f1_score(truth, own, labels=np.unique(truth), average="macro") for own in predicted]
    linear, nearest = map(float, f1)
    return Probe(linear=linear, nearest=nearest, chance=groups.chance_f1(truth), measure="f1")


def probe(
    inputs: NDArray[Any], targets: Sequence[Target], groups: Groups, seed: int
) -> list[Probe]:
    """How well the inputs predict each target, in groups of samples that the fit did not see."""
    inputs = inputs.compress(changing(inputs), 1)  # indexing would leave it in column order
    if len(groups) < FOLDS or len(inputs) < FEWEST_ROWS:
        reason = f"a probe needs {FEWEST_ROWS} samples, from {FOLDS} states or blocks of time"
        return [_undefined(target, reason) for target in targets]
    if not inputs.size:
        return [_undefined(target, "the encoder is collapsed") for target in targets]
    splits = list(groups.splits(FOLDS, rng := np.random.default_rng(seed)))
    tested = np.concatenate([test for _, test in splits])
    centred = inputs - inputs.mean(0, dtype=np.float64)
    targets = [moderated(y.astype(float))[0] if y.ndim == 2 else y for y in targets]
    found = [_undefined(target, f"it has over {MOST_CLASSES} categories") for target in targets]
    fitted = {i: y for i, y in enumerate(targets) if y.ndim == 2 or len(set(y)) <= MOST_CLASSES}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The number of unique classes")
        by_split = [_predictions(centred, [*fitted.values()], groups, own, rng) for own in splits]
        for i, *parts in zip(fitted, *by_split, strict=True):
            found[i] = _scored(targets[i][tested], groups[tested], *np.concatenate(parts, 1))
    return found
