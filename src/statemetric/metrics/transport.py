"""Exact optimal transport between two small distributions.

The caller puts an (m, n) problem into a `Workspace`; moving mass from row i to column j costs
`costs[source[i] + sink[j]]`. A solver leaves a coupling there, as at most m + n - 1 entries of
(`row`, `column`, `flow`). Nothing here allocates or checks.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from statemetric.compiling import helper

EPSILON = float(np.finfo(np.float64).eps)
ENTRY = np.dtype(
    [("source", "u8"), ("sink", "u8"), ("mass", "f8")]  # masses: m rows, then n columns; used up
    + [("row", "i8"), ("column", "i8"), ("flow", "f8"), ("stack", "i8")]
    + [(name, "i8") for name in ("parent", "child", "sibling", "depth")],  # of a simplex basis
    align=True,
)


class Workspace(NamedTuple):
    """One array of records, since compiling takes longer with every array that is passed on."""

    at: Any  # of ENTRY
    cost: NDArray[np.float64]  # (m, n), flat
    potential: NDArray[np.float64]


def workspace(support: int) -> Workspace:
    nodes = 2 * support + 2
    return Workspace(np.empty(nodes, ENTRY), np.empty(support**2), np.empty(nodes))


def rounding_error(support: int) -> float:
    """How far a solver can be from the optimum, as a share of the largest cost."""
    return EPSILON * (2 if support == 1 else 24 * support)


@helper(forceinline=True)
def gather(w: Workspace, costs: NDArray[np.float64], m: int, n: int) -> None:
    for i in range(np.uint64(m)):
        for j in range(np.uint64(n)):
            w.cost[i * np.uint64(n) + j] = costs[w.at[i].source + w.at[j].sink]


def all_closed_form(rows: sparse.csr_array) -> bool:
    """Whether `has_closed_form` holds between any two of these distributions."""
    sizes = np.diff(rows.indptr)
    thirds = rows.data[np.repeat(sizes, sizes) == 3]
    return bool(sizes.max() <= 3 and (np.abs(thirds - 1 / 3) <= EPSILON).all())


@helper(forceinline=True)
def has_closed_form(w: Workspace, m: int, n: int) -> bool:
    if m != 3 or n != 3:
        return m <= 2 or n <= 2
    worst = 0.0
    for k in range(6):
        worst = max(worst, abs(w.at[k].mass - 1 / 3))
    return worst <= EPSILON


@helper(forceinline=True)
def closed_form(w: Workspace, costs: NDArray[np.float64], m: int, n: int) -> tuple[float, int]:
    """The least cost and the coupling's length."""
    if m == 3 and n == 3:
        gather(w, costs, 3, 3)  # with its size known, the loop is unrolled
        return _three_uniform(w)
    gather(w, costs, m, n)
    return _single(w, m, n) if m <= 1 or n <= 1 else _two(w, m, n)


@helper(forceinline=True)
def _single(w: Workspace, m: int, n: int) -> tuple[float, int]:
    """One side is a point, so there is one coupling."""
    total = 0.0
    for k in range(m * n):
        w.at[k].row, w.at[k].column = (0, k) if m == 1 else (k, 0)
        w.at[k].flow = w.at[k + 1].mass if m == 1 else w.at[k].mass
        total += w.at[k].flow * w.cost[k]
    return total, m * n


@helper(forceinline=True)
def _two(w: Workspace, m: int, n: int) -> tuple[float, int]:
    """One side has two points: the first takes its mass where its advantage is greatest."""
    by_row = m == 2
    count, others = (n, 2) if by_row else (m, 0)
    step, second = (1, n) if by_row else (2, 1)
    for k in range(count):
        gap = w.cost[k * step] - w.cost[k * step + second]
        at = k
        while at > 0 and w.potential[at - 1] > gap:
            w.potential[at], w.at[at].stack = w.potential[at - 1], w.at[at - 1].stack
            at -= 1
        w.potential[at], w.at[at].stack = gap, k
    left = w.at[0].mass if by_row else w.at[m].mass
    total, length = 0.0, 0
    for at in range(count):
        k = w.at[at].stack
        taken = min(left, w.at[others + k].mass)
        left -= taken
        for side in range(2):
            flow = w.at[others + k].mass - taken if side else taken
            if flow > 0:
                w.at[length].row, w.at[length].column = (side, k) if by_row else (k, side)
                w.at[length].flow = flow
                total += flow * w.cost[k * step + side * second]
                length += 1
    return total, length


@helper(forceinline=True)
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
    w.at[0].column, w.at[1].column, w.at[2].column = first, second, 3 - first - second
    for k in range(3):
        w.at[k].row, w.at[k].flow = k, 1 / 3
    return best / 3, 3
