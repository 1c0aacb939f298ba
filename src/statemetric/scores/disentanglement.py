"""Whether each true factor lives in one latent: MIG (Chen et al. 2018) and DCI (Eastwood and
Williams 2018), computed as Michlo et al.'s library does, except that noise scores 0."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import entr

from statemetric.errors import listed
from statemetric.scores.factors import MOST_CLASSES, Factor, as_factors
from statemetric.scores.probes import NEAR_CHANCE, drawn, skill
from statemetric.scores.probing import Probe, probe
from statemetric.scores.splits import Groups
from statemetric.scores.truth import GroundTruth

Matrix = NDArray[np.float64]
BINS = 20
TRAINING_ROWS, TEST_ROWS, FEWEST_ROWS_FOR_DCI = 1000, 500, 10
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


def _gaps(information: Matrix, factors: tuple[Factor, ...]) -> Matrix:
    second, first = np.sort(np.vstack([information, np.zeros(len(factors))]), axis=0)[-2:]
    return (first - second) / [_entropy(_classes(factor)) for factor in factors]


def mig(latents: Matrix, factors: Any) -> float:
    factors = tuple(factor for factor in as_factors(factors, len(latents)) if factor.count > 1)
    return float(_gaps(mutual_information(latents, factors), factors).mean())


def concentration(importance: Matrix) -> float:
    """1 if each row has its weight in one column, 0 if spread evenly. Rows count by weight."""
    if importance.shape[1] == 1:
        return 1.0
    shares = (importance + 1e-11) / (importance + 1e-11).sum(1, keepdims=True)
    focus = 1 - entr(shares).sum(1) / np.log(importance.shape[1])
    return float(np.average(focus, weights=importance.sum(1) if importance.any() else None))


def dci(
    latents: Matrix, factors: Any, seed: int, groups: Groups | None = None, fit: bool = True
) -> list[float]:
    """In the order of `DCI`; informativeness is held-out accuracy, or R² for real values.

    No latent and no factor may be constant. With `groups`, whole episodes or blocks are held out.
    Without `fit`, it gives the scores of a constant guess.
    """
    from sklearn.ensemble import GradientBoostingClassifier, GradientBoostingRegressor

    factors, rng = as_factors(factors, len(latents)), np.random.default_rng(seed)
    rows = rng.permutation(len(latents))[: TRAINING_ROWS + TEST_ROWS]
    train, test = np.split(rows, [len(rows) * TRAINING_ROWS // (TRAINING_ROWS + TEST_ROWS)])
    if groups is not None and len(groups[rows]) >= 3:
        train, test = (rows[part][:TRAINING_ROWS] for part in next(groups[rows].splits(3, rng)))
    held_out = Groups.unordered(test) if groups is None else groups[test]
    # Trees work in single precision, and take values within 1e-7 of each other for equal.
    mean, deviation = latents.mean(0, float), latents.std(0, float)
    x, x_test = ((latents[part] - mean) / deviation for part in (train, test))
    importance, accuracy = np.zeros((latents.shape[1], len(factors))), []
    for column, factor in enumerate(factors):
        discrete = bool(factor.words) or (factor.is_discrete and 2 * factor.count <= len(train))
        values = factor.values
        target = _classes(factor) if discrete else (values - values.mean()) / values.std()
        if not fit or np.ptp(target[train]) == 0:
            accuracy.append(
                discrete and np.mean(target[test] == np.bincount(target[train]).argmax())
            )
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
            accuracy.append(np.mean(truth == predicted))
        else:
            r_squared = held_out.r_squared(truth[:, None], predicted[:, None])
            accuracy.append(held_out.varies(truth) and max(r_squared, 0.0))
    focus = [concentration(own) if own.any() else 0.0 for own in (importance, importance.T)]
    return [*focus, float(np.mean(accuracy))]


def _above_chance(
    factor: Factor, from_all: Probe | None, best: Matrix, groups: Groups, seed: int
) -> bool:
    """Whether a probe predicts the factor, from all latents or else from the `best` one alone.

    Where none does, mutual information and importances only show how the samples happened to fall.
    """
    luck = min(NEAR_CHANCE, 5 / np.sqrt(len(groups)))
    if from_all and "reason" not in from_all and skill(from_all, "linear", "nearest") >= luck:
        return True
    rows = drawn(np.arange(len(best)), 1, seed)
    [alone] = probe(best[rows, None], [factor.target[rows]], groups[rows], seed)
    return "reason" in alone or skill(alone, "linear", "nearest") >= luck


def scores_and_notes(
    latents: Matrix, truth: GroundTruth, probes: dict[str, Probe], with_dci: bool, seed: int
) -> tuple[dict[str, Any], list[str]]:
    """`mig` and `dci` of latents that are not constant, and how each factor was treated."""
    result: dict[str, Any] = {"mig": None} | ({"dci": dict.fromkeys(DCI)} if with_dci else {})
    groups, notes = truth.groups, []
    factors = tuple(factor for factor in truth.factors if groups.varies(factor.values))
    never = "never change" + " within a block of time" * bool(groups.blocks.max() >= 0)
    if not latents.size or not factors:
        return result, [f"MIG and DCI are undefined: the latents or the factors {never}."]
    if constant := listed(factor.name for factor in truth.factors if factor not in factors):
        notes.append(f"Factors that {never} are left out of MIG and DCI: {constant}.")
    if real := listed(factor.name for factor in factors if not factor.is_discrete):
        notes.append(f"Factors {real} are real-valued: MIG uses {BINS} bins, and DCI regression.")
    information = mutual_information(latents, factors)
    predicted = [
        _above_chance(factor, probes.get(factor.name), latents[:, best], groups, seed)
        for factor, best in zip(factors, information.argmax(0), strict=True)
    ]
    if lost := listed(f.name for f, found in zip(factors, predicted, strict=True) if not found):
        notes.append(f"Factors that no probe predicts above chance count 0 in MIG: {lost}.")
    result["mig"] = float(np.mean(_gaps(information, factors) * predicted))
    if not with_dci:
        return result, notes
    if len(latents) < FEWEST_ROWS_FOR_DCI:
        return result, [*notes, f"DCI needs at least {FEWEST_ROWS_FOR_DCI} samples."]
    # Categories cannot be regressed on, and boosting grows a hundred trees for every class.
    most = min(MOST_CLASSES, len(latents) // 2)
    if many := [factor.name for factor in factors if factor.words and factor.count > most]:
        notes.append(f"Factors of over {most} categories are left out of DCI: {listed(many)}.")
    if kept := tuple(factor for factor in factors if factor.name not in many):
        found = dci(
            latents, kept, seed, None if truth.episode_starts is None else groups, any(predicted)
        )
        result["dci"] = dict(zip(DCI, found, strict=True))
        if latents.shape[1] > WIDE:
            notes.append(
                f"There are over {WIDE} latents, so DCI fits each factor on the "
                f"{CHOSEN_LATENTS} with the most mutual information."
            )
    return result, notes
