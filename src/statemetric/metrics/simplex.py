"""The network simplex method for transport problems, which can resume from an earlier basis.

A basis is a tree on the rows 0..m-1 and the columns m..m+n-1. A node stands for the arc to its
parent, whose flow is the node's `flow`. The flows depend on the masses alone, so a tree stays
feasible when the costs change, and stays nearly optimal when they change little.
"""

import numpy as np
from numpy.typing import NDArray

from statemetric.compiling import helper
from statemetric.metrics.transport import EPSILON, Workspace, gather

PRICED_ROWS = 4
COLUMN_BITS = 2**20 - 1


@helper(forceinline=True)
def _arc(m: int, n: int, node: int, other: int) -> int:
    """Where in `cost` the arc between two nodes is."""
    return min(node, other) * n + max(node, other) - m


@helper()
def _greedy_tree(w: Workspace, m: int, n: int) -> float:
    """Ship each row to its cheapest open columns. A node that runs out hangs under its partner.

    Every column must be filled by someone, so its costs count by how they differ from its mean.
    """
    mean, whole = w.potential, 0.0
    for j in range(n):
        w.at[j].stack, mean[j], whole = j, 0.0, whole + w.at[m + j].mass
    for i in range(m):
        share, start = w.at[i].mass / whole, np.uint64(i * n)
        for column in range(np.uint64(n)):
            mean[column] += share * w.cost[start + column]
    total, still_open, root = 0.0, n, m
    for i in range(m):
        while True:
            at, least = 0, np.inf
            for k in range(still_open):
                open_one = np.uint64(w.at[k].stack)
                cost = w.cost[np.uint64(i * n) + open_one] - mean[open_one]
                at, least = k if cost < least else at, min(cost, least)
            j = m + w.at[at].stack
            flow = min(w.at[i].mass, w.at[j].mass)
            total += flow * w.cost[i * n + j - m]
            w.at[i].mass -= flow
            w.at[j].mass -= flow
            # The last row and column stay open to the end, whatever rounding left them.
            if still_open > 1 and (i == m - 1 or w.at[i].mass > 0):
                w.at[j].parent, w.at[j].flow = i, flow
                still_open -= 1
                w.at[at].stack = w.at[still_open].stack
            else:
                w.at[i].parent, w.at[i].flow, root = j, flow, j
                break
    w.at[root].parent = -1
    return total


@helper()
def _resume(w: Workspace, costs: NDArray[np.float64], m: int, n: int) -> float:
    """The cost of the tree in `parent`, from its leaves up; NaN if rounding made it infeasible."""
    left = w.potential
    for node in range(m + n):  # `child` counts the children here
        left[node], w.at[node].child = w.at[node].mass, 0
    for node in range(m + n):
        if w.at[node].parent >= 0:
            w.at[w.at[node].parent].child += 1
    total, short = 0.0, 0.0
    for leaf in range(m + n):
        node = leaf
        while w.at[node].child == 0 and w.at[node].parent >= 0:
            other, flow = w.at[node].parent, max(left[node], 0.0)
            short += flow - left[node]
            total += flow * costs[w.at[min(node, other)].source + w.at[max(node, other) - m].sink]
            w.at[node].flow, w.at[node].child = flow, -1
            left[other] -= flow
            w.at[other].child -= 1
            node = other
    return total if short <= (m + n) * EPSILON / 2 else np.nan


@helper()
def _set_potentials(w: Workspace, m: int, n: int, top: int) -> None:
    """From `top` down, make every tree arc's cost the sum of its ends' potentials."""
    w.at[0].stack, count = top, 1
    while count:
        count -= 1
        node = w.at[count].stack
        above, below = w.at[node].parent, w.at[node].child
        if above >= 0:
            w.potential[node] = w.cost[_arc(m, n, node, above)] - w.potential[above]
            w.at[node].depth = w.at[above].depth + 1
        while below >= 0:
            w.at[count].stack, count, below = below, count + 1, w.at[below].sibling


@helper()
def _pivot(w: Workspace, m: int, n: int, i: int, j: int) -> float:
    """Bring the arc between nodes i and j into the tree, and return the flow it gets."""
    apex, other = i, j
    while apex != other:
        if w.at[apex].depth < w.at[other].depth:
            apex, other = other, apex
        apex = w.at[apex].parent
    # Around the cycle, flow falls on the arcs of i's own kind above i, and of j's above j.
    amount, leaving, lowest, below = np.inf, i, 0, i
    for end in (i, j):
        node = end
        while node != apex:
            flow, arc = w.at[node].flow, _arc(m, n, node, w.at[node].parent)
            if (node < m) == (end < m) and (flow < amount or (flow == amount and arc < lowest)):
                amount, leaving, lowest, below = flow, node, arc, end
            node = w.at[node].parent
    for end in (i, j):
        node = end
        while node != apex:
            w.at[node].flow += -amount if (node < m) == (end < m) else amount
            node = w.at[node].parent
    node, above, flow = below, i + j - below, amount
    while above != leaving:  # turn the path up to the leaving arc upside down
        following, carried = w.at[node].parent, w.at[node].flow
        elder = w.at[following].child
        if elder == node:
            w.at[following].child = w.at[node].sibling
        else:
            while w.at[elder].sibling != node:
                elder = w.at[elder].sibling
            w.at[elder].sibling = w.at[node].sibling
        w.at[node].parent, w.at[node].sibling, w.at[above].child = above, w.at[above].child, node
        w.at[node].flow = flow
        above, node, flow = node, following, carried
    _set_potentials(w, m, n, below)
    return amount


@helper(forceinline=True)
def _best_column(w: Workspace, m: int, n: int, i: int) -> int:
    """Where row i saves most. Positive floats are ordered as their bits are, and an integer maximum
    vectorises; the lowest bits carry the column."""
    best, own, start = np.int64(0), w.potential[i], np.uint64(i * n)
    for j in range(np.uint64(n)):
        saving = np.float64(own + w.potential[np.uint64(m) + j] - w.cost[start + j])
        best = max(best, saving.view(np.int64) & ~COLUMN_BITS | np.int64(j))
    return int(best & COLUMN_BITS)


@helper()
def _improve(w: Workspace, m: int, n: int, total: float, enough: float) -> float:
    """Pivot until the tree is optimal, or its cost `total` is down to `enough`."""
    root, bits = 0, np.int64(0)
    for k in range(np.uint64(m * n)):
        bits = max(bits, np.float64(w.cost[k]).view(np.int64))
    # Total flow is 1, so no coupling is cheaper by more than the most negative reduced cost.
    slack = 4 * (m + n) * EPSILON * np.int64(bits).view(np.float64)
    for node in range(m + n):
        w.at[node].child = -1
    for node in range(m + n):
        above = w.at[node].parent
        if above < 0:
            root, w.potential[node], w.at[node].depth = node, 0.0, 0
        else:
            w.at[node].sibling, w.at[above].child = w.at[above].child, node
    _set_potentials(w, m, n, root)
    stalled, i = 0, 0
    while total > enough:
        # After many pivots that move nothing, follow Bland's rule, which cannot cycle.
        bland = stalled > m + n
        i = 0 if bland else i
        gain, row, column = slack, -1, -1
        for scanned in range(m):
            best = _best_column(w, m, n, i)
            for j in range(0 if bland else best, best + 1):
                saving = w.potential[i] + w.potential[m + j] - w.cost[i * n + j]
                if saving > gain and not (bland and row >= 0):
                    gain, row, column = saving, i, j
            i = i + 1 if i + 1 < m else 0
            if row >= 0 and scanned + 1 >= PRICED_ROWS:
                break
        if row < 0:
            break
        moved = _pivot(w, m, n, row, m + column)
        stalled = 0 if moved > 0 else stalled + 1
        total -= moved * gain
    return total


@helper()
def simplex(
    w: Workspace,
    costs: NDArray[np.float64],
    m: int,
    n: int,
    enough: float,
    basis: NDArray[np.uint16],
    rough: bool,
) -> tuple[float, int]:
    """The least cost and the coupling's length. Any cost down to `enough` may end the search.

    `basis` keeps the tree for the next call with the same masses. It starts as zeros, or is empty.
    With `rough`, the coupling is the greedy one.
    """
    total, kept = np.nan, m + n if len(basis) and not rough else 0
    if kept and basis[0]:
        for node in range(kept):
            w.at[node].parent = np.int64(basis[node]) - 2
        total = _resume(w, costs, m, n)
        if total <= enough:
            return total, 0
    gather(w, costs, m, n)
    if np.isnan(total):
        total = _greedy_tree(w, m, n)
    if total > enough and not rough:
        total = _improve(w, m, n, total, enough)
    for node in range(kept):
        basis[node] = w.at[node].parent + 2
    if total <= enough:
        return total, 0
    total, length = 0.0, 0
    for node in range(m + n):
        other, flow = w.at[node].parent, w.at[node].flow
        if other >= 0 and flow > 0:
            total += flow * w.cost[_arc(m, n, node, other)]
            w.at[length].row, w.at[length].column = min(node, other), max(node, other) - m
            w.at[length].flow = flow
            length += 1
    return total, length
