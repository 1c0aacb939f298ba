"""The `policy` probe: behaviour cloning from one latent, scored on held-out episodes."""

import warnings
from dataclasses import dataclass
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from statemetric.buffers.buffer import Buffer
from statemetric.buffers.observations import chunks, columns_of, describe, take
from statemetric.scores import probing
from statemetric.scores.episodes import Episodes
from statemetric.scores.factors import MOST_CLASSES
from statemetric.scores.inputs import changing, moderated
from statemetric.scores.probing import Probe, Target

ANY_SIGNAL = 0.1  # of the way from chance to 1; without that much, no MLP is fitted
_VECTORS: WeakKeyDictionary[Buffer, Any] = WeakKeyDictionary()  # videos are slow to read again


class PolicyProbe(Probe):
    mlp: float | None
    previous_action: float  # the score of repeating it
    vectors: float | None  # the better of `linear` and `mlp` on a Dict's vectors alone


@dataclass(frozen=True)
class Cloned:
    """Each model's predictions of the tested steps. Discrete entries are one target each."""

    episodes: Episodes
    chance: float
    predicted: dict[str, dict[int, Target]]  # by model, then by target

    def score(self, model: str, among: Any = slice(None)) -> float:
        rows = self.episodes.tested[among]
        truth, groups = _targets(self.episodes), self.episodes.groups[rows]
        each = self.predicted[model].items()
        return float(np.mean([probing.accuracy(truth[i][rows], groups, y[among]) for i, y in each]))

    @property
    def best(self) -> str:
        return max(sorted(self.predicted.keys() & {"linear", "mlp"}), key=self.score)

    def by_episode(self) -> list[float]:
        return self.episodes.jackknifed(partial(self.score, self.best))


def _targets(episodes: Episodes) -> list[Target]:
    return list(episodes.actions.T) if episodes.discrete else [episodes.actions]


def _repeated(episodes: Episodes, target: Target) -> Target:
    """The previous action; at an episode's start, the mean or the most common one."""
    taken, previous = target[episodes.steps.taken], np.roll(target, 1, 0)
    usual = taken.mean(0) if taken.ndim == 2 else np.bincount(taken).argmax()
    previous[episodes.buffer.episode_starts] = usual
    return previous[episodes.tested]


def _by_mlp(x: NDArray[Any], y: Target, episodes: Episodes, split: Any, rng: Any) -> Target:
    """Classes are regressed one-hot, and the largest output is the prediction."""
    (train, test), deviation = split, x.std(0)
    numbers = y[train] if y.ndim == 2 else np.eye(y.max() + 1)[y[train]]
    found = probing.mlp(
        x[train] / deviation, numbers, episodes.groups[train], x[test] / deviation, rng
    )
    return found if y.ndim == 2 else found.argmax(1)


def clone(latents: NDArray[Any], episodes: Episodes) -> Cloned | str:
    """The predictions, or why there are none."""
    taken, groups, most = episodes.steps.taken, episodes.groups, probing.most_rows(latents.shape[1])
    latents = moderated(latents)[0].compress(changing(latents[taken]), 1)
    if reason := probing.obstacle(latents[taken], groups[taken]):
        return reason
    splits = [(train[:most], test) for train, test in episodes.splits]
    if any(len(groups[train]) < 2 or len(test) < 2 for train, test in splits):
        return "too few steps are left to fit or to test on"
    tested, rng = episodes.tested, np.random.default_rng(episodes.seed)
    targets = {i: y for i, y in enumerate(_targets(episodes)) if groups[tested].varies(y[tested])}
    if not targets:
        return "the action is constant in the held-out samples, or in each block of them"
    if episodes.discrete and episodes.actions.max() >= MOST_CLASSES:
        return f"it has over {MOST_CLASSES} categories"
    x, truth = latents - latents.mean(0, dtype=np.float64), [*targets.values()]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The number of unique classes")
        by_split = [probing.predictions(x, truth, groups, split, rng) for split in splits]
    both = {i: np.concatenate(parts, 1) for i, *parts in zip(targets, *by_split, strict=True)}
    chances = [groups[tested].chance_f1(y[tested]) if y.ndim == 1 else 0 for y in truth]
    found = Cloned(episodes, float(np.mean(chances)), {})
    for place, model in enumerate(("linear", "nearest")):
        found.predicted[model] = {i: own[place] for i, own in both.items()}
    found.predicted["previous_action"] = {i: _repeated(episodes, y) for i, y in targets.items()}
    if max(map(found.score, found.predicted)) >= found.chance + ANY_SIGNAL * (1 - found.chance):
        found.predicted["mlp"] = {
            i: np.concatenate([_by_mlp(x, y, episodes, split, rng) for split in splits])
            for i, y in targets.items()
        }
    return found


def vectors_of(buffer: Buffer) -> NDArray[Any] | None:
    """What a Dict observation holds beside its images, such as joint angles."""
    rows = buffer.observations
    if rows.dtype.names and buffer not in _VECTORS:
        parts = describe(rows, buffer.categories)
        plain = [part for part in parts if not part.layout]

        def read(some: slice) -> NDArray[Any]:
            columns = columns_of(take(rows, some))
            each = (p.one_hot(columns[p.key]) if p.categories else columns[p.key] for p in plain)
            return np.hstack([column.reshape(len(column), -1) for column in each], dtype=float)

        mixed = 0 < len(plain) < len(parts)
        table = np.concatenate([read(some) for some in chunks(rows)]) if mixed else None
        _VECTORS[buffer] = table if table is not None and np.isfinite(table).all() else None
    return _VECTORS.get(buffer)


def of_vectors(episodes: Episodes) -> Cloned | None:
    vectors = vectors_of(episodes.buffer)
    found = None if vectors is None else clone(vectors, episodes)
    return found if isinstance(found, Cloned) else None


def as_probe(found: Cloned | str, episodes: Episodes, vectors: Cloned | None) -> Probe:
    if isinstance(found, str):
        return probing.undefined(_targets(episodes)[0], found)
    return PolicyProbe(
        linear=found.score("linear"),
        nearest=found.score("nearest"),
        mlp=found.score("mlp") if "mlp" in found.predicted else None,
        chance=found.chance,
        previous_action=found.score("previous_action"),
        vectors=vectors.score(vectors.best) if vectors else None,
        measure="f1" if episodes.discrete else "r2",
    )
