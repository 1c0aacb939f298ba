"""How a sweep over the pairs of states is shared between threads, with the same result on any.

The rows of the lower triangle are cut into *lanes* of equal work, and each lane into *blocks*. A
*stage* takes the next block of every lane. Each block works on a copy of its rows, kept below the
matrix, so it sees its own fresh values and those of earlier stages, as in Gauss-Seidel, and none
that another thread is writing. The cuts depend on the model alone. Between two MDPs the matrix is a
rectangle, whose rows are whole and have no mirror image.

Threads meet only between stages, and sleep while they wait, so a busy machine costs its share of
the cores and little more.
"""

import math
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numba
import numpy as np
from numpy.typing import NDArray

from statemetric.compiling import CACHE_LINE, helper, kernel, prefetch, transpose_tile

LANES = 8
# Work is counted in reads of a distance, of about a nanosecond each.
LEAST_SHARED_WORK = 2e6  # waking a thread for less is not worth it
MOST_BLOCK_WORK = 1e8  # Python runs between blocks, so Ctrl-C is heard within one
MOST_BLOCK_ENTRIES = 2**20  # a block's rows stay in the processor's cache


class Block(NamedTuple):
    first: int
    last: int  # the row after its last
    shift: int  # from each of its rows to the copy
    columns: int  # of a rectangle; 0 in a triangle, where row i has i


@helper(forceinline=True)
def first_pair(row: int, columns: int) -> int:
    """The number of pairs in the rows before this one."""
    return row * columns if columns else row * (row - 1) // 2


@kernel(_nrt=False)
def _store_rows(d: NDArray[Any], block: Block, mirrored: int) -> None:
    """And their mirror image, from the column `mirrored`."""
    first, last, shift, columns = block
    for i in range(first, last):
        new, old = d[i + shift], d[i]
        for j in range(np.uint64(columns or i)):
            old[j] = new[j]
    for j in range(mirrored, last):
        for k in range(np.uint64(max(first, j + 1)), np.uint64(last)):
            d[j, k] = d[k + np.uint64(shift), np.uint64(j)]


@kernel(_nrt=False)
def _mirror_tiles(d: NDArray[Any], block: Block, side: int) -> None:
    """Of the columns before the block. The last tile of each direction overlaps its neighbour."""
    first, last, shift, _ = block
    n = d.shape[1]
    for column in range(0, first, side):
        j = min(column, first - side)
        for ahead in range(j + side, j + 2 * side):
            for i in range(first, last + side, side):
                prefetch(d, ahead * n + i)
        for row in range(first, last, side):
            i = min(row, last - side)
            transpose_tile(d, (i + shift) * n + j, j * n + i)


def _commit(d: NDArray[Any], block: Block) -> None:
    first, last, _, columns = block
    side = CACHE_LINE // d.itemsize
    if tiled := not columns and min(first, last - first) >= side:
        _mirror_tiles(d, block, side)
    _store_rows(d, block, last if columns else first * tiled)


@dataclass(frozen=True)
class Lanes:
    stages: list[list[Block]]

    @staticmethod
    def of(work: NDArray[Any], columns: int = 0, in_order: bool = False) -> "Lanes":
        """For rows that take this much work each. `in_order` gives each stage neighbouring blocks,
        so that a row sees nearly all rows before it afresh, however far away they are."""
        n, total = len(work), float(work.sum())
        if total < LEAST_SHARED_WORK:
            return Lanes([[Block(0, n, n, columns)]])
        blocks = max(total / MOST_BLOCK_WORK, n * (columns or n) / MOST_BLOCK_ENTRIES)
        count = min(max(2, math.ceil(blocks / LANES)), n)
        if in_order:
            cuts = np.array_split(np.arange(n), 3 * count * LANES)
            parts: Iterable[Any] = (cuts[at : at + LANES] for at in range(0, len(cuts), LANES))
        else:
            ends = np.searchsorted(np.cumsum(work), total * np.arange(1, LANES) / LANES)
            lanes = np.split(np.arange(n), ends)
            parts = zip(*(np.array_split(lane, count) for lane in lanes), strict=True)
        stages: list[list[Block]] = []
        for part in parts:
            stages.append([])
            copy = n
            for first, last in ((int(rows[0]), int(rows[-1]) + 1) for rows in part if len(rows)):
                stages[-1].append(Block(first, last, copy - first, columns))
                copy += last - first
        return Lanes([stage for stage in stages if stage])

    @property
    def shape(self) -> tuple[int, int]:
        """Of a matrix with room for the blocks' copies."""
        ends = [stage[-1] for stage in self.stages]
        return max(b.last + b.shift for b in ends), max(b.columns or b.last for b in ends)

    def sweep(self, update: Callable[[NDArray[Any], Block], float], d: NDArray[Any]) -> float:
        """`update` fills a block's copy and returns its largest change, as this does for all."""
        changes, threads = [], numba.config.NUMBA_NUM_THREADS
        with ThreadPoolExecutor(threads) as pool:  # no thread outlives it, so a fork is safe
            for stage in self.stages:
                changes += _shared(partial(update, d), stage, pool, threads)
                _shared(partial(_commit, d), stage, pool, threads)
        return max(changes)


def in_threads(call: Callable[[Any], object], parts: Sequence[Any], work: float) -> None:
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
