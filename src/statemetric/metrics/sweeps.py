"""Compiled passes over the pairs of states, in place on a symmetric matrix.

A pass works through *stages* of consecutive rows of the lower triangle. A stage's rows are computed
in parallel from the matrix as it stands and only then written back. Later stages thus see fresh
values, as in Gauss-Seidel, while the result does not depend on the number of threads.
"""

from typing import NamedTuple

import numpy as np
from numba import njit, prange
from numpy.typing import NDArray

from statemetric.metrics.transport import Workspace, inlined, leaf, solve, workspace

Matrix = NDArray[np.float64]
STAGE_ROWS = 32
TILE_COLUMNS = 64
CACHED_STATES = 2000  # a larger matrix does not stay in the processor's cache

threaded = njit(cache=True, parallel=True, nogil=True, error_model="numpy")


class Model(NamedTuple):
    offsets: NDArray[np.uint64]  # of each choice's successors
    successors: NDArray[np.uint64]
    masses: NDArray[np.float64]
    rewards: Matrix  # (states, actions), times c_r
    c_t: float
    lax: bool
    support: int  # the most successors of any choice


class Plan(NamedTuple):
    """Each pair's winning action and coupling, as a linear equation: constant + weights · d.

    The constant absorbs the rounding of the weights, so single precision costs no accuracy.
    """

    starts: NDArray[np.int64]  # of each row's terms; empty if no plan is kept
    lengths: NDArray[np.uint16]  # per pair
    constants: NDArray[np.float64]  # per pair
    targets: NDArray[np.uint32]  # per term, into the flat matrix
    weights: NDArray[np.float32]  # per term


@inlined
def _delta(
    model: Model, d: Matrix, w: Workspace, i: int, a: int, j: int, b: int, floor: float
) -> tuple[float, int]:
    """δ(i, a; j, b) with its coupling's length, or any value up to `floor` if δ is no more."""
    n_actions = model.rewards.shape[1]
    p, q = model.offsets[i * n_actions + a], model.offsets[j * n_actions + b]
    m = np.int64(model.offsets[i * n_actions + a + 1] - p)
    n = np.int64(model.offsets[j * n_actions + b + 1] - q)
    gap = abs(model.rewards[i, a] - model.rewards[j, b])
    for x in range(np.uint64(m)):
        w.mass[x] = model.masses[p + x]
        for y in range(np.uint64(n)):
            w.cost[x * np.uint64(n) + y] = d[model.successors[p + x], model.successors[q + y]]
    for y in range(np.uint64(n)):
        w.mass[np.uint64(m) + y] = model.masses[q + y]
    enough = (floor - gap) / model.c_t
    cost, length = solve(w, m, n, enough)
    return (floor if cost <= enough else gap + model.c_t * cost), length


@inlined
def _record(
    model: Model, d: Matrix, w: Workspace, plan: Plan, p: int, q: int, length: int, at: int
) -> float:
    """Store the coupling between choices p and q as terms from `at`, and return their sum."""
    total = 0.0
    for k in range(length):
        x = model.successors[np.int64(model.offsets[p]) + w.row[k]]
        y = model.successors[np.int64(model.offsets[q]) + w.column[k]]
        plan.targets[at + k] = x * np.uint64(len(d)) + y
        plan.weights[at + k] = model.c_t * w.flow[k]
        total += plan.weights[at + k] * d[x, y]
    return total


@leaf
def _hausdorff_choices(model: Model, d: Matrix, w: Workspace, i: int, j: int) -> tuple[int, int]:
    """The actions (a, b) that attain the lax distance between i and j."""
    n_actions = model.rewards.shape[1]
    best, winner = -1.0, (0, 0)
    for flipped in range(2):
        for outer in range(n_actions):
            nearest, partner = np.inf, (0, 0)
            for shift in range(n_actions):
                inner = (outer + shift) % n_actions
                a, b = (inner, outer) if flipped else (outer, inner)
                p, q = i * n_actions + a, j * n_actions + b
                lacking = (
                    model.offsets[p] == model.offsets[p + 1]
                    or model.offsets[q] == model.offsets[q + 1]
                )
                if lacking or abs(model.rewards[i, a] - model.rewards[j, b]) >= nearest:
                    continue
                value, _ = _delta(model, d, w, i, a, j, b, best)
                if value < nearest:
                    nearest, partner = value, (a, b)
                if nearest <= best:
                    break
            if best < nearest < np.inf:
                best, winner = nearest, partner
    return winner


@leaf
def _exact_row(
    model: Model, d: Matrix, w: Workspace, plan: Plan, i: int, out: NDArray[np.float64]
) -> None:
    n_actions = model.rewards.shape[1]
    keep = len(plan.starts) > 0
    at = plan.starts[i] if keep else 0
    for j in range(i):
        best, kept, linear = -1.0, 0, 0.0
        for action in range(1 if model.lax else n_actions):
            a, b = _hausdorff_choices(model, d, w, i, j) if model.lax else (action, action)
            value, length = _delta(model, d, w, i, a, j, b, best)
            if value > best:
                best = value
                if keep:
                    p, q = i * n_actions + a, j * n_actions + b
                    kept, linear = length, _record(model, d, w, plan, p, q, length, at)
        out[j] = best
        if keep:
            pair = i * (i - 1) // 2 + j
            plan.lengths[pair], plan.constants[pair] = kept, best - linear
            at += kept


@leaf
def _planned_row(plan: Plan, flat: NDArray[np.float64], i: int, out: NDArray[np.float64]) -> None:
    at, first = np.uint64(plan.starts[i]), np.uint64(i * (i - 1) // 2)
    for j in range(np.uint64(i)):
        total, end = plan.constants[first + j], at + np.uint64(plan.lengths[first + j])
        while at < end:
            total += plan.weights[at] * flat[plan.targets[at]]
            at += np.uint64(1)
        out[j] = max(total, 0.0)


@njit(cache=True)
def _deterministic_row(
    successors: NDArray[np.uint32],
    rewards: Matrix,
    c_t: float,
    d: Matrix,
    i: int,
    out: NDArray[np.float64],
) -> None:
    gathered, width = np.zeros(i + 1), np.uint64(i)
    for j in range(width):
        out[j] = 0.0
    for a in range(len(rewards)):
        ahead, paid, following = d[successors[a, i]], rewards[a], successors[a]
        if len(d) > CACHED_STATES and 8 * i > len(d):
            # The processor prefetches a row that is read in order; random reads would each wait.
            for j in range(np.uint64(len(d) // 8)):
                gathered[j] = ahead[np.uint64(8) * j]
        for j in range(width):  # a loop of its own, so that the next one vectorises
            gathered[j] = ahead[following[j]]
        reward = paid[i]
        for j in range(width):
            out[j] = max(out[j], abs(reward - paid[j]) + c_t * gathered[j])


@leaf
def _write_back(d: Matrix, staged: Matrix, first: int, last: int, left: int) -> float:
    """Store one tile of a stage and its mirror image, and return the largest change."""
    # Floats from 0 up are ordered as their bits are, and an integer maximum vectorises.
    bits = np.int64(0)
    for i in range(first, last):
        new, old = staged[i - first], d[i]
        for j in range(np.uint64(left), np.uint64(min(left + TILE_COLUMNS, i))):
            bits = max(bits, np.float64(abs(new[j] - old[j])).view(np.int64))
            old[j] = new[j]
    for j in range(left, min(left + TILE_COLUMNS, last)):
        for i in range(np.uint64(max(first, j + 1)), np.uint64(last)):
            d[j, i] = staged[i - np.uint64(first), j]
    return np.int64(bits).view(np.float64)


@threaded
def _commit(d: Matrix, staged: Matrix, first: int, last: int) -> float:
    change = 0.0
    for tile in prange((last + TILE_COLUMNS - 1) // TILE_COLUMNS):
        change = max(change, _write_back(d, staged, first, last, np.int64(tile) * TILE_COLUMNS))
    return change


@threaded
def exact_stage(
    model: Model, plan: Plan, d: Matrix, staged: Matrix, first: int, last: int
) -> float:
    """Apply the operator itself to the rows from `first` up to `last`, and note the plan."""
    for i in prange(first, last):
        _exact_row(model, d, workspace(model.support), plan, np.int64(i), staged[i - first])
    return _commit(d, staged, first, last)


@threaded
def planned_stage(plan: Plan, d: Matrix, staged: Matrix, first: int, last: int) -> float:
    """Apply the last exact pass's actions and couplings again, solving no transport problem."""
    flat = d.reshape(d.size)
    for i in prange(first, last):
        _planned_row(plan, flat, np.int64(i), staged[i - first])
    return _commit(d, staged, first, last)


@threaded
def deterministic_stage(
    successors: NDArray[np.uint32],
    rewards: Matrix,
    c_t: float,
    d: Matrix,
    staged: Matrix,
    first: int,
    last: int,
) -> float:
    """The operator where every choice has one successor. Both tables are (actions, states)."""
    for i in prange(first, last):
        _deterministic_row(successors, rewards, c_t, d, np.int64(i), staged[i - first])
    return _commit(d, staged, first, last)
