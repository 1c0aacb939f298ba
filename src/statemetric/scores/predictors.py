"""The small models that probes fit, and how their predictions are scored."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import cho_factor, cho_solve

Matrix = NDArray[np.float64]
Labels = NDArray[np.int64]
NEIGHBOURS, LOGISTIC_STEPS, ASKED_AT_ONCE = 5, 100, 128


def ridge(known: Matrix, targets: Matrix, asked: Matrix, penalties: Sequence[float]) -> Matrix:
    """(penalties, rows asked, targets), with a free intercept. A penalty is per known row."""
    centre, level = known.mean(0), targets.mean(0)
    known, asked, targets = known - centre, asked - centre, targets - level
    if len(known) >= known.shape[1]:
        gram, right, left = known.T @ known, known.T @ targets, asked
    else:
        gram, right, left = known @ known.T, targets, asked @ known.T
    diagonal, found = gram.diagonal().copy(), []
    for penalty in penalties:
        np.fill_diagonal(gram, diagonal + penalty * len(known))
        found.append(left @ cho_solve(cho_factor(gram, check_finite=False), right) + level)
    return np.array(found)


def logistic(known: Matrix, labels: Labels, asked: Matrix) -> Labels:
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression

    if np.ptp(labels) == 0:
        return np.full(len(asked), labels[0])
    # Macro F1 counts a rare class as much as a common one, so the fit does too.
    model = LogisticRegression(class_weight="balanced", max_iter=LOGISTIC_STEPS, tol=1e-3)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.filterwarnings("ignore", "The number of unique classes")
        return model.fit(known.astype(np.float32), labels).predict(asked.astype(np.float32))


def neighbours(known: Matrix, asked: Matrix) -> Labels:
    """(rows asked, neighbours): the nearest known rows, by Euclidean distance."""
    count, lengths = min(NEIGHBOURS, len(known)), np.einsum("ij,ij->i", known, known)
    found = np.empty((len(asked), count), np.int64)
    for first in range(0, len(asked), ASKED_AT_ONCE):
        part = slice(first, first + ASKED_AT_ONCE)
        found[part] = np.argpartition(lengths - 2 * asked[part] @ known.T, count - 1)[:, :count]
    return found


def commonest(labels: Labels) -> Labels:
    """Of each row."""
    return (labels[..., None] == np.arange(labels.max() + 1)).sum(1).argmax(1)


def r_squared(truth: NDArray[Any], predicted: NDArray[Any]) -> float:
    """Several columns count by their variance."""
    return float(1 - np.square(truth - predicted).sum() / np.square(truth - truth.mean(0)).sum())


def macro_f1(truth: Labels, predicted: Labels) -> float:
    """The mean over the classes that occur in `truth`."""
    classes = np.unique(truth)[:, None]
    real, said = truth == classes, predicted == classes
    return float(np.mean(2 * (real & said).sum(1) / (real.sum(1) + said.sum(1))))
