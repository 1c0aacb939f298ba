"""Fit linear, nearest-neighbour and small neural models, and score them on held-out groups."""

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
WEIGHT_PENALTY = 0.3  # scikit-learn's alpha; without it, a wide input is memorised
HIDDEN, RATE, BATCH, UPDATES_PER_ROUND, MOST_ROUNDS = (64, 64), 3e-3, 128, 40, 50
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


def tuned_ridge(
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


def mlp(x: Matrix, y: Matrix, groups: Groups, x_test: Matrix, rng: np.random.Generator) -> Matrix:
    """A running mean of the network's predictions, at its best on groups held out of training.

    scikit-learn's own early stopping would hold out single samples, whose neighbours in time leak.
    """
    from sklearn.neural_network import MLPRegressor

    train, valid = next(groups.splits(TUNING_FOLDS, rng))
    seed, level, scale = int(rng.integers(2**31)), y.mean(0), np.sqrt(y.var(0).mean()) or 1.0
    model = MLPRegressor(
        hidden_layer_sizes=HIDDEN,
        learning_rate_init=RATE,
        alpha=WEIGHT_PENALTY,
        batch_size=BATCH,
        random_state=seed,
    )
    y, asked = (y - level) / scale, np.r_[x[valid], x_test].astype(np.float32)
    means, errors = [np.zeros((len(asked), y.shape[1]))], [np.square(y[valid]).mean()]
    while len(errors) <= min(MOST_ROUNDS, 1.5 * np.argmin(errors) + 4):
        rows = rng.choice(train, BATCH * UPDATES_PER_ROUND)
        model.partial_fit(x[rows].astype(np.float32), y[rows].squeeze().astype(np.float32))
        change = model.predict(asked).reshape(len(asked), -1) - means[-1]
        means.append(means[-1] + change * max(1 / len(errors), 0.3))
        errors.append(np.square(means[-1][: len(valid)] - y[valid]).mean())
    return level + scale * means[np.argmin(errors)][len(valid) :]


def predictions(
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
        together = tuned_ridge(x, np.hstack(numbers)[train], groups[train], x_test, rng)
        linear = iter(np.split(together, np.cumsum([y.shape[1] for y in numbers]), 1))
    return [
        np.stack([next(linear), y[near].mean(1)])
        if y.ndim == 2
        else np.stack([_logistic(x, y[train], x_test), mode(y[near], 1).mode])
        for y in targets
    ]


def undefined(target: Target, reason: str) -> Probe:
    measure = "r2" if target.ndim == 2 else "f1"
    return Probe(linear=None, nearest=None, chance=None, measure=measure, reason=reason)


def obstacle(inputs: NDArray[Any], groups: Groups) -> str | None:
    """Why nothing can be predicted from these units, which are those that change."""
    if len(groups) < FOLDS or len(inputs) < FEWEST_ROWS:
        return f"a probe needs {FEWEST_ROWS} samples, from {FOLDS} states or blocks of time"
    return None if inputs.size else "the encoder is collapsed"


def accuracy(truth: Target, groups: Groups, predicted: Target) -> float:
    """R² of numbers, and macro F1 of the classes that occur."""
    if truth.ndim == 2:
        return groups.r_squared(truth, predicted)
    actual, guessed = (own[:, None] == np.unique(truth) for own in (truth, predicted))
    return float(np.mean(2 * (actual & guessed).sum(0) / (actual.sum(0) + guessed.sum(0))))


def scored(truth: Target, groups: Groups, *predicted: Target) -> Probe:
    if not groups.varies(truth):
        where = "each held-out block" if np.ptp(truth, 0).any() else "the held-out samples"
        return undefined(truth, f"it is constant in {where}")
    linear, nearest = (accuracy(truth, groups, own) for own in predicted)
    if truth.ndim == 2:
        return Probe(linear=linear, nearest=nearest, chance=0.0, measure="r2")
    return Probe(linear=linear, nearest=nearest, chance=groups.chance_f1(truth), measure="f1")


def probe(
    inputs: NDArray[Any], targets: Sequence[Target], groups: Groups, seed: int
) -> list[Probe]:
    """How well the inputs predict each target, in groups of samples that the fit did not see."""
    inputs = inputs.compress(changing(inputs), 1)  # indexing would leave it in column order
    if reason := obstacle(inputs, groups):
        return [undefined(target, reason) for target in targets]
    splits = list(groups.splits(FOLDS, rng := np.random.default_rng(seed)))
    tested = np.concatenate([test for _, test in splits])
    centred = inputs - inputs.mean(0, dtype=np.float64)
    targets = [moderated(y.astype(float))[0] if y.ndim == 2 else y for y in targets]
    found = [undefined(target, f"it has over {MOST_CLASSES} categories") for target in targets]
    fitted = {i: y for i, y in enumerate(targets) if y.ndim == 2 or len(set(y)) <= MOST_CLASSES}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The number of unique classes")
        by_split = [predictions(centred, [*fitted.values()], groups, own, rng) for own in splits]
        for i, *parts in zip(fitted, *by_split, strict=True):
            found[i] = scored(targets[i][tested], groups[tested], *np.concatenate(parts, 1))
    return found
