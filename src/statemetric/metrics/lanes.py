"""How a sweep over the pairs of states is shared between threads, with the same result on any.

The rows of the lower triangle are cut into *lanes* of equal work, and each lane into *blocks*. A
*stage* takes the next block of every lane. Each block works on a copy of its rows, kept below the
matrix, so it sees its own fresh values and those of earlier stages, as in Gauss-Seidel, and none
that another thread is writing. The cuts depend on the model alone.

Threads meet only between stages, and sleep while they wait, so a busy machine costs its share of
the cores and little more.
"""

import math
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numba
import numpy as np
from numpy.typing import NDArray

from statemetric.compiling import CACHE_LINE, kernel, prefetch

LANES = 8
# Work is counted in reads of a distance, of about a nanosecond each.
LEAST_SHARED_WORK = 2e6  # waking a thread for less is not worth it
MOST_BLOCK_WORK = 1e8  # Python runs between blocks, so Ctrl-C is heard within one
MOST_BLOCK_ENTRIES = 2**20  # a block's rows stay in the processor's cache


class Block(NamedTuple):
    first: int
    last: int  # the row after its last
    shift: int  # from each of its rows to the copy


@kernel(_nrt=False)
def _commit(d: NDArray[Any], block: Block) -> None:
    """Store a block's rows and their mirror image."""
    first, last, shift = block
    for i in range(first, last):
        new, old = d[i + shift], d[i]
        for j in range(np.uint64(i)):
            old[j] = new[j]
    for j in range(last):
        mirror = d[j]
        for i in range(first, last, CACHE_LINE // d.itemsize):
            prefetch(mirror, i + 4 * len(mirror))
        for k in range(np.uint64(max(first, j + 1)), np.uint64(last)):
            mirror[k] = d[k + np.uint64(shift), np.uint64(j)]


@dataclass(frozen=True)
class Lanes:
    stages: list[list[Block]]

    @staticmethod
    def of(work: NDArray[Any]) -> "Lanes":
        """For rows that take this much work each."""
        n, total = len(work), float(work.sum())
        if total < LEAST_SHARED_WORK:
            return Lanes([[Block(0, n, n)]])
        ends = np.searchsorted(np.cumsum(work), total * np.arange(1, LANES) / LANES)
        count = max(2, total / MOST_BLOCK_WORK / LANES, n * n / MOST_BLOCK_ENTRIES / LANES)
        stages: list[list[Block]] = [[] for _ in range(min(math.ceil(count), n))]
        for lane in np.split(np.arange(n), ends):
            for stage, rows in zip(stages, np.array_split(lane, len(stages)), strict=True):
                if len(rows):
                    copy = stage[-1].last + stage[-1].shift if stage else n
                    stage.append(Block(int(rows[0]), int(rows[-1]) + 1, copy - int(rows[0])))
        return Lanes([stage for stage in stages if stage])

    @property
    def shape(self) -> tuple[int, int]:
        """Of a matrix with room for the blocks' copies."""
        ends = [stage[-1] for stage in self.stages]
        return max(b.last + b.shift for b in ends), max(b.last for b in ends)

    def sweep(self, update: Callable[[NDArray[Any], Block], float], d: NDArray[Any]) -> float:
        """`update` fills a block's copy and returns its largest change, as this does for all."""
        changes, threads = [], numba.config.NUMBA_NUM_THREADS
        with ThreadPoolExecutor(threads) as pool:  # no thread outlives it, so a fork is safe
            for stage in self.stages:
                changes += _shared(partial(update, d), stage, pool, threads)
                _shared(partial(_commit, d), stage, pool, threads)
        return max(changes)


def in_threads(call: Callable[[Any], None], parts: Sequence[Any], work: float) -> None:
    threads = numba.config.NUMBA_NUM_THREADS if work >= LEAST_SHARED_WORK else 1
    with ThreadPoolExecutor(threads) as pool:
        _shared(call, parts, pool, threads)


def _shared(
    call: Callable[[Any], Any], stage: Sequence[Any], pool: ThreadPoolExecutor, threads: int
) -> list[Any]:
    """The results, in any order. Whichever thread is free takes the next block."""
    waiting, results = deque(stage), []

    def drain() -> None:
        while True:
            try:
                block = waiting.popleft()
            except IndexError:
                return
            results.append(call(block))

    others = [pool.submit(drain) for _ in stage[1:threads]]
    try:
        drain()
    finally:
        waiting.clear()
    for other in others:
        if not other.cancel():  # one that never got a core is not waited for
            other.result()
    return results
