"""The standard metric where every choice has one successor: a best path in the graph of pairs."""

import math
from functools import partial
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from statemetric import progress
from statemetric.compiling import CACHE_LINE, helper, kernel, prefetch
from statemetric.metrics.fixed_point import Operator, share_done
from statemetric.metrics.lanes import Block, Lanes
from statemetric.metrics.partition import Quotient
from statemetric.metrics.transport import EPSILON

LARGE_STATES = 2000  # a larger matrix does not stay in the processor's cache
LONGEST_WALK = 2**16
SETTLING_SWEEPS = 4
RUN = np.uint64(64)


class Graph(NamedTuple):
    successors: NDArray[np.uint32]  # (actions, states)
    rewards: NDArray[Any]  # (actions, states), times c_r, in the matrix's precision
    decay: Any  # 1 - c_t, which single precision holds far more closely than c_t
    next_reader: NDArray[np.int64]  # of each state, the first later state that leads to it
    changes: NDArray[np.float64]  # of each row, the largest in the last sweep


@helper()
def _gather(
    row: NDArray[Any],
    columns: NDArray[np.uint32],
    out: NDArray[Any],
    count: int,
    then: NDArray[Any],
) -> None:
    """`out = row[columns[:count]]`, while the row that is read next comes from memory."""
    step, parts = np.uint64(CACHE_LINE // row.itemsize), np.uint64(count) // RUN
    lines = np.uint64(len(row)) // step // (parts + np.uint64(1)) + np.uint64(1)
    for part in range(parts):
        for k in range(lines if 16 * count > len(row) else np.uint64(0)):
            prefetch(then, (part * lines + k) * step)
        for k in range(RUN):
            out[part * RUN + k] = row[columns[part * RUN + k]]
    for k in range(parts * RUN, np.uint64(count)):
        out[k] = row[columns[k]]


@kernel(_nrt=False)
def _sweep_block(graph: Graph, gathered: NDArray[Any], d: NDArray[Any], block: Block) -> float:
    """Apply the operator to a block, in the precision of the arrays."""
    successors, rewards, decay, next_reader, changes = graph
    first, last, shift = block
    n, n_actions, largest = d.shape[1], len(rewards), 0.0
    for i in range(first, last):
        new, old, width = d[i + shift], d[i], np.uint64(i)
        for j in range(width):
            new[j] = 0
        for a in range(n_actions):
            x, paid, reward = successors[a, i], rewards[a], rewards[a, i]
            then = successors[a + 1, i] if a + 1 < n_actions else successors[0, min(i + 1, n - 1)]
            _gather(d[x + shift if first <= x < i else x], successors[a], gathered, i, d[then])
            # Apart from the gathering, so that it vectorises. The outer `abs` changes no value,
            # but keeps LLVM from storing under a mask, which takes several times as long on AMD.
            for j in range(width):
                value = abs(reward - paid[j]) - decay * gathered[j] + gathered[j]
                new[j] = abs(max(new[j], value))
        # Floats from 0 up are ordered as their bits are, and an integer maximum vectorises.
        bits = np.int64(0)
        for j in range(width):
            bits = max(bits, np.float64(abs(new[j] - old[j])).view(np.int64))
        changes[i] = np.int64(bits).view(np.float64)
        if next_reader[i] < last:  # the copy's other half is filled only where it will be read
            for j in range(width, np.uint64(n)):
                new[j] = old[j]
        largest = max(largest, changes[i])
    return largest


@helper()
def _best_step(graph: Graph, d: NDArray[Any], i: int, j: int) -> tuple[Any, Any, Any]:
    """The best action's gap in reward, and the pair that it leads to."""
    best, step = -1.0, (np.float64(0), np.int64(0), np.int64(0))
    for a in range(len(graph.rewards)):
        x, y = np.int64(graph.successors[a, i]), np.int64(graph.successors[a, j])
        gap = np.float64(abs(graph.rewards[a, i] - graph.rewards[a, j]))
        value = gap - graph.decay * d[x, y] + d[x, y]
        if value > best:
            best, step = value, (gap, x, y)
    return step


@kernel(_nrt=False)
def _evaluate_row(
    graph: Graph,
    d: NDArray[Any],
    seen: NDArray[np.bool_],
    path: NDArray[np.int64],
    gaps: NDArray[np.float64],
    start: int,
) -> None:
    """Follow the best actions from each pair of one row, and value the path from its far end.

    A path that closes on itself is a geometric series, which sweeps would sum term by term.
    """
    c_t = 1 - np.float64(graph.decay)
    for other in range(d.shape[1]):
        i, j, length = start, other, 0
        while i != j and length < len(gaps):
            pair = max(i, j) * (max(i, j) - 1) // 2 + min(i, j)
            if seen[pair]:
                break
            seen[pair], path[length, 0], path[length, 1] = True, i, j
            gaps[length], i, j = _best_step(graph, d, i, j)
            length += 1
        value, lap, discount = np.float64(d[i, j]), 0.0, 1.0
        for k in range(length - 1, -1, -1):
            lap, discount = gaps[k] + c_t * lap, discount * c_t
            if min(i, j) == min(path[k, 0], path[k, 1]) and i + j == path[k, 0] + path[k, 1]:
                value = lap / (1 - discount)
        for k in range(length - 1, -1, -1):
            i, j = path[k, 0], path[k, 1]
            d[i, j] = d[j, i] = gaps[k] + c_t * value
            value = d[i, j]  # rounded, as a sweep would find it


def _graph(q: Quotient, c_t: float, c_r: float, precision: Any) -> Graph:
    n = len(q.rewards)
    successors = np.ascontiguousarray(q.transitions.indices.reshape(n, -1).T, np.uint32)
    next_reader = np.full(n, n)
    np.minimum.at(next_reader, successors, np.where(successors < np.arange(n), np.arange(n), n))
    rewards = np.ascontiguousarray(c_r * q.rewards.T, precision)
    return Graph(successors, rewards, precision(1 - c_t), next_reader, np.zeros(n))


def _sweep(graph: Graph, lanes: Lanes, d: NDArray[Any]) -> float:
    return lanes.sweep(lambda d, b: _sweep_block(graph, np.empty_like(d[0]), d, b), d)


def _evaluate(graph: Graph, rows: NDArray[np.int64], d: NDArray[Any]) -> None:
    seen = np.zeros(d.shape[1] ** 2 // 2, bool)
    path, gaps = np.empty((LONGEST_WALK, 2), np.int64), np.empty(LONGEST_WALK)
    for row in rows:
        _evaluate_row(graph, d, seen, path, gaps, row)


def best_paths(q: Quotient, c_t: float, c_r: float, spare_bytes: float) -> Operator:
    """Sweeps, and now and then an evaluation of the best actions, as in policy iteration."""
    n, n_actions = q.rewards.shape
    graph, lanes = _graph(q, c_t, c_r, np.float64), Lanes.of(np.arange(n) * n_actions)
    # Every cycle that is worth anything passes a state with an unusual reward. Evaluating from
    # those waits on memory at each step, so it comes only after sweeps that took about as long.
    rows, sweeps = np.flatnonzero((q.rewards != np.median(q.rewards, 0)).any(1)), count(1)
    period = SETTLING_SWEEPS + (150 if n > LARGE_STATES else 4) * len(rows) // n

    def shortcut(d: NDArray[Any], change: float, goal: float, graph: Graph = graph) -> None:
        if (done := next(sweeps)) % period == 0:
            _evaluate(graph, rows, d)
        elif n > LARGE_STATES and done % SETTLING_SWEEPS == 0:
            # Best paths merge into few, so valuing those of the row that moved most helps all.
            _evaluate(graph, graph.changes.argmax(0, keepdims=True), d)

    def guess(d: NDArray[np.float64], goal: float) -> None:
        """A large matrix is bound by memory, so most sweeps run on one of half the size."""
        single, rough = _graph(q, c_t, c_r, np.float32), np.zeros(d.shape, np.float32)
        first, resolution = _sweep(single, lanes, rough), float(np.finfo(np.float32).eps)
        change, noise = first, resolution * first / (1 - c_t)
        with progress.task("Solving the metric roughly", 1.0) as report:
            for _ in range(math.ceil(math.log(resolution) / math.log(c_t))):
                before, change = change, _sweep(single, lanes, rough)
                if change <= goal or before <= change <= noise:
                    break
                shortcut(rough, change, goal, single)
                report(share_done(first, change, goal))
        d[:n] = rough[:n]

    fits_single = 1e-20 < np.abs(graph.rewards).max() < 1e20 and 0.1 < c_t < 1 - 1e-5
    # The rough matrix has the room of the result's triangle, but `seen` needs its own.
    halved = n > LARGE_STATES and fits_single and spare_bytes > n * n / 2
    exact = partial(_sweep, graph, lanes)
    return Operator(lanes.shape, exact, 3 * EPSILON, shortcut, guess if halved else None)
