"""Share time, work and threads between the searches for many pairs.

In a round, each pair gets an equal share of the time, and some of what the pairs before it saved. A
search starts afresh, so its result depends on no other pair, and another turn is of use only if it
is much longer. So later rounds take the widest pairs, as many as can have twice their last turn.
"""

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from statemetric import progress

WORK_PER_STEP = 300  # for the Python around it
WORK_PER_HEAT = 2e5  # about 5 ms
MOST_SHARES = 4  # of one turn


class Search(Protocol):
    @property
    def growth(self) -> int:
        """Of the work, from one step to the next."""

    def narrow(self, x: int, y: int, tol: float) -> Iterator[tuple[float, float, int]]:
        """Yield a lower bound, an upper bound and the work of each step."""


class Race:
    """Gives each search a short turn at a pair, and goes on with the one that narrowed it most."""

    growth = 1

    def __init__(self, *searches: Search) -> None:
        self.searches = searches

    def narrow(self, x: int, y: int, tol: float) -> Iterator[tuple[float, float, int]]:
        gaps = {}
        for search in self.searches:
            steps, spent = search.narrow(x, y, tol), 0
            for lower, upper, work in steps:
                yield lower, upper, work
                gaps[steps], spent = upper - lower, spent + work
                if spent > WORK_PER_HEAT:
                    break
        for steps in sorted(gaps, key=gaps.__getitem__):  # the next takes over where one gives up
            yield from steps


class Budget(NamedTuple):
    """Work is counted in pairs of successors looked at."""

    deadline: float  # on the monotonic clock
    work_per_pair: float
    work: float


class Turns:
    """Narrows the (pairs, 2) `bounds` in place, until they are `goals` apart."""

    def __init__(
        self,
        pairs: NDArray[np.int64],
        bounds: NDArray[np.float64],
        goals: NDArray[np.float64],
        budget: Budget,
    ) -> None:
        self.pairs, self.bounds, self.goals, self.budget = pairs, bounds, goals, budget
        # The seconds of each pair's last turn; infinite once no other turn could help.
        self.shares = np.where(bounds[:, 1] - bounds[:, 0] > goals, 0.0, math.inf)
        self.waiting, self.lock = deque[int](), threading.Lock()
        self.work, self.stopped, self.promised = 0, False, 0.0

    def take(self, searches: Sequence[Search]) -> None:
        """Run each of the searches on a thread of its own."""
        threads, total = len(searches), len(self.pairs)
        with (
            progress.task("Bounding distances", total) as report,
            ThreadPoolExecutor(threads) as pool,
        ):
            try:
                while self._next_round(threads):
                    list(pool.map(lambda search: self._drain(search, threads, report), searches))
            finally:
                self.stopped = True

    def _share(self, threads: int, pairs: Any) -> Any:
        return (self.budget.deadline - time.monotonic()) * np.minimum(threads / pairs, 1)

    def _next_round(self, threads: int) -> bool:
        widest = np.argsort(self.bounds[:, 0] - self.bounds[:, 1], kind="stable")
        widest = widest[self.shares[widest] < math.inf]
        needed = 2 * np.maximum.accumulate(self.shares[widest])
        chosen = widest[needed < self._share(threads, np.arange(1, len(widest) + 1))]
        self.waiting.extend(chosen[::-1].tolist())  # the easy ones first, to save time for the rest
        self.promised = self._share(threads, max(len(chosen), 1))
        return bool(self.waiting) and not self.stopped

    def _drain(self, search: Search, threads: int, report: Callable[[float], None]) -> None:
        while not self.stopped:
            with self.lock:
                left = len(self.waiting)
                if not left:
                    return
                k = self.waiting.popleft()
            share = self._share(threads, left)
            if share > self.promised:
                share = min(self.promised + left * (share - self.promised), MOST_SHARES * share)
            self.shares[k] = share
            if share <= 0:
                self.stopped = True
            elif self._turn(search, k, min(time.monotonic() + share, self.budget.deadline)):
                self.shares[k] = math.inf
            report(len(self.pairs) - left + 1)

    def _turn(self, search: Search, k: int, end: float) -> bool:
        """Whether the search ended for another reason than time."""
        (x, y), (lower, upper), goal = self.pairs[k].tolist(), self.bounds[k], self.goals[k]
        spent, before = 0, time.monotonic()
        for least, most, work in search.narrow(x, y, 0.99 * goal):  # lest rounding miss it
            self.bounds[k] = lower, upper = max(lower, least), min(upper, most)
            now, spent = time.monotonic(), spent + work
            with self.lock:
                self.work += work + WORK_PER_STEP
                self.stopped |= self.work > self.budget.work
            if upper - lower <= goal or spent + search.growth * work > self.budget.work_per_pair:
                break
            if self.stopped or now + search.growth * (now - before) > end:
                return False
            before = now
        return True
