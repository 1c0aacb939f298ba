"""The standard metric where every choice has one successor: a best path in the graph of pairs."""

import math
from collections.abc import Iterable
from functools import partial
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from statemetric import progress
from statemetric.compiling import CACHE_LINE, helper, kernel, prefetch
from statemetric.metrics.fixed_point import Operator, share_done
from statemetric.metrics.lanes import Block, Lanes, first_pair, in_threads
from statemetric.metrics.partition import Quotient
from statemetric.metrics.transport import EPSILON

LARGE_STATES = 2000  # a larger matrix does not stay in the processor's cache
LONGEST_WALK = 2**16
SETTLING_SWEEPS = 4
FEW_MOVED = 100  # once one pair in this many moves, following those is cheaper than sweeping all
QUEUED = 6  # the room for each of them
BAND = 256  # rows that a thread converts at once
RUN = np.uint64(64)
COLUMN_BITS = 2**24 - 1

Row = NDArray[Any]


class Graph(NamedTuple):
    successors: NDArray[np.uint32]  # (actions, states)
    rewards: NDArray[Any]  # (actions, states), times c_r, in the matrix's precision
    decay: Any  # 1 - c_t, which single precision holds far more closely than c_t
    base: Any  # what the matrix holds is each distance less this, which saves it digits
    next_reader: NDArray[np.int64]  # of each state, the first later state that leads to it
    worst: NDArray[np.int64]  # of each row, the column that moved most in the last sweep
    marks: NDArray[np.bool_]  # per pair; a sweep marks those that move by more than `notable`
    notable: Any
    columns: int  # as in `Quotient`: row i is state `columns + i`


@helper(forceinline=True)
def _try_action(
    graph: Graph, a: int, reward: Any, row: Row, gathered: Row, new: Row, at: Any, count: Any
) -> None:
    """Raise `count` entries of `new`, from `at`, to what action `a` gives by leading to `row`."""
    successors, paid, out = graph.successors[a, at:], graph.rewards[a, at:], new[at:]
    for k in range(count):
        gathered[k] = row[successors[k]]
    # Apart from the gathering, so that it vectorises. Adding `zero` changes no value, but keeps
    # LLVM from storing under a mask, which takes several times as long on AMD.
    decay, base, zero = graph.decay, graph.base, graph.base - graph.base
    for k in range(count):
        value = abs(reward - paid[k]) - decay * (gathered[k] + base) + gathered[k]
        out[k] = max(out[k], value) + zero


@kernel(_nrt=False)
def _sweep_block(graph: Graph, gathered: NDArray[Any], d: NDArray[Any], block: Block) -> float:
    """Apply the operator to a block, in the precision of the arrays."""
    successors, rewards, _, base, next_reader, worst, marks, notable, columns = graph
    first, last, shift, _ = block
    n_actions, largest, step = len(rewards), np.int64(0), np.uint64(CACHE_LINE // d.itemsize)
    for i in range(first, last):
        new, old, width, state = d[i + shift], d[i], np.uint64(columns or i), columns + i
        runs, following = width // RUN, state + (i + 1 < last)
        lines = np.uint64(len(old) // (CACHE_LINE // d.itemsize) // (np.int64(runs) + 1) + 1)
        lines *= np.uint64(16 * (columns or i) > len(old))  # not where few of them are needed
        for j in range(width):
            new[j] = -base
        for a in range(n_actions):
            x, reward = successors[a, state], rewards[a, state]
            row = d[x + shift if first <= x < i else x]
            then = d[successors[a + 1, state] if a + 1 < n_actions else successors[0, following]]
            for run in range(runs):  # meanwhile, the row that is read next comes from memory
                for line in range(run * lines, run * lines + lines):
                    prefetch(then, line * step)
                _try_action(graph, a, reward, row, gathered, new, run * RUN, RUN)
            _try_action(graph, a, reward, row, gathered, new, runs * RUN, width % RUN)
        # Floats from 0 up are ordered as their bits are, and an integer maximum vectorises.
        # The lowest bits carry the column, and are rounded up in the result.
        bits = np.int64(0)
        for j in range(width):
            change = np.float64(abs(new[j] - old[j])).view(np.int64)
            bits = max(bits, change & ~COLUMN_BITS | np.int64(j))
        moved = marks[first_pair(i, columns) :]
        for j in range(width):
            moved[j] = abs(new[j] - old[j]) > notable
        worst[i], largest = bits & COLUMN_BITS, max(largest, bits)
        if next_reader[i] < last:  # the copy's other half is filled only where it will be read
            for j in range(width, np.uint64(len(old))):
                new[j] = old[j]
    return np.int64(largest | COLUMN_BITS).view(np.float64)


@helper()
def _best_step(graph: Graph, d: NDArray[Any], i: int, j: int) -> tuple[Any, Any, Any]:
    """The best action's gap in reward, and the pair that it leads to."""
    best, step = -np.inf, (np.float64(0), np.int64(0), np.int64(0))
    for a in range(len(graph.rewards)):
        x, y = np.int64(graph.successors[a, graph.columns + i]), np.int64(graph.successors[a, j])
        gap = np.float64(abs(graph.rewards[a, graph.columns + i] - graph.rewards[a, j]))
        gap -= np.float64(graph.decay) * graph.base
        value = gap - graph.decay * d[x, y] + d[x, y]
        if value > best:
            best, step = value, (gap, x, y)
    return step


@kernel(_nrt=False)
def _evaluate_paths(
    graph: Graph,
    d: NDArray[Any],
    path: NDArray[np.int64],
    gaps: NDArray[np.float64],
    rows: NDArray[np.int64],
    columns: NDArray[np.int64],
) -> None:
    """Follow the best actions from each of these pairs, and value the path from its far end.

    A path that closes on itself is a geometric series, which sweeps would sum term by term.
    """
    c_t, mirrored, seen = 1 - np.float64(graph.decay), not graph.columns, graph.marks
    for start in range(len(rows)):
        i, j, length = rows[start], columns[start], 0
        while not (mirrored and i == j) and length < len(gaps):
            i, j = (j, i) if mirrored and i < j else (i, j)
            pair = first_pair(i, graph.columns) + j
            if seen[pair]:
                break
            seen[pair], path[length, 0], path[length, 1] = True, i, j
            gaps[length], i, j = _best_step(graph, d, i, j)
            length += 1
        value, lap, discount = np.float64(d[i, j]), 0.0, 1.0
        for k in range(length - 1, -1, -1):
            lap, discount = gaps[k] + c_t * lap, discount * c_t
            if i == path[k, 0] and j == path[k, 1]:
                value = lap / (1 - discount)
        for k in range(length - 1, -1, -1):
            i, j = path[k, 0], path[k, 1]
            d[i, j] = gaps[k] + c_t * value
            value = d[i, j]  # rounded, as a sweep would find it
            if mirrored:
                d[j, i] = value


@kernel(_nrt=False)
def _raise_predecessors(
    graph: Graph, d: NDArray[Any], starts: Row, sources: Row, queue: Row, length: int
) -> None:
    """Pass each queued pair's distance on to the pairs that lead to it, and queue those that rise.

    It stops when the queue is full, or after as much work as would fill it.
    """
    rewards, columns, done = graph.rewards, graph.columns, 0
    n_actions, n = rewards.shape
    work = n_actions * len(queue)
    while done < length:
        i, j, done = queue[done, 0], queue[done, 1], done + 1
        ahead, lost = d[i, j], graph.decay * (d[i, j] + graph.base)
        for a in range(n_actions):
            first, second = a * n + columns + i, a * n + j
            for x in sources[starts[first] : starts[first + 1]]:
                for y in sources[starts[second] : starts[second + 1]]:
                    value, work = abs(rewards[a, x] - rewards[a, y]) - lost + ahead, work - 1
                    if work < 0 or length == len(queue):
                        return
                    if value > d[x - columns, y] + graph.notable:
                        d[x - columns, y] = value
                        if not columns:
                            d[y, x] = value
                        queue[length, 0], queue[length, 1], length = x - columns, y, length + 1


def _propagate(graph: Graph, d: NDArray[Any]) -> None:
    """From the pairs that the last sweep marked, as in prioritised sweeping."""
    (n_actions, n), columns = graph.rewards.shape, graph.columns
    states, pairs = np.arange(n), np.flatnonzero(graph.marks)
    targets = graph.successors + columns * (states >= columns) + n * np.arange(n_actions)[:, None]
    order = np.argsort(targets, axis=None)
    starts = np.searchsorted(targets.ravel()[order], np.arange(targets.size + 1))
    firsts = first_pair(states[: n - columns], columns)
    rows = np.searchsorted(firsts, pairs, "right") - 1
    queue = np.empty((QUEUED * len(graph.marks) // FEW_MOVED + 1, 2), np.int32)
    queue[: len(pairs)] = np.column_stack([rows, pairs - firsts[rows]])
    _raise_predecessors(graph, d, starts, order % n, queue, len(pairs))


def _graph(q: Quotient, c_t: float, c_r: float, precision: Any, marks: Row, goal: float) -> Graph:
    n = len(q.rewards)
    successors = np.ascontiguousarray(q.transitions.indices.reshape(n, -1).T, np.uint32)
    next_reader = np.full(n, n)
    np.minimum.at(next_reader, successors, np.where(successors < np.arange(n), np.arange(n), n))
    rewards = np.ascontiguousarray(c_r * q.rewards.T, precision)
    return Graph(
        successors,
        rewards,
        precision(1 - c_t),
        precision(0),
        next_reader,
        np.zeros(q.rows, np.int64),
        marks,
        precision(goal / 2),  # a smaller change would mostly be single precision's rounding
        q.columns,
    )


def _sweep(graph: Graph, lanes: Lanes, d: NDArray[Any]) -> float:
    return lanes.sweep(lambda d, b: _sweep_block(graph, np.empty(RUN, d.dtype), d, b), d)


def _evaluate(graph: Graph, starts: Iterable[tuple[Any, Any]], d: NDArray[Any]) -> None:
    graph.marks.fill(False)
    path, gaps = np.empty((LONGEST_WALK, 2), np.int64), np.empty(LONGEST_WALK)
    for rows, columns in starts:
        _evaluate_paths(graph, d, path, gaps, rows, columns)


def best_paths(q: Quotient, c_t: float, c_r: float, spare_bytes: float) -> Operator:
    """Sweeps, and now and then an evaluation of the best actions, as in policy iteration."""
    n, m = q.rows, q.columns or q.rows
    large, widths = n * m > LARGE_STATES**2, q.over_pairs(np.ones(len(q.rewards), np.int64))
    graph = _graph(q, c_t, c_r, np.float64, np.empty(widths.sum(), bool), np.inf)
    lanes = Lanes.of(widths * q.rewards.shape[1], q.columns, large)
    # Every cycle that is worth anything passes a state with an unusual reward. Evaluating from
    # those waits on memory at each step, so it comes only after sweeps that took about as long.
    unusual = np.flatnonzero((q.rewards != np.median(q.rewards, 0)).any(1))
    rows, sweeps = np.arange(n) if q.columns else unusual, count(1)
    period = SETTLING_SWEEPS + (150 if large else 4) * len(rows) // n

    def shortcut(d: NDArray[Any], change: float, goal: float, graph: Graph = graph) -> None:
        if (done := next(sweeps)) % period == 0:
            _evaluate(graph, ((np.full(m, row), np.arange(m)) for row in rows), d)
        elif large and done % 2 == 0:
            # Best paths merge into few, and the pairs that moved most lead to the slowest loops.
            _evaluate(graph, [(np.arange(n), graph.worst)], d)

    def guess(d: NDArray[np.float64], goal: float) -> None:
        """A large matrix is bound by memory, so most sweeps run on one of half the size."""
        single, few = _graph(q, c_t, c_r, np.float32, graph.marks, goal), widths.sum() / FEW_MOVED
        rough = np.zeros(d.shape, np.float32)
        first, resolution = _sweep(single, lanes, rough), float(np.finfo(np.float32).eps)
        change, noise = first, resolution * first / (1 - c_t)
        with progress.task("Solving the metric roughly", 1.0) as report:
            for _ in range(math.ceil(math.log(resolution) / math.log(c_t))):
                if change < first / 30 and not single.base:  # the median is known to a few percent
                    single = single._replace(base=np.median(rough[:n:31, ::29]))
                    rough -= single.base
                before, change = change, _sweep(single, lanes, rough)
                if change <= goal or before <= change <= noise:
                    break
                if (moved := np.count_nonzero(single.marks)) < few:
                    _propagate(single, rough)
                    few = moved / 4  # so that tries which fail cost little in all
                else:
                    shortcut(rough, change, goal, single)
                report(share_done(first, change, goal))
        bands = [slice(at, min(at + BAND, n)) for at in range(0, n, BAND)]
        in_threads(lambda b: np.add(rough[b], single.base, out=d[b], dtype=float), bands, n * m)

    fits_single = 1e-20 < np.abs(graph.rewards).max() < 1e20 and 0.1 < c_t < 1 - 1e-5
    # The rough matrix has the room of the result's triangle, but the marks and the queue do not.
    halved = large and fits_single and spare_bytes > 2 * widths.sum()
    exact = partial(_sweep, graph, lanes)
    return Operator(lanes.shape, exact, 3 * EPSILON, shortcut, guess if halved else None)
