"""Which samples may not be separated when some are held out: those of one episode or block."""

from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from statemetric.scores.factors import Factor, Factors
from statemetric.scores.jackknife import episodes_or_blocks
from statemetric.scores.references import Indices

FEWEST_IN_TRAJECTORY, AUTOCORRELATED = 50, 0.3
SPARSEST_GRID = 4  # combinations of values per combination that occurs


def is_grouped(labels: NDArray[Any]) -> bool:
    """Whether equal labels always stand together."""
    return bool(np.count_nonzero(np.diff(labels)) + 1 == len(np.unique(labels)))


def _is_sort_key(factor: Factor) -> bool:
    steps = np.diff(factor.values)
    ordered = bool(factor.words) or steps.min() >= 0 or steps.max() <= 0
    return ordered and 2 * factor.count <= len(factor.values) and is_grouped(factor.values)


def look_like_trajectory(factors: Factors) -> bool:
    """Whether some factor is autocorrelated, and not because a grid or a class was listed in order.

    Unrelated latents that also drift would predict such a factor from neighbours in time.
    """
    if not factors or len(factors[0].values) < FEWEST_IN_TRAJECTORY:
        return False
    others = [factor.values for factor in factors if not _is_sort_key(factor)]
    # The mean squared step is twice the variance, times one minus the autocorrelation.
    if all(np.square(np.diff(x)).mean() >= 2 * (1 - AUTOCORRELATED) * x.var() for x in others):
        return False
    cells = np.unique(np.column_stack([f.values for f in factors]), axis=0, return_inverse=True)[1]
    full = prod(factor.count for factor in factors) <= SPARSEST_GRID * (int(cells.max()) + 1)
    return not (sum(f.count > 1 for f in factors) > 1 and full and is_grouped(cells.ravel()))


@dataclass(frozen=True)
class Groups:
    labels: Indices  # per sample: its episode, block or state
    blocks: Indices  # per sample: its block, or -1 if its episode was not cut

    @staticmethod
    def unordered(labels: Indices) -> "Groups":
        return Groups(labels, np.full(len(labels), -1))

    @staticmethod
    def in_time(starts: NDArray[np.bool_]) -> "Groups":
        labels, episodes = episodes_or_blocks(starts), np.cumsum(starts) - 1
        cut = np.isin(episodes, episodes[labels != labels[starts][episodes]])
        return Groups(labels, np.where(cut, labels, -1))

    def __getitem__(self, rows: Indices) -> "Groups":
        return Groups(self.labels[rows], self.blocks[rows])

    def folds(self, count: int, rng: np.random.Generator) -> Indices | None:
        """Each sample's fold; the largest group is in fold 0. None if there are too few groups."""
        from sklearn.model_selection import GroupKFold

        distinct, labels = np.unique(self.labels, return_inverse=True)
        if len(distinct) < count:
            return None
        folds, shuffled = np.empty_like(labels), rng.permutation(len(distinct))[labels]
        for fold, (_, test) in enumerate(GroupKFold(count).split(labels, groups=shuffled)):
            folds[test] = fold
        return folds

    def r_squared(self, truth: NDArray[Any], predicted: NDArray[Any]) -> float | None:
        """R² of (samples, columns), weighted by variance. None if `truth` does not vary.

        Only the variance within a block counts: its level can be guessed from the adjacent blocks.
        """
        from sklearn.metrics import r2_score

        blocks, index = np.unique(self.blocks, return_inverse=True)
        level = np.array([truth[self.blocks == block].mean(0, float) for block in blocks])[index]
        if np.abs(truth - level).max() <= 1e-12 * np.abs(truth).max():
            return None
        return float(r2_score(truth - level, predicted - level, multioutput="variance_weighted"))
