"""Each kind's operator on a quotient model: its matrix, its sweeps and the memory they need."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from statemetric.metrics import sweeps
from statemetric.metrics.partition import Quotient
from statemetric.metrics.transport import EPSILON, rounding_error

Matrix = NDArray[np.float64]
Sweep = Callable[[Matrix], float]  # updates the matrix in place and returns the largest change
SETTLING_SWEEPS = 7


@dataclass(frozen=True)
class Operator:
    exact: Sweep  # contracts by c_t towards the metric
    rounding: float  # of one exact sweep, as a share of the largest distance
    planned: Sweep | None = None  # a short cut that proves nothing; returns 0 once it is done


def _staged(stage: Callable[[Matrix, Matrix, int, int], float]) -> Sweep:
    """Python runs between stages, so Ctrl-C is heard within one."""

    def sweep(d: Matrix) -> float:
        n, rows = len(d), sweeps.STAGE_ROWS
        staged = np.empty((rows, n))
        return max(stage(d, staged, first, min(first + rows, n)) for first in range(0, n, rows))

    return sweep


def _extrapolating(exact: Sweep, c_t: float) -> Sweep:
    """Sweep until what is left is a geometric tail, and jump to its end (Aitken's Δ² process).

    The ratio is taken over two sweeps, since pairs of states often swap places at each step.
    """

    def sweep(d: Matrix) -> float:
        if any(exact(d) == 0 for _ in range(SETTLING_SWEEPS)):
            return 0.0
        moves = []
        for _ in range(2):
            before = d.copy()
            exact(d)
            exact(d)
            moves.append(np.subtract(d, before, out=before))
        early, late = moves
        unit = np.abs(early).max()
        if unit:
            early /= unit  # or the squares of large distances would overflow
            ratio = min(max((early * late).sum() / unit / (early * early).sum(), 0), c_t**2)
            np.maximum(d + ratio / (1 - ratio) * late, 0, out=d)
        return 0.0

    return sweep


def _plan(supports: NDArray[np.int64], spare_bytes: float) -> sweeps.Plan:
    """Room for every pair's coupling, or for none if that would not fit."""
    n = len(supports)
    terms = np.arange(n) * (supports - 1) + np.cumsum(supports) - supports
    starts, pairs = np.cumsum(terms) - terms, n * (n - 1) // 2
    total = int(terms.sum())
    if 8 * total + 10 * pairs > spare_bytes or n * n >= 2**32 or supports.max() >= 2**15:
        starts, pairs, total = starts[:0], 0, 0
    return sweeps.Plan(
        starts,
        np.empty(pairs, np.uint16),
        np.empty(pairs),
        np.empty(total, np.uint32),
        np.empty(total, np.float32),
    )


def kantorovich(q: Quotient, c_t: float, c_r: float, lax: bool, spare_bytes: float) -> Operator:
    p = q.transitions
    supports = np.diff(p.indptr).reshape(q.rewards.shape).max(1).astype(np.int64)
    support = int(supports.max())
    if support == 1 and not lax:
        successors = np.ascontiguousarray(p.indices.reshape(q.rewards.shape).T, dtype=np.uint32)
        rewards = np.ascontiguousarray(c_r * q.rewards.T)
        stage = partial(sweeps.deterministic_stage, successors, rewards, c_t)
        exact = _staged(stage)
        small = len(q.rewards) <= sweeps.CACHED_STATES  # extrapolating takes copies of the matrix
        return Operator(exact, rounding_error(1), _extrapolating(exact, c_t) if small else None)
    offsets, targets = p.indptr.astype(np.uint64), p.indices.astype(np.uint64)
    model = sweeps.Model(offsets, targets, p.data, c_r * q.rewards, c_t, lax, support)
    plan = _plan(supports, spare_bytes)
    return Operator(
        _staged(partial(sweeps.exact_stage, model, plan)),
        rounding_error(support),
        _staged(partial(sweeps.planned_stage, plan)) if len(plan.starts) else None,
    )


def independent(q: Quotient, c_t: float, c_r: float) -> Operator:
    """MICo. Under the independent coupling the transport term is P d Pᵀ."""
    p, rewards = q.transitions, c_r * q.rewards[:, 0]
    support = int(np.diff(p.indptr).max())
    p = p.toarray() if p.nnz > len(rewards) ** 2 / 10 else p

    def sweep(d: Matrix) -> float:
        ahead, change = np.ascontiguousarray((p @ d).T), 0.0
        for first in range(0, len(d), 256):
            rows = slice(first, first + 256)
            new = np.abs(rewards[rows, None] - rewards) + c_t * (p[rows] @ ahead)
            change = max(change, float(np.abs(new - d[rows]).max()))
            d[rows] = new
        return change

    return Operator(sweep, EPSILON * (2 + 2 * support))
