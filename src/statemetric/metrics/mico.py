"""MICo's operator. Under the independent coupling it is linear: d = gaps + c_t · P d Pᵀ."""

import math

import numpy as np

from statemetric.metrics.fixed_point import Matrix, Operator
from statemetric.metrics.partition import Quotient
from statemetric.metrics.transport import EPSILON

BLOCK_ROWS = 256
SPARSE_COST = 25  # of an entry in a sparse product, in entries of a dense one


def independent(q: Quotient, c_t: float, c_r: float, spare_bytes: float) -> Operator:
    p, rewards, n = q.transitions, c_r * q.rewards[:, 0], len(q.rewards)
    support, sweep_cost = int(np.diff(p.indptr).max()), min(SPARSE_COST * p.nnz / n**2, 1)
    p = p.toarray() if p.nnz > n**2 / 10 else p

    def sweep(d: Matrix) -> float:
        expected, change = np.ascontiguousarray((p @ d).T), 0.0
        for first in range(0, n, BLOCK_ROWS):
            rows = slice(first, first + BLOCK_ROWS)
            new = np.abs(rewards[rows, None] - rewards) + c_t * (p[rows] @ expected)
            change = max(change, float(np.abs(new - d[rows]).max()))
            d[rows] = new
        return change

    def guess(d: Matrix, goal: float) -> None:
        """Smith's method: squaring the chain doubles the number of sweeps that are summed."""
        spread = float(np.ptp(rewards))
        needed = math.log(goal / spread) / math.log(c_t) if c_t * spread > goal else 1
        doublings = math.ceil(math.log2(needed))
        if 1.5 * doublings >= needed * sweep_cost:
            return
        d[:] = np.abs(rewards[:, None] - rewards)
        power = math.sqrt(c_t) * q.transitions.toarray()
        for _ in range(doublings):
            d += power @ d @ power.T
            power = power @ power
            power[power < 1e-100] = 0  # subnormal numbers are slow

    return Operator(
        (n, n), sweep, EPSILON * (2 + 2 * support), guess=guess if spare_bytes > 8 * n**2 else None
    )
