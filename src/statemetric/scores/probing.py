"""Fit scikit-learn's linear and nearest-neighbour models, and score them on held-out groups."""

import warnings
from collections.abc import Sequence
from typing import Any, NotRequired, TypedDict

import numpy as np
from numpy.typing import NDArray

from statemetric.scores.factors import MOST_CLASSES
from statemetric.scores.inputs import changing
from statemetric.scores.references import Indices
from statemetric.scores.splits import Groups

FOLDS, FEWEST_ROWS, ENOUGH_TESTED, MOST_TESTED, NEIGHBOURS = 4, 12, 400, 2000, 5
ENOUGH_GROUPS = 8  # in a few, two unrelated random walks often agree by luck
PENALTIES = np.array([1e-6, 1e-4, 1e-2, 1e-1, 1.0, 10.0, 1e3])  # per training sample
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


def _ridge(x: Matrix, y: Matrix, penalties: Matrix, x_test: Matrix) -> Matrix:
    """With a penalty for each column of `y`."""
    from sklearn.linear_model import Ridge

    # Ridge factorises once per column if the penalties differ, so large fits go penalty by penalty.
    batches = penalties if len(penalties) * min(x.shape) > 50_000 else np.zeros(len(penalties))
    predicted = np.empty((len(x_test), len(penalties)))
    for own in batches == np.unique(batches)[:, None]:
        model = Ridge(penalties[own] * len(x)).fit(x, y[:, own])
        predicted[:, own] = model.predict(x_test).reshape(len(x_test), -1)
    return predicted


def _tuned_ridge(x: Matrix, y: Matrix, folds: Indices, x_test: Matrix) -> Matrix:
    """Each column gets the penalty that does best on one of the training folds."""
    valid, tiled = folds == folds.max(), np.tile(y, len(PENALTIES))
    tried = _ridge(x[~valid], tiled[~valid], PENALTIES.repeat(y.shape[1]), x[valid])
    errors = np.square(tried - tiled[valid]).sum(0).reshape(len(PENALTIES), -1)
    return _ridge(x, y, PENALTIES[errors.argmin(0)], x_test)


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
    inputs: Matrix, targets: Sequence[Target], folds: Indices, test: Indices
) -> list[Target]:
    """For each target, the linear and the neighbours' prediction, fitted on the other folds."""
    from scipy.stats import mode
    from sklearn.neighbors import NearestNeighbors

    train = np.flatnonzero(folds != folds[test[0]])
    search = NearestNeighbors(n_neighbors=min(NEIGHBOURS, len(train)), algorithm="brute")
    near = train[search.fit(inputs[train]).kneighbors(inputs[test], return_distance=False)]
    deviation = inputs.std(0)
    x, x_test = inputs[train] / deviation, inputs[test] / deviation
    if numbers := [target for target in targets if target.ndim == 2]:
        together = _tuned_ridge(x, np.hstack(numbers)[train], folds[train], x_test)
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

    if truth.ndim == 2:
        linear, nearest = (groups.r_squared(truth, own) for own in predicted)
        if linear is not None:
            return Probe(linear=linear, nearest=nearest, chance=0.0, measure="r2")
    elif len(classes := np.unique(truth)) > 1:
        f1 = [float(f1_score(truth, own, labels=classes, average="macro")) for own in predicted]
        return Probe(linear=f1[0], nearest=f1[1], chance=1 / len(classes), measure="f1")
    return _undefined(truth, "it is constant in the held-out samples")


def probe(
    inputs: NDArray[Any], targets: Sequence[Target], groups: Groups, seed: int
) -> list[Probe]:
    """How well the inputs predict each target, in groups of samples that the fit did not see."""
    inputs = inputs.compress(changing(inputs), 1)  # indexing would leave it in column order
    folds = groups.folds(FOLDS, np.random.default_rng(seed))
    if folds is None or len(folds) < FEWEST_ROWS:
        reason = f"a probe needs {FEWEST_ROWS} samples, from {FOLDS} states or blocks of time"
        return [_undefined(target, reason) for target in targets]
    if not inputs.size:
        return [_undefined(target, "the encoder is collapsed") for target in targets]
    tests: list[Indices] = []
    for fold in reversed(range(FOLDS)):  # the largest group is held out last
        tests.append(np.flatnonzero(folds == fold)[:MOST_TESTED])
        tested = np.concatenate(tests)
        if len(tested) >= ENOUGH_TESTED and len(set(groups.labels[tested])) >= ENOUGH_GROUPS:
            break
    centred = inputs - inputs.mean(0, dtype=np.float64)
    centred /= max(centred.max(), -centred.min())
    found = [_undefined(target, f"it has over {MOST_CLASSES} categories") for target in targets]
    fitted = {i: y for i, y in enumerate(targets) if y.ndim == 2 or len(set(y)) <= MOST_CLASSES}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The number of unique classes")
        by_test = [_predictions(centred, list(fitted.values()), folds, test) for test in tests]
        for i, *parts in zip(fitted, *by_test, strict=True):
            found[i] = _scored(targets[i][tested], groups[tested], *np.concatenate(parts, 1))
    return found
