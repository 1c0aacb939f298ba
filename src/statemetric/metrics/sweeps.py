"""Compiled passes over one block of the pairs of states, for models with chance in them."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from statemetric.compiling import helper, kernel
from statemetric.metrics.lanes import Block, first_pair
from statemetric.metrics.simplex import simplex
from statemetric.metrics.transport import Workspace, closed_form, has_closed_form

Matrix = NDArray[np.float64]
SMALL_SUPPORT = 3  # up to here, a problem is solved afresh faster than it is shrunk or resumed


class Model(NamedTuple):
    offsets: NDArray[np.uint64]  # of each choice's successors
    successors: NDArray[np.uint64]  # in rising order within a choice
    masses: NDArray[np.float64]
    rewards: NDArray[np.float64]  # per choice, times c_r
    twins: NDArray[np.uint64]  # per choice, a bit for each earlier action that does the same
    n_actions: int
    width: int  # of the matrix
    c_t: float
    rough: bool = False  # take greedy couplings for the best, which proves nothing


class Plan(NamedTuple):
    """Each pair's winning action and coupling, as a linear equation: constant + weights · d.

    The constant absorbs the rounding of the weights, so single precision costs no accuracy.
    """

    starts: NDArray[np.int64]  # of each row's terms; empty if no plan is kept
    winners: NDArray[np.uint8]  # per pair, the action to try first
    lengths: NDArray[np.uint16]  # per pair
    constants: NDArray[np.float64]  # per pair
    targets: NDArray[np.uint32]  # per term, into the flat matrix
    weights: NDArray[np.float32]  # per term


class Bases(NamedTuple):
    """The last simplex basis of every pair and distinct action, end to end."""

    starts: NDArray[np.int64]  # of each row's; empty if none are kept
    trees: NDArray[np.uint16]


@helper(forceinline=True)
def _support(model: Model, choice: int) -> int:
    return int(np.int64(model.offsets[choice + 1] - model.offsets[choice]))


@helper(forceinline=True)
def _row_start(model: Model, block: Block, state: np.uint64) -> np.uint64:
    """In the flat matrix. A block reads its own rows from their copies."""
    row = np.int64(state)
    return np.uint64((row + block.shift * (block.first <= row < block.last)) * model.width)


@helper()
def _pose_difference(model: Model, w: Workspace, block: Block, p: int, q: int) -> tuple[int, int]:
    """Under a metric, mass that both choices put on a state stays there for nothing.

    Iterates need not be metrics. But with this mass left out the operator still contracts by c_t,
    and the metric is still its fixed point, so the bound holds. Two MDPs share no state.
    """
    x, x_end = np.int64(model.offsets[p]), np.int64(model.offsets[p + 1])
    y, y_end = np.int64(model.offsets[q]), np.int64(model.offsets[q + 1])
    m, n, beyond = 0, 0, np.uint64(model.width)
    while x < x_end or y < y_end:
        mine = model.successors[x] if x < x_end else beyond
        theirs = model.successors[y] if y < y_end else beyond
        state = min(mine, theirs)
        excess = model.masses[x] if mine == state else 0.0
        excess -= model.masses[y] if theirs == state else 0.0
        x, y = x + (mine == state), y + (theirs == state)
        w.at[m].source, w.at[m].mass = _row_start(model, block, state), excess
        w.at[n].sink, w.at[n].flow = state, -excess
        m, n = m + (excess > 0), n + (excess < 0)
    for k in range(n):
        w.at[m + k].mass = w.at[k].flow
    return m, n


@helper(forceinline=True)
def _pose(model: Model, w: Workspace, block: Block, p: int, q: int) -> None:
    """Put the transport problem between two choices into the workspace."""
    x, y = model.offsets[p], model.offsets[q]
    m, n = model.offsets[p + 1] - x, model.offsets[q + 1] - y
    for k in range(m):
        w.at[k].source = _row_start(model, block, model.successors[x + k])
        w.at[k].mass = model.masses[x + k]
    for k in range(n):
        w.at[k].sink, w.at[m + k].mass = model.successors[y + k], model.masses[y + k]


@helper(forceinline=True)
def _best_matching(model: Model, flat: Matrix, block: Block, p: int, q: int) -> float:
    """The least cost between two choices of three equal masses, without posing the problem."""
    x, y, one, two = model.offsets[p], model.offsets[q], np.uint64(1), np.uint64(2)
    a = _row_start(model, block, model.successors[x])
    b = _row_start(model, block, model.successors[x + one])
    c = _row_start(model, block, model.successors[x + two])
    u, v, w = model.successors[y], model.successors[y + one], model.successors[y + two]
    to_u = flat[a + u] + min(flat[b + v] + flat[c + w], flat[b + w] + flat[c + v])
    to_v = flat[a + v] + min(flat[b + u] + flat[c + w], flat[b + w] + flat[c + u])
    to_w = flat[a + w] + min(flat[b + u] + flat[c + v], flat[b + v] + flat[c + u])
    return min(to_u, min(to_v, to_w)) / 3


@helper(forceinline=True)
def _delta(
    model: Model,
    w: Workspace,
    flat: Matrix,
    block: Block,
    p: int,
    q: int,
    floor: float,
    bases: Bases | None,
    closed: bool | None,
    slot: tuple[int, int],
) -> tuple[float, int]:
    """δ between two choices with its coupling's length, or `floor` if δ is no more."""
    gap = abs(model.rewards[p] - model.rewards[q])
    m, n = _support(model, p), _support(model, q)
    if closed is not None:
        thirds = bases is None and m == 3 and n == 3 and floor >= 0
        if thirds and gap + model.c_t * _best_matching(model, flat, block, p, q) <= floor:
            return floor, 0  # most actions lose, and need no coupling
    if bases is not None and min(m, n) > SMALL_SUPPORT and not block.columns:
        m, n = _pose_difference(model, w, block, p, q)
    else:
        _pose(model, w, block, p, q)
    if closed is not None and (bases is None or has_closed_form(w, m, n)):
        cost, length = closed_form(w, flat, m, n)
        return max(floor, gap + model.c_t * cost), length
    if bases is not None and m > 0 and n > 0:
        enough = (floor - gap) / model.c_t
        cost, length = simplex(w, flat, m, n, enough, bases.trees[slot[0] : slot[1]], model.rough)
        return (floor if cost <= enough else gap + model.c_t * cost), length
    return max(floor, gap), 0  # no mass has to move


@helper()
def _hausdorff_choices(
    model: Model,
    w: Workspace,
    flat: Matrix,
    block: Block,
    i: int,
    j: int,
    bases: Bases | None,
    closed: bool | None,
) -> tuple[int, int]:
    """The two choices that attain the lax distance between i and j."""
    n_actions = model.n_actions
    best, winner = -1.0, (0, 0)
    for flipped in range(2):
        for outer in range(n_actions):
            nearest, partner = np.inf, (0, 0)
            for shift in range(n_actions):
                inner = (outer + shift) % n_actions
                a, b = (inner, outer) if flipped else (outer, inner)
                p, q = i * n_actions + a, j * n_actions + b
                if (
                    not (_support(model, p) and _support(model, q))
                    or model.twins[p] | model.twins[q]
                    or abs(model.rewards[p] - model.rewards[q]) >= nearest
                ):
                    continue
                value, _ = _delta(model, w, flat, block, p, q, best, bases, closed, (0, 0))
                if value < nearest:
                    nearest, partner = value, (p, q)
                if nearest <= best:
                    break
            if best < nearest < np.inf:
                best, winner = nearest, partner
    return winner


@helper(forceinline=True)
def _find_slots(model: Model, slots: NDArray[np.int64], i: int, j: int) -> None:
    """Move on from the last pair's bases to those of this one."""
    slots[0] = slots[model.n_actions]
    for a in range(model.n_actions):
        p, q = i * model.n_actions + a, j * model.n_actions + a
        nodes = _support(model, p) + _support(model, q)
        slots[a + 1] = slots[a] + (0 if model.twins[p] & model.twins[q] else nodes)


@helper(forceinline=True)
def _record(w: Workspace, flat: Matrix, plan: Plan, c_t: float, length: int, at: int) -> float:
    """Store the workspace's coupling as terms from `at`, and return their sum."""
    total = 0.0
    for k in range(np.uint64(length)):
        target = w.at[np.uint64(w.at[k].row)].source + w.at[np.uint64(w.at[k].column)].sink
        weight = np.float32(c_t * w.at[k].flow)
        plan.targets[np.uint64(at) + k], plan.weights[np.uint64(at) + k] = target, weight
        total += weight * flat[target]
    return total


@helper()
def _copy_rows(flat: Matrix, n: int, block: Block) -> None:
    rows, copies = flat[block.first * n :], flat[(block.first + block.shift) * n :]
    for k in range(np.uint64((block.last - block.first) * n)):
        copies[k] = rows[k]


@helper(forceinline=True)
def _store(flat: Matrix, n: int, block: Block, i: int, j: int, value: float) -> float:
    """Write a distance into the block's copy, and return its change."""
    at = np.uint64((i + block.shift) * n + j)
    change, flat[at] = abs(value - flat[at]), value
    if j >= block.first and not block.columns:
        flat[(j + block.shift) * n + i] = value
    return change


@kernel(_nrt=False)
def exact_block(
    model: Model,
    plan: Plan,
    bases: Bases | None,
    closed: bool | None,
    lax: bool | None,
    w: Workspace,
    slots: NDArray[np.int64],
    flat: Matrix,
    block: Block,
) -> float:
    """Apply the operator itself, and note the plan.

    What is None is not compiled: `lax`, `bases` if every problem has a closed form, and `closed`
    if too few have one to repay it.
    """
    n_actions, keep, change = model.n_actions, len(plan.starts) > 0, 0.0
    _copy_rows(flat, model.width, block)
    for i in range(block.first, block.last):
        at, state = plan.starts[i] if keep else 0, i + block.columns
        if bases is not None and len(bases.starts):
            slots[n_actions] = bases.starts[i]
        for j in range(block.columns or i):
            if bases is not None and len(bases.starts):
                _find_slots(model, slots, state, j)
            pair = first_pair(i, block.columns) + j
            # The last winner mostly wins again, and then the others need only an upper bound.
            a = np.int64(plan.winners[pair]) if keep else 0
            best, winner, kept, linear = -1.0, a, 0, 0.0
            for _ in range(n_actions if lax is None else 1):
                p, q = state * n_actions + a, j * n_actions + a
                if lax is not None:
                    p, q = _hausdorff_choices(model, w, flat, block, state, j, bases, closed)
                if not model.twins[p] & model.twins[q]:
                    slot = slots[a], slots[a + 1]
                    value, length = _delta(model, w, flat, block, p, q, best, bases, closed, slot)
                    if value > best:
                        best, winner, kept = value, a, length if keep else 0
                        linear = _record(w, flat, plan, model.c_t, kept, at)
                a = a + 1 if a + 1 < n_actions else 0
            change = max(change, _store(flat, model.width, block, i, j, best))
            if keep:
                plan.winners[pair], plan.lengths[pair] = winner, kept
                plan.constants[pair] = best - linear
                at += kept
    return change


@kernel(_nrt=False)
def planned_block(plan: Plan, n: int, flat: Matrix, block: Block) -> float:
    """Apply the last exact pass's actions and couplings again, solving no transport problem."""
    _copy_rows(flat, n, block)
    change = 0.0
    for i in range(block.first, block.last):
        at, first = np.uint64(plan.starts[i]), first_pair(i, block.columns)
        for j in range(block.columns or i):
            pair = np.uint64(first + j)
            total, end = plan.constants[pair], at + np.uint64(plan.lengths[pair])
            if end - at >= 3:  # a loop this short would spend its time on guessing where it ends
                for k in range(np.uint64(3)):
                    total += plan.weights[at + k] * flat[plan.targets[at + k]]
                at += np.uint64(3)
            while at < end:
                total += plan.weights[at] * flat[plan.targets[at]]
                at += np.uint64(1)
            change = max(change, _store(flat, n, block, i, j, max(total, 0.0)))
    return change
