"""MICo's operator. Under the independent coupling it is linear: d = gaps + c_t · P d Qᵀ.

P is the chain of the rows, and Q that of the columns: the same one, unless there are two MDPs.
"""

import math

import numpy as np

from statemetric.metrics.fixed_point import Matrix, Operator
from statemetric.metrics.partition import Quotient
from statemetric.metrics.transport import EPSILON

BLOCK_ROWS = 256
SPARSE_COST = 25  # of an entry in a sparse product, in entries of a dense one


def independent(q: Quotient, c_t: float, c_r: float, spare_bytes: float) -> Operator:
    p, rewards, n, m = q.transitions, c_r * q.rewards[:, 0], q.rows, q.columns or q.rows
    support, chains = int(np.diff(p.indptr).max()), (p[-n:, :n], p[:m, :m])
    density = sum(chain.nnz for chain in chains) / (n * n + m * m)
    left, right = (chain.toarray() if density > 0.1 else chain for chain in chains)

    def sweep(d: Matrix) -> float:
        expected, change = left @ d, 0.0
        for first in range(0, n, BLOCK_ROWS):
            rows = slice(first, first + BLOCK_ROWS)
            new = np.abs(rewards[-n:][rows, None] - rewards[:m]) + c_t * (expected[rows] @ right.T)
            change = max(change, float(np.abs(new - d[rows]).max()))
            d[rows] = new
        return change

    def guess(d: Matrix, goal: float) -> None:
        """Smith's method: squaring the chain doubles the number of sweeps that are summed."""
        spread = float(np.ptp(rewards))
        needed = math.log(goal / spread) / math.log(c_t) if c_t * spread > goal else 1
        doublings = math.ceil(math.log2(needed))
        if 1.5 * doublings >= needed * min(SPARSE_COST * density, 1):
            return
        d[:] = np.abs(rewards[-n:, None] - rewards[:m])
        powers = [math.sqrt(c_t) * chain.toarray() for chain in chains[: 1 + bool(q.columns)]]
        for _ in range(doublings):
            d += powers[0] @ d @ powers[-1].T
            for power in powers:
                power[:] = power @ power
                power[power < 1e-100] = 0  # subnormal numbers are slow

    fits = spare_bytes > 8 * len(rewards) ** 2 * (2 if q.columns else 1)
    return Operator((n, m), sweep, EPSILON * (2 + 2 * support), guess=guess if fits else None)
