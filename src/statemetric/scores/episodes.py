"""A buffer's steps, split by episode, and how much a score depends on the episodes tested."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from statemetric.buffers.buffer import Buffer
from statemetric.buffers.observations import columns_of
from statemetric.buffers.steps import Steps, steps_of
from statemetric.scores.inputs import moderated
from statemetric.scores.jackknife import episodes_or_blocks
from statemetric.scores.probing import FOLDS
from statemetric.scores.references import Indices
from statemetric.scores.splits import Groups

MOST_GROUPS = 20  # that the jackknife leaves out in turn; further episodes share a group


def action_table(buffer: Buffer, steps: Steps) -> NDArray[Any]:
    """(rows, entries): of integers if all entries are discrete, and of floats otherwise."""
    if buffer.actions is None:
        return steps.actions[:, None]
    columns = columns_of(buffer.actions)
    stated = buffer.action_categories
    is_whole = all(column.dtype.kind != "f" for column in columns.values())
    if steps.n_actions or (is_whole if stated is None else all(map(stated.get, columns))):
        table = np.hstack([column.reshape(len(buffer), -1) for column in columns.values()])
        real = np.where(buffer.steps_left[:, None], table, table[steps.taken[0]])  # no padding
        return np.column_stack([np.unique(entry, return_inverse=True)[1] for entry in real.T])
    return moderated(steps.actions.astype(float))[0]


@dataclass(frozen=True, eq=False)
class Episodes:
    """Every representation of one buffer is fitted and tested on the same steps.

    With `first_tested`, those from that row on are tested. Otherwise folds are, in turn.
    """

    buffer: Buffer  # with actions and episode boundaries
    seed: int = 0
    first_tested: int | None = None

    @cached_property
    def steps(self) -> Steps:
        return steps_of(self.buffer, ["actions"])

    @cached_property
    def actions(self) -> NDArray[Any]:
        return action_table(self.buffer, self.steps)

    @property
    def discrete(self) -> bool:
        return self.actions.dtype.kind == "i"

    @cached_property
    def groups(self) -> Groups:
        return Groups.in_time(np.asarray(self.buffer.episode_starts), self.actions.T)

    @cached_property
    def splits(self) -> list[tuple[Indices, Indices]]:
        """The rows to fit, in random order, and the rows to test."""
        rows = (rng := np.random.default_rng(self.seed)).permutation(self.steps.taken)
        if self.first_tested is not None:
            return [(rows[rows < self.first_tested], rows[rows >= self.first_tested])]
        return [(rows[train], rows[test]) for train, test in self.groups[rows].splits(FOLDS, rng)]

    @cached_property
    def tested(self) -> Indices:
        return np.concatenate([test for _, test in self.splits])

    def jackknifed(self, score: Callable[[Any], float]) -> list[float]:
        """One pseudo-value per group of episodes. Their mean is the score of all `tested` rows.

        Their standard error is the score's. `score` takes an index into `tested`.
        """
        order = np.argsort(self.tested)
        starts = np.diff(self.groups.labels[self.tested[order]], prepend=-1) != 0
        labels = episodes_or_blocks(starts)[np.argsort(order)] % MOST_GROUPS
        without = np.array([score(np.flatnonzero(labels != own)) for own in np.unique(labels)])
        return (score(slice(None)) + (len(without) - 1) * (without.mean() - without)).tolist()


def interval(values: NDArray[np.float64], level: float = 0.95) -> list[float]:
    """Student's, around the mean of (seeds, groups) pseudo-values, by Welch and Satterthwaite.

    Every seed is tested on the same episodes, so more seeds do not shrink the episodes' part.
    """
    parts = [means for means in (values.mean(0), values.mean(1)) if len(means) > 1]
    variances, freedoms = np.array([(p.var(ddof=1) / len(p), len(p) - 1) for p in parts]).T
    total = variances.sum() + 1e-20
    freedom = max(total**2 / (np.sum(variances**2 / freedoms) + 1e-42), 1)
    half = stdtrit(freedom, (1 + level) / 2) * np.sqrt(total)
    return [float(values.mean() - half), float(values.mean() + half)]
