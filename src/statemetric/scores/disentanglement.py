"""Whether each true factor lives in one latent: MIG (Chen et al. 2018) and DCI (Eastwood and
Williams 2018), computed as Michlo et al.'s library does."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import entr

from statemetric.scores.factors import MOST_CLASSES, Factor, Factors, as_factors
from statemetric.scores.splits import Groups

Matrix = NDArray[np.float64]
BINS = 20
TRAINING_ROWS, TEST_ROWS, FEWEST_ROWS_FOR_DCI = 1000, 500, 10
LUCK_IN_BLOCKS = 0.2  # the R² that an unrelated drift may reach in a few blocks of time
WIDE, CHOSEN_LATENTS = 256, 64  # boosting's time grows with the latents, for every class


@dataclass(frozen=True)
class DCI:
    disentanglement: float | None
    completeness: float | None
    informativeness: float | None  # held-out accuracy, or R² (at least 0) for a real-valued factor


def _binned(values: NDArray[Any]) -> NDArray[np.int64]:
    return np.digitize(values, np.linspace(values.min(), values.max(), BINS + 1)[1:-1])


def _classes(factor: Factor) -> NDArray[np.int64]:
    values = factor.values
    return np.unique(values, return_inverse=True)[1] if factor.is_discrete else _binned(values)


def _entropy(labels: NDArray[np.int64]) -> float:
    return float(entr(np.bincount(labels) / len(labels)).sum())


def varying(table: NDArray[Any]) -> NDArray[Any]:
    changes = table.max(0) > table.min(0)
    return table if changes.all() else table[:, changes]


def _changing(factors: Any, rows: int) -> list[Factor]:
    return [factor for factor in as_factors(factors, rows) if factor.count > 1]


def mutual_information(latents: Matrix, factors: Any) -> Matrix:
    """(latents, factors), in nats. scikit-learn's is much slower: benchmarks/scikit_learn.py."""
    classes = [(c, _entropy(c)) for c in map(_classes, as_factors(factors, len(latents)))]
    rows = []
    for first in range(0, latents.shape[1], 16):  # a column alone would waste the cache
        for latent in np.array(latents[:, first : first + 16].copy().T, np.float64, order="C"):
            own = _entropy(bins := _binned(latent))
            rows.append([own + h - _entropy(labels * BINS + bins) for labels, h in classes])
    return np.array(rows)


def mig(latents: Matrix, factors: Any) -> float:
    latents, factors = varying(latents), tuple(_changing(factors, len(latents)))
    information = np.vstack([mutual_information(latents, factors), np.zeros(len(factors))])
    second, first = np.sort(information, axis=0)[-2:]
    return float(np.mean((first - second) / [_entropy(_classes(f)) for f in factors]))


def concentration(importance: Matrix) -> float:
    """1 if each row has its weight in one column, 0 if spread evenly. Rows count by weight."""
    if importance.shape[1] == 1:
        return 1.0
    shares = (importance + 1e-11) / (importance + 1e-11).sum(1, keepdims=True)
    focus = 1 - entr(shares).sum(1) / np.log(importance.shape[1])
    return float(np.average(focus, weights=importance.sum(1) if importance.any() else None))


def dci(latents: Matrix, factors: Any, seed: int, groups: Groups | None = None) -> DCI:
    """With `groups`, whole episodes or blocks are held out."""
    from sklearn.ensemble import GradientBoostingClassifier, GradientBoostingRegressor

    latents, factors = varying(latents), _changing(factors, len(latents))
    rng = np.random.default_rng(seed)
    rows = rng.permutation(len(latents))[: TRAINING_ROWS + TEST_ROWS]
    train, test = np.split(rows, [len(rows) * TRAINING_ROWS // (TRAINING_ROWS + TEST_ROWS)])
    if groups is not None and (folds := groups[rows].folds(3, rng)) is not None:
        train, test = rows[folds != 2][:TRAINING_ROWS], rows[folds == 2]
    held_out = Groups.unordered(test) if groups is None else groups[test]
    luck = LUCK_IN_BLOCKS if held_out.blocks.max() >= 0 else 2 / len(test)
    # Trees work in single precision, and take values within 1e-7 of each other for equal.
    mean, deviation = latents.mean(0), latents.std(0)
    x, x_test = ((latents[part] - mean) / deviation for part in (train, test))
    importance, accuracy = np.zeros((latents.shape[1], len(factors))), []
    above_chance = False
    for column, factor in enumerate(factors):
        discrete = bool(factor.words) or (factor.is_discrete and 2 * factor.count <= len(train))
        values = factor.values
        target = _classes(factor) if discrete else (values - values.mean()) / values.std()
        if np.ptp(target[train]) == 0:
            accuracy.append(float(np.mean(target[test] == target[train][0])))
            continue
        kind = GradientBoostingClassifier if discrete else GradientBoostingRegressor
        used = np.arange(latents.shape[1])
        if len(used) > WIDE:
            shared = mutual_information(x, (replace(factor, values=factor.values[train]),))
            used = np.argsort(-shared[:, 0], kind="stable")[:CHOSEN_LATENTS]
        model = kind(random_state=seed % 2**32).fit(x[:, used], target[train])
        importance[used, column] = np.abs(np.nan_to_num(model.feature_importances_))
        truth, predicted = target[test], model.predict(x_test[:, used])
        if discrete:
            accuracy.append(float(np.mean(truth == predicted)))
            chance = np.bincount(truth).max() / len(test)
            above_chance |= accuracy[-1] > chance + 2 * np.sqrt(chance * (1 - chance) / len(test))
        else:
            accuracy.append(max(held_out.r_squared(truth[:, None], predicted[:, None]) or 0, 0.0))
            above_chance |= accuracy[-1] > luck
    informativeness = float(np.mean(accuracy))
    if not above_chance:  # the importances then only show how the trees overfitted
        return DCI(0.0, 0.0, informativeness)
    return DCI(concentration(importance), concentration(importance.T), informativeness)


def _listed(factors: Iterable[Factor]) -> str:
    return ", ".join(factor.name for factor in factors)


def scores_and_notes(
    latents: Matrix, factors: Factors, groups: Groups | None, with_dci: bool, seed: int
) -> tuple[dict[str, float | DCI | None], list[str]]:
    """`mig` and `dci`, and how each factor was treated."""
    result: dict[str, float | DCI | None] = {"mig": None}
    if with_dci:
        result["dci"] = DCI(None, None, None)
    changing = _changing(factors, len(latents))
    if not latents.size or not changing:
        return result, ["MIG and DCI are undefined: the latents or the factors never change."]
    notes = []
    if constant := _listed(factor for factor in factors if factor.count == 1):
        notes.append(f"Factors that never change are left out of MIG and DCI: {constant}.")
    if real := _listed(factor for factor in changing if not factor.is_discrete):
        notes.append(
            f"Factors {real} are real-valued: MIG cuts each into {BINS} bins, "
            "and DCI uses regression."
        )
    result["mig"] = mig(latents, factors)
    if with_dci and len(latents) < FEWEST_ROWS_FOR_DCI:
        notes.append(f"DCI needs at least {FEWEST_ROWS_FOR_DCI} samples.")
    elif with_dci:
        # Categories cannot be regressed on, and boosting grows a hundred trees for every class.
        most = min(MOST_CLASSES, len(latents) // 2)
        many = [factor for factor in changing if factor.words and factor.count > most]
        if many:
            notes.append(f"Factors of over {most} categories are left out of DCI: {_listed(many)}.")
        if kept := tuple(factor for factor in changing if factor not in many):
            result["dci"] = dci(latents, kept, seed, groups)
            if latents.shape[1] > WIDE:
                notes.append(
                    f"There are over {WIDE} latents, so DCI fits each factor on the "
                    f"{CHOSEN_LATENTS} with the most mutual information."
                )
    return result, notes
