"""Which samples may not be separated when some are held out: those of one episode or block."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from statemetric.scores.factors import Factor, Factors
from statemetric.scores.inputs import moderated
from statemetric.scores.jackknife import BLOCKS, episodes_or_blocks
from statemetric.scores.references import Indices

FEWEST_IN_TRAJECTORY, AUTOCORRELATED = 50, 0.3
ENOUGH_TESTED, MOST_TESTED = 400, 2000
ENOUGH_GROUPS = 8  # in a few, two unrelated random walks often agree by luck
SPARSEST_GRID = 4  # combinations of values per combination that occurs


def is_grouped(labels: NDArray[Any]) -> bool:
    """Whether equal labels always stand together."""
    return bool(np.count_nonzero(np.diff(labels)) + 1 == len(np.unique(labels)))


def _is_sort_key(factor: Factor) -> bool:
    steps = np.diff(factor.values)
    ordered = bool(factor.words) or steps.min() >= 0 or steps.max() <= 0
    return ordered and 2 * factor.count <= len(factor.values) and is_grouped(factor.values)


def unsorted(factors: Factors) -> list[NDArray[np.float64]]:
    """The values of the factors that the samples were not sorted by."""
    return [factor.values for factor in factors if not _is_sort_key(factor)]


def _is_autocorrelated(x: NDArray[Any]) -> bool:
    x, least = moderated(x.astype(float))[0], max(AUTOCORRELATED, 2 / np.sqrt(len(x)))
    # The mean squared step is twice the variance, times one minus the autocorrelation.
    return least < 1 and bool(np.square(np.diff(x)).mean() < 2 * (1 - least) * x.var())


def look_like_trajectory(factors: Factors) -> bool:
    """Whether some factor is autocorrelated, and not because a grid or a class was listed in order.

    Unrelated latents that also drift would predict such a factor from neighbours in time.
    """
    if not factors or len(factors[0].values) < FEWEST_IN_TRAJECTORY:
        return False
    if not any(map(_is_autocorrelated, unsorted(factors))):
        return False
    cells = np.unique(np.column_stack([f.values for f in factors]), axis=0, return_inverse=True)[1]
    full = prod(factor.count for factor in factors) <= SPARSEST_GRID * (int(cells.max()) + 1)
    return not (sum(f.count > 1 for f in factors) > 1 and full and is_grouped(cells.ravel()))


def _means(values: NDArray[Any], labels: Indices) -> NDArray[np.float64]:
    return np.bincount(labels, values) / np.bincount(labels)


@dataclass(frozen=True)
class Groups:
    labels: Indices  # per sample: its episode, block or state
    # Per sample, its block or -1. A target's level in a block can be guessed from the adjacent
    # blocks, by anything that drifts, so only the variation within blocks earns a score.
    blocks: Indices

    @staticmethod
    def unordered(labels: Indices) -> "Groups":
        return Groups(labels, np.full(len(labels), -1))

    @staticmethod
    def in_time(starts: NDArray[np.bool_], targets: Iterable[NDArray[Any]] = ()) -> "Groups":
        """If a target drifts on from one episode to the next, blocks hold consecutive episodes."""
        labels, episodes = episodes_or_blocks(starts), np.cumsum(starts) - 1
        if any(_is_autocorrelated(_means(target, episodes)) for target in targets):
            labels = np.unique(labels, return_index=True)[1][labels] * BLOCKS // len(starts)
            return Groups(labels, labels)
        cut = np.isin(episodes, episodes[labels != labels[starts][episodes]])
        return Groups(labels, np.where(cut, labels, -1))

    def __getitem__(self, rows: Indices) -> "Groups":
        return Groups(self.labels[rows], self.blocks[rows])

    def __len__(self) -> int:
        return len(np.unique(self.labels))

    def splits(self, count: int, rng: np.random.Generator) -> Iterator[tuple[Indices, Indices]]:
        """(train, test) for each of up to `count` folds in turn, until enough has been tested."""
        from sklearn.model_selection import GroupKFold

        labels, tested = np.unique(self.labels, return_inverse=True)[1], np.empty(0, np.int64)
        shuffled = rng.permutation(len(self))[labels]
        folds = list(GroupKFold(min(count, len(self))).split(labels, groups=shuffled))
        for train, test in reversed(folds):  # the largest group is held out last
            yield train, test[:MOST_TESTED]
            tested = np.append(tested, test[:MOST_TESTED])
            if len(tested) >= ENOUGH_TESTED and len(self[tested]) >= ENOUGH_GROUPS:
                return

    def level(self, values: NDArray[Any]) -> NDArray[np.float64]:
        """For each entry of (samples, columns), the mean of its column in its block."""
        index = np.unique(self.blocks, return_inverse=True)[1]
        return np.column_stack([_means(column, index) for column in values.T])[index]

    def varies(self, values: NDArray[Any]) -> bool:
        """Within some block, by more than rounding."""
        values = values.reshape(len(values), -1)
        return bool(np.abs(values - self.level(values)).max() > 1e-11 * np.abs(values).max())

    def r_squared(self, truth: NDArray[Any], predicted: NDArray[Any]) -> float:
        """Of (samples, columns), weighted by their variance within blocks.

        An error in a block's level still counts: forgiving it lets unrelated drifts reach 0.5.
        """
        from sklearn.metrics import r2_score

        level = self.level(truth)
        return float(r2_score(truth - level, predicted - level, multioutput="variance_weighted"))

    def chance_f1(self, truth: Indices) -> float:
        """The macro F1 of guessing classes in proportion to their frequencies in each block."""
        members = truth[:, None] == np.unique(truth)
        if np.ptp(self.blocks) == 0:
            return 1 / members.shape[1]
        return float(np.average(self.level(members), 0, members).mean())
