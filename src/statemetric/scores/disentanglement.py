"""Whether each true factor lives in one latent: MIG (Chen et al. 2018) and DCI (Eastwood and
Williams 2018), computed as Michlo et al.'s library does."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import entr

Matrix = NDArray[np.float64]
BINS = 20
MOST_CLASSES = 50
TRAINING_ROWS, TEST_ROWS = 1000, 500


def is_discrete(factor: NDArray[Any]) -> bool:
    """Whole numbers with few values, or a few values that each come up again and again."""
    count = len(np.unique(factor))
    whole = bool((factor == np.round(factor)).all())
    return count <= MOST_CLASSES and (whole or 5 * count <= len(factor))


def _binned(values: NDArray[Any]) -> NDArray[np.int64]:
    return np.digitize(values, np.linspace(values.min(), values.max(), BINS + 1)[1:-1])


def _classes(factor: NDArray[Any]) -> NDArray[np.int64]:
    return np.unique(factor, return_inverse=True)[1] if is_discrete(factor) else _binned(factor)


def _entropy(labels: NDArray[np.int64]) -> float:
    return float(entr(np.bincount(labels) / len(labels)).sum())


def varying(table: NDArray[Any]) -> NDArray[Any]:
    return table[:, table.max(0) > table.min(0)]


def mutual_information(latents: Matrix, factors: NDArray[Any]) -> Matrix:
    """(latents, factors), in nats."""
    classes = [(labels := _classes(factor), _entropy(labels)) for factor in factors.T]
    rows = []
    for latent in latents.T:
        bins = _binned(latent.astype(np.float64))
        own = _entropy(bins)
        rows.append([own + h - _entropy(labels * BINS + bins) for labels, h in classes])
    return np.array(rows)


def mig(latents: Matrix, factors: NDArray[Any]) -> float:
    latents, factors = varying(latents), varying(factors)
    information = np.vstack([mutual_information(latents, factors), np.zeros(factors.shape[1])])
    second, first = np.sort(information, axis=0)[-2:]
    return float(np.mean((first - second) / [_entropy(_classes(f)) for f in factors.T]))


def concentration(importance: Matrix) -> float:
    """1 if each row has its weight in one column, 0 if spread evenly. Rows count by weight."""
    if importance.shape[1] == 1:
        return 1.0
    shares = (importance + 1e-11) / (importance + 1e-11).sum(1, keepdims=True)
    focus = 1 - entr(shares).sum(1) / np.log(importance.shape[1])
    return float(np.average(focus, weights=importance.sum(1) if importance.any() else None))


def dci(latents: Matrix, factors: NDArray[Any], seed: int) -> dict[str, float]:
    """Informativeness is accuracy on held-out rows, or R² (at least 0) for a real-valued factor."""
    from sklearn.ensemble import GradientBoostingClassifier, GradientBoostingRegressor

    latents, factors = varying(latents), varying(factors)
    rows = np.random.default_rng(seed).permutation(len(latents))[: TRAINING_ROWS + TEST_ROWS]
    train, test = np.split(rows, [len(rows) * TRAINING_ROWS // (TRAINING_ROWS + TEST_ROWS)])
    # Trees work in single precision, and take values within 1e-7 of each other for equal.
    latents = (latents - latents.mean(0)) / latents.std(0)
    importance, accuracy = np.zeros((latents.shape[1], factors.shape[1])), []
    for column, factor in enumerate(factors.T):
        discrete = is_discrete(factor) and 2 * len(np.unique(factor)) <= len(train)
        target = _classes(factor) if discrete else (factor - factor.mean()) / factor.std()
        if np.ptp(target[train]) == 0:
            accuracy.append(float(np.mean(target[test] == target[train][0])))
            continue
        kind = GradientBoostingClassifier if discrete else GradientBoostingRegressor
        model = kind(random_state=seed % 2**32).fit(latents[train], target[train])
        importance[:, column] = np.abs(np.nan_to_num(model.feature_importances_))
        accuracy.append(max(float(model.score(latents[test], target[test])), 0.0))
    return {
        "disentanglement": concentration(importance),
        "completeness": concentration(importance.T),
        "informativeness": float(np.mean(accuracy)),
    }
