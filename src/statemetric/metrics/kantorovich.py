"""The operator of the kinds that use the best coupling, and what it keeps between sweeps."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from statemetric.metrics import sweeps
from statemetric.metrics.fixed_point import Matrix, Operator
from statemetric.metrics.lanes import Block, Lanes
from statemetric.metrics.partition import Quotient
from statemetric.metrics.transport import all_closed_form, rounding_error, workspace

ROUGH_SWEEPS = 2
ROUGH_SUPPORT = 10  # the mean number of successors from which they pay
MOST_KEPT_SUPPORT = 2**15 - 2  # so that a node's number fits in 16 bits


@dataclass
class _Planned:
    """Planned sweeps between exact ones, as in modified policy iteration."""

    sweep: Callable[[Matrix], float]
    allowed: int = 8
    least_change: float = math.inf
    setbacks: int = 0

    def __call__(self, d: Matrix, change: float, goal: float) -> None:
        # Choosing actions and couplings together can cycle. Each setback shortens the runs
        # between exact sweeps, which in the limit converge on their own.
        self.setbacks += change >= self.least_change
        self.least_change = min(self.least_change, change)
        for _ in range(self.allowed >> self.setbacks // 3):
            if self.sweep(d) <= max(0.02 * change, 0.25 * goal):
                break
        self.allowed = min(2 * self.allowed, 256)


def _twins(q: Quotient) -> NDArray[np.uint64]:
    """Per choice, a bit for each earlier action, of the first 64, with the same reward and row."""
    p, seen = q.transitions, dict[object, int]()
    rows = (slice(*ends) for ends in pairwise(p.indptr))
    keys = (
        (reward, p.indices[row].tobytes(), p.data[row].tobytes())
        for reward, row in zip(q.rewards.flat, rows, strict=True)
    )
    kinds = np.array([seen.setdefault(key, len(seen)) for key in keys]).reshape(q.rewards.shape)
    twins = np.zeros(q.rewards.shape, np.uint64)
    for a in range(min(q.rewards.shape[1], 64)):
        twins[:, a + 1 :] |= (kinds[:, a + 1 :] == kinds[:, a, None]) * np.uint64(1 << a)
    return twins


def _sizes(
    q: Quotient, supports: NDArray[np.int64], twins: NDArray[np.uint64]
) -> NDArray[np.int64]:
    """Per row, the nodes and the arcs of all its distinct transport problems."""
    sizes = np.zeros((2, q.rows), np.int64)
    for own, masks in zip(supports.T, twins.T, strict=True):
        for mask in np.unique(masks):
            distinct, rows = (masks & mask) == 0, masks[q.columns :] == mask
            count, theirs = q.over_pairs(distinct), q.over_pairs(own * distinct)
            sizes += rows * np.array([own[q.columns :] * count + theirs, own[q.columns :] * theirs])
    return sizes


def _plan(
    q: Quotient, supports: NDArray[np.int64], entries: int, spare_bytes: float
) -> sweeps.Plan:
    """Room for every pair's coupling, or for none if that would not fit."""
    widths = q.over_pairs(np.ones_like(supports))
    terms = widths * (supports[q.columns :] - 1) + q.over_pairs(supports)
    starts, pairs, total = np.cumsum(terms) - terms, int(widths.sum()), int(terms.sum())
    if 8 * total + 11 * pairs > spare_bytes or entries >= 2**32:
        starts, pairs, total = starts[:0], 0, 0
    return sweeps.Plan(
        starts,
        np.zeros(pairs, np.uint8),
        np.empty(pairs, np.uint16),
        np.empty(pairs),
        np.empty(total, np.uint32),
        np.empty(total, np.float32),
    )


def _bases(nodes: NDArray[np.int64], spare_bytes: float) -> sweeps.Bases:
    if 2 * nodes.sum() > spare_bytes:
        nodes = nodes[:0]
    return sweeps.Bases(np.cumsum(nodes) - nodes, np.zeros(nodes.sum(), np.uint16))


def kantorovich(q: Quotient, c_t: float, c_r: float, lax: bool, spare_bytes: float) -> Operator:
    p, (n, n_actions), twins = q.transitions, q.rewards.shape, _twins(q)
    supports = np.diff(p.indptr).reshape(n, n_actions).astype(np.int64)
    support = int(supports.max())
    nodes, arcs = _sizes(q, supports, twins)
    lanes = Lanes.of((4 * nodes + arcs) * (n_actions if lax else 1), q.columns)
    spare_bytes *= support <= MOST_KEPT_SUPPORT
    plan = _plan(q, supports.max(1), math.prod(lanes.shape), spare_bytes)
    spare_bytes -= sum(array.nbytes for array in plan)
    resumed = not lax and support > sweeps.SMALL_SUPPORT
    bases = None if all_closed_form(p) else _bases(nodes, spare_bytes if resumed else 0)
    closed = bases is None or bool(np.median(supports[supports > 0]) <= sweeps.SMALL_SUPPORT)
    offsets, successors = p.indptr.astype(np.uint64), p.indices.astype(np.uint64)
    rewards, width = c_r * q.rewards.ravel(), lanes.shape[1]
    model = sweeps.Model(offsets, successors, p.data, rewards, twins.ravel(), n_actions, width, c_t)

    def exact(d: Matrix, block: Block, model: sweeps.Model = model) -> float:
        w, slots = workspace(support), np.zeros(n_actions + 1, np.int64)
        return sweeps.exact_block(
            model, plan, bases, closed or None, lax or None, w, slots, d.ravel(), block
        )

    def planned(d: Matrix, block: Block) -> float:
        return sweeps.planned_block(plan, width, d.ravel(), block)

    shortcut = _Planned(partial(lanes.sweep, planned)) if len(plan.starts) else None

    def guess(d: Matrix, goal: float) -> None:
        """Greedy couplings cost a tenth of the best and come within a few percent. They find most
        winners, and spare the simplex method the bases of costs that are still far off."""
        for _ in range(ROUGH_SWEEPS):
            change = lanes.sweep(partial(exact, model=model._replace(rough=True)), d)
            _Planned(partial(lanes.sweep, planned), 16)(d, change, goal)

    dense = len(plan.starts) and supports.mean() > ROUGH_SUPPORT
    return Operator(
        lanes.shape,
        partial(lanes.sweep, exact),
        rounding_error(support),
        shortcut,
        guess if dense else None,
    )
