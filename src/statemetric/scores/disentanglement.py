"""Whether each true factor lives in one latent: MIG (Chen et al. 2018) and DCI (Eastwood and
Williams 2018), computed as Michlo et al.'s library does."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import entr

from statemetric.errors import listed
from statemetric.scores.factors import MOST_CLASSES, Factor, Factors, as_factors
from statemetric.scores.splits import Groups

Matrix = NDArray[np.float64]
BINS = 20
TRAINING_ROWS, TEST_ROWS, FEWEST_ROWS_FOR_DCI = 1000, 500, 10
LUCK_IN_BLOCKS = 0.2  # the R² that an unrelated drift may reach in a few blocks of time
WIDE, CHOSEN_LATENTS = 256, 64  # boosting's time grows with the latents, for every class
DCI = ("disentanglement", "completeness", "informativeness")


def _binned(values: NDArray[Any]) -> NDArray[np.int64]:
    return np.digitize(values, np.linspace(values.min(), values.max(), BINS + 1)[1:-1])


def _classes(factor: Factor) -> NDArray[np.int64]:
    values = factor.values
    return np.unique(values, return_inverse=True)[1] if factor.is_discrete else _binned(values)


def _entropy(labels: NDArray[np.int64]) -> float:
    return float(entr(np.bincount(labels) / len(labels)).sum())


def mutual_information(latents: Matrix, factors: Any) -> Matrix:
    """(latents, factors), in nats. scikit-learn's is much slower: benchmarks/scikit_learn.py."""
    classes = [(c, _entropy(c)) for c in map(_classes, as_factors(factors, len(latents)))]
    rows = []
    for latent in latents.T:
        own = _entropy(bins := _binned(latent.astype(np.float64)))
        rows.append([own + h - _entropy(labels * BINS + bins) for labels, h in classes])
    return np.array(rows)


def mig(latents: Matrix, factors: Any) -> float:
    factors = tuple(factor for factor in as_factors(factors, len(latents)) if factor.count > 1)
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


def dci(latents: Matrix, factors: Any, seed: int, groups: Groups | None = None) -> list[float]:
    """In the order of `DCI`; informativeness is held-out accuracy, or R² for real values.

    No latent and no factor may be constant. With `groups`, whole episodes or blocks are held out.
    """
    from sklearn.ensemble import GradientBoostingClassifier, GradientBoostingRegressor

    factors, rng = as_factors(factors, len(latents)), np.random.default_rng(seed)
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
    if not above_chance:  # the importances then only show how the trees overfitted
        return [0.0, 0.0, float(np.mean(accuracy))]
    return [concentration(importance), concentration(importance.T), float(np.mean(accuracy))]


def scores_and_notes(
    latents: Matrix, factors: Factors, groups: Groups | None, with_dci: bool, seed: int
) -> tuple[dict[str, Any], list[str]]:
    """`mig` and `dci` of latents that are not constant, and how each factor was treated."""
    result: dict[str, Any] = {"mig": None} | ({"dci": dict.fromkeys(DCI)} if with_dci else {})
    changing, notes = [factor for factor in factors if factor.count > 1], []
    if not latents.size or not changing:
        return result, ["MIG and DCI are undefined: the latents or the factors never change."]
    if constant := listed(factor.name for factor in factors if factor.count == 1):
        notes.append(f"Factors that never change are left out of MIG and DCI: {constant}.")
    if real := listed(factor.name for factor in changing if not factor.is_discrete):
        notes.append(f"Factors {real} are real-valued: MIG uses {BINS} bins, and DCI regression.")
    result["mig"] = mig(latents, factors)
    if not with_dci:
        return result, notes
    if len(latents) < FEWEST_ROWS_FOR_DCI:
        return result, [*notes, f"DCI needs at least {FEWEST_ROWS_FOR_DCI} samples."]
    # Categories cannot be regressed on, and boosting grows a hundred trees for every class.
    most = min(MOST_CLASSES, len(latents) // 2)
    if many := [factor.name for factor in changing if factor.words and factor.count > most]:
        notes.append(f"Factors of over {most} categories are left out of DCI: {listed(many)}.")
    if kept := tuple(factor for factor in changing if factor.name not in many):
        result["dci"] = dict(zip(DCI, dci(latents, kept, seed, groups), strict=True))
        if latents.shape[1] > WIDE:
            notes.append(
                f"There are over {WIDE} latents, so DCI fits each factor on the "
                f"{CHOSEN_LATENTS} with the most mutual information."
            )
    return result, notes
