"""Bounds on many pairs of one MDP: merge its states, choose a search, and allow for rounding.

A bound that a search keeps is off by at most the rounding of one backup, e, plus c_t times the
error of the bounds that it was made from. So none is off by more than e / (1 - c_t), the margin.
"""

import math
import time
from functools import cached_property

import numba
import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from statemetric import limits
from statemetric.errors import InputError
from statemetric.mdp.model import MDP
from statemetric.metrics.distances import solved
from statemetric.metrics.pairs.beam import Beams
from statemetric.metrics.pairs.blocks import Blocks
from statemetric.metrics.pairs.landmarks import Model, priors, with_landmarks
from statemetric.metrics.pairs.trials import Trials
from statemetric.metrics.pairs.turns import Budget, Race, Search, Turns
from statemetric.metrics.partition import Quotient, quotient
from statemetric.metrics.transport import rounding_error

Matrix = NDArray[np.float64]
Indices = NDArray[np.int64]
MOST_DEFAULT_BYTES, LEAST_BYTES_PER_THREAD = 1e9, 250e6
BYTES_PER_OUTCOME, MERGING_BYTES_PER_OUTCOME = 100, 500
BYTES_PER_PAIR = 24  # of the whole metric, at most
MERGING_WORK = 5e8  # a round of refinement costs the number of states, and 100,000 more
SECONDS_PER_WORK, LEAST_WORK_PER_PAIR = 3e-8, 3000


def _classes(mdp: MDP, lax: bool, memory: float) -> Quotient:
    """Merge bisimilar states, where that fits in memory and takes a few seconds at most."""
    (n, n_actions), outcomes = mdp.rewards.shape, len(mdp.outcomes.choice)
    if MERGING_BYTES_PER_OUTCOME * outcomes <= memory:
        return quotient(mdp, lax, MERGING_WORK / (1e5 + n), math.sqrt(memory / BYTES_PER_PAIR))
    what = f"Bounding distances among {n:,} states"
    limits.check_memory(BYTES_PER_OUTCOME * outcomes, what, "Use a larger machine.")
    end = sparse.csr_array((np.ones(n_actions), (np.arange(n_actions), np.full(n_actions, n))))
    transitions = sparse.vstack([mdp.transitions, end], format="csr")
    return Quotient(transitions, np.vstack([mdp.rewards, np.zeros(n_actions)]), np.arange(n), 0, 0)


class PairSearch:
    """Bounds on any pairs of one MDP. For the kinds with a policy, give the MDP under it."""

    def __init__(
        self,
        mdp: MDP,
        c_t: float,
        c_r: float,
        tol: float,
        kind: str,
        seconds: float = math.inf,
        memory: float | None = None,
    ) -> None:
        self.deadline, self.work = time.monotonic() + seconds, 0
        if c_r * float(np.abs(mdp.rewards).max()) > 1e300 * (1 - c_t):
            raise InputError("The distances would overflow. Use smaller rewards or a smaller c_r.")
        self.memory = min(memory or MOST_DEFAULT_BYTES, limits.available_memory() / 2)
        self.q = q = _classes(mdp, kind == "lax", self.memory)
        self.deterministic = kind != "lax" and q.transitions.nnz == q.rewards.size
        self.c_t, self.c_r, self.kind = c_t, c_r, "standard" if self.deterministic else kind
        # A beam's sums round along a whole path, which is covered as a support of 8 is.
        rounding = rounding_error(max(int(np.diff(q.transitions.indptr).max()), 8))
        diameter = c_r * float(np.ptp(q.rewards)) / (1 - c_t)
        error = 2 * c_r * q.reward_defect + (2 * q.mass_defect + rounding) * diameter
        self.margin = error / (1 - c_t)
        self.tol = max(tol, 8 * self.margin)

    @cached_property
    def _model(self) -> Model:
        now = time.monotonic()
        deadline = now + (self.deadline - now) / 3
        return with_landmarks(self.q, self.c_t, self.c_r, self.kind, self.tol, deadline)

    @cached_property
    def _whole(self) -> tuple[Matrix, float]:
        spare = self.memory - BYTES_PER_PAIR * len(self.q.rewards) ** 2
        return solved(self.q, self.c_t, self.c_r, self.tol / 2 - self.margin, self.kind, spare)

    def _work_of_whole(self, most_work: float) -> float:
        """Roughly that of the metric of all classes, or infinity if it is beyond the budget."""
        (n, n_actions), entries = self.q.rewards.shape, self.q.transitions.nnz
        options = n_actions**2 if self.kind == "lax" else n_actions
        work = 4 * n**2 * options * max(entries / (n * n_actions), 1) ** 1.2
        most_work = min(most_work, (self.deadline - time.monotonic()) / 2 / SECONDS_PER_WORK)
        fits = work < most_work and BYTES_PER_PAIR * n**2 <= self.memory
        return work if fits and self.c_t > 0 else math.inf  # at 0, one backup is exact

    def _searcher(self, memory: float) -> Search:
        if self.deterministic:
            return Beams(self._model, memory)
        if Blocks.suit(self._model):
            return Race(Trials(self._model, memory / 2), Blocks(self._model, memory / 2))
        return Trials(self._model, memory)

    def _search(self, pairs: Indices, relative: float, budget: Budget) -> tuple[Matrix, bool]:
        """The (pairs, 2) bounds, and whether all are narrow enough."""
        bounds = np.empty((len(pairs), 2))
        priors(self._model, pairs, bounds)
        goals = np.maximum(self.tol - 3 * self.margin, relative * bounds[:, 1])
        threads = (
            min(int(self.memory / LEAST_BYTES_PER_THREAD), numba.config.NUMBA_NUM_THREADS) or 1
        )
        turns = Turns(pairs, bounds, goals, budget)
        turns.take([self._searcher(self.memory / threads) for _ in range(threads)])
        self.work += turns.work
        return bounds, bool((bounds[:, 1] - bounds[:, 0] <= goals).all())

    def bounds(
        self, first: Indices, second: Indices, relative: float = 0.0, most_work: float = math.inf
    ) -> tuple[Matrix, Matrix]:
        """Lower and upper bounds, `tol` apart unless the budget ends first.

        A pair is also done at `relative` times its prior upper bound, or after `most_work`.
        """
        n, ends = len(self.q.rewards), np.sort(self.q.labels[np.stack([first, second])], 0)
        keys, places = np.unique(ends[1] * n + ends[0], return_inverse=True)
        pairs, done = np.column_stack(np.divmod(keys, n)), False
        # Searching until it has cost half as much as solving all pairs wastes little either way.
        patience = self._work_of_whole(most_work * max(len(first), 1)) / 2 - self.work
        if patience > LEAST_WORK_PER_PAIR * len(pairs):
            bounds, done = self._search(pairs, relative, Budget(self.deadline, most_work, patience))
            done |= patience == math.inf or time.monotonic() > self.deadline
        if not done:
            d, error = self._whole
            bounds = d[pairs[:, 0], pairs[:, 1], None] + [-error, error]
            if self.kind != "mico":
                bounds[pairs[:, 0] == pairs[:, 1]] = 0
        lower, upper = bounds[places].T
        margin = self.margin * ((first != second) | (self.kind == "mico"))
        return np.maximum(lower - margin, 0), upper + margin
