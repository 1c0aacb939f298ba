"""Exact optimal transport between two small distributions.

The caller puts an (m, n) problem into a `Workspace`. `solve` leaves a coupling there, as at most
m + n - 1 entries of (`row`, `column`, `flow`). Nothing here allocates or checks.
"""

from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

EPSILON = float(np.finfo(np.float64).eps)

# Reference counting of the workspace's arrays would cost more than a small problem does.
leaf = njit(cache=True, _nrt=False, error_model="numpy")
inlined = njit(cache=True, _nrt=False, error_model="numpy", forceinline=True)


class Workspace(NamedTuple):
    cost: NDArray[np.float64]  # (m, n), flat
    mass: NDArray[np.float64]  # of the m rows, then the n columns; used up by `solve`
    row: NDArray[np.int64]
    column: NDArray[np.int64]
    flow: NDArray[np.float64]
    # The simplex basis is a tree on rows 0..m-1 and columns m..m+n-1. A node stands for the arc
    # to its parent, whose flow is `flow[node]`.
    parent: NDArray[np.int64]
    potential: NDArray[np.float64]
    mark: NDArray[np.int64]
    stack: NDArray[np.int64]


@njit(cache=True)
def workspace(support: int) -> Workspace:
    nodes = 2 * support + 2
    real, whole = np.zeros((3, nodes)), np.zeros((5, nodes), np.int64)
    cost = np.zeros(support * support)
    return Workspace(
        cost, real[0], whole[0], whole[1], real[1], whole[2], real[2], whole[3], whole[4]
    )


def rounding_error(support: int) -> float:
    """How far `solve` can be from the optimum, as a share of the largest cost."""
    return EPSILON * (2 if support == 1 else 24 * support)


@inlined
def solve(w: Workspace, m: int, n: int, enough: float) -> tuple[float, int]:
    """The least cost and the coupling's length. Any cost down to `enough` may end the search."""
    if m == 1 or n == 1:
        return _single(w, m, n)
    if m == 2 or n == 2:
        return _two(w, m, n)
    if m == 3 and n == 3 and _is_uniform(w):
        return _three_uniform(w)
    return _simplex(w, m, n, enough)


@inlined
def _single(w: Workspace, m: int, n: int) -> tuple[float, int]:
    """One side is a point, so there is one coupling."""
    total = 0.0
    for k in range(m * n):
        w.row[k], w.column[k] = (0, k) if m == 1 else (k, 0)
        w.flow[k] = w.mass[k + 1] if m == 1 else w.mass[k]
        total += w.flow[k] * w.cost[k]
    return total, m * n


@inlined
def _two(w: Workspace, m: int, n: int) -> tuple[float, int]:
    """One side has two points: the first takes its mass where its advantage is greatest."""
    by_row = m == 2
    count, others = (n, 2) if by_row else (m, 0)
    step, second = (1, n) if by_row else (2, 1)
    for k in range(count):
        gap = w.cost[k * step] - w.cost[k * step + second]
        at = k
        while at > 0 and w.potential[at - 1] > gap:
            w.potential[at], w.stack[at] = w.potential[at - 1], w.stack[at - 1]
            at -= 1
        w.potential[at], w.stack[at] = gap, k
    left = w.mass[0] if by_row else w.mass[m]
    total, length = 0.0, 0
    for at in range(count):
        k = w.stack[at]
        taken = min(left, w.mass[others + k])
        left -= taken
        for side in range(2):
            flow = w.mass[others + k] - taken if side else taken
            if flow > 0:
                w.row[length], w.column[length] = (side, k) if by_row else (k, side)
                w.flow[length] = flow
                total += flow * w.cost[k * step + side * second]
                length += 1
    return total, length


@inlined
def _is_uniform(w: Workspace) -> bool:
    worst = 0.0
    for k in range(6):
        worst = max(worst, abs(w.mass[k] - 1 / 3))
    return worst <= EPSILON


@inlined
def _three_uniform(w: Workspace) -> tuple[float, int]:
    """Equal masses: by Birkhoff's theorem one of the six matchings is optimal."""
    best, matching = np.inf, 0
    for first in range(3):
        for shift in range(1, 3):
            second = (first + shift) % 3
            total = w.cost[first] + w.cost[3 + second] + w.cost[9 - first - second]
            matching = 4 * first + second if total < best else matching
            best = min(best, total)
    first, second = matching >> 2, matching & 3
    w.column[0], w.column[1], w.column[2] = first, second, 3 - first - second
    for k in range(3):
        w.row[k], w.flow[k] = k, 1 / 3
    return best / 3, 3


@inlined
def _arc(w: Workspace, m: int, n: int, node: int) -> int:
    """Where in `cost` the arc from `node` to its parent is."""
    other = w.parent[node]
    return min(node, other) * n + max(node, other) - m


@leaf
def _greedy_tree(w: Workspace, m: int, n: int) -> float:
    """Ship each row to its cheapest open columns. A node that runs out hangs under its partner."""
    for j in range(n):
        w.stack[j] = j
    total, still_open, root = 0.0, n, m
    for i in range(m):
        while True:
            at = 0
            for k in range(1, still_open):
                if w.cost[i * n + w.stack[k]] < w.cost[i * n + w.stack[at]]:
                    at = k
            j = m + w.stack[at]
            flow = min(w.mass[i], w.mass[j])
            total += flow * w.cost[i * n + j - m]
            w.mass[i] -= flow
            w.mass[j] -= flow
            # The last row and column stay open to the end, whatever rounding left them.
            if still_open > 1 and (i == m - 1 or w.mass[i] > 0):
                w.parent[j], w.flow[j] = i, flow
                still_open -= 1
                w.stack[at] = w.stack[still_open]
            else:
                w.parent[i], w.flow[i], root = j, flow, j
                break
    w.parent[root] = -1
    return total


@inlined
def _set_potentials(w: Workspace, m: int, n: int) -> None:
    """Make every tree arc's cost the sum of its ends' potentials."""
    for node in range(m + n):
        w.mark[node], w.potential[node] = w.parent[node] < 0, 0.0
    for start in range(m + n):
        node, depth = start, 0
        while not w.mark[node]:
            w.stack[depth], node, depth = node, w.parent[node], depth + 1
        for k in range(depth - 1, -1, -1):
            node = w.stack[k]
            w.potential[node] = w.cost[_arc(w, m, n, node)] - w.potential[w.parent[node]]
            w.mark[node] = 1


@inlined
def _pivot(w: Workspace, m: int, n: int, i: int, j: int) -> float:
    """Bring the arc between nodes i and j into the tree, and return the flow it gets."""
    node = i
    while node >= 0:
        w.mark[node], node = 2, w.parent[node]
    apex = j
    while w.mark[apex] != 2:
        apex = w.parent[apex]
    # Around the cycle, flow falls on the arcs of i's own kind above i, and of j's above j.
    amount, leaving, below, above = np.inf, i, i, j
    for end in (i, j):
        node = end
        while node != apex:
            if (node < m) == (end < m) and (
                w.flow[node] < amount
                or (w.flow[node] == amount and _arc(w, m, n, node) < _arc(w, m, n, leaving))
            ):
                amount, leaving, below, above = w.flow[node], node, end, i + j - end
            node = w.parent[node]
    for end in (i, j):
        node = end
        while node != apex:
            w.flow[node] += -amount if (node < m) == (end < m) else amount
            node = w.parent[node]
    node, flow = below, amount
    while above != leaving:  # turn the path up to the leaving arc upside down
        following, carried = w.parent[node], w.flow[node]
        w.parent[node], w.flow[node] = above, flow
        above, node, flow = node, following, carried
    return amount


@leaf
def _simplex(w: Workspace, m: int, n: int, enough: float) -> tuple[float, int]:
    total = _greedy_tree(w, m, n)
    if total <= enough:
        return total, 0
    largest = 0.0
    for k in range(m * n):
        largest = max(largest, w.cost[k])
    # Total flow is 1, so no coupling is cheaper by more than the most negative reduced cost.
    slack = 4 * (m + n) * EPSILON * largest
    stalled, i = 0, 0
    while True:
        _set_potentials(w, m, n)
        # After many pivots that move nothing, follow Bland's rule, which cannot cycle.
        bland = stalled > m + n
        i = 0 if bland else i
        gain, entering_row, entering_column = slack, -1, -1
        for scanned in range(m):
            for j in range(n):
                saving = w.potential[i] + w.potential[m + j] - w.cost[i * n + j]
                if saving > gain and not (bland and entering_row >= 0):
                    gain, entering_row, entering_column = saving, i, j
            i = i + 1 if i + 1 < m else 0
            if entering_row >= 0 and scanned >= 3:
                break
        if entering_row < 0:
            break
        moved = _pivot(w, m, n, entering_row, m + entering_column)
        stalled = 0 if moved > 0 else stalled + 1
        total -= moved * gain
        if total <= enough:
            return total, 0
    total, length = 0.0, 0
    for node in range(m + n):
        other, flow = w.parent[node], w.flow[node]
        if other >= 0 and flow > 0:
            total += flow * w.cost[_arc(w, m, n, node)]
            w.row[length], w.column[length] = min(node, other), max(node, other) - m
            w.flow[length] = flow
            length += 1
    return total, length
