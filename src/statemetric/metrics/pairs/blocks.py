"""Bounds on one distance by value iteration on a growing block of pairs, for up to 3 successors.

The states around each of the two are numbered breadth first. A sweep backs up both bounds of the
pairs (i, j) with i + j below its size, from the outside in; the others keep their priors. Where
transitions spread slowly, as on a slippery grid, most of those pairs matter, and a dense sweep in
single precision backs them up far faster than a search that follows links.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from statemetric.compiling import helper, kernel
from statemetric.metrics.pairs.landmarks import Model, prior

SUPPORT = 3
FIRST_SIZE, GROWTH_PER_SWEEP, SWEEPS_PER_BLOCK = 16, 1.03, 12
# Of one backup on costs up to 1: rounding the inputs and each operation adds up to 19 ε at most.
ROUNDING = 24 * float(np.finfo(np.float32).eps)
BACKUPS_PER_WORK = 4

Singles = NDArray[np.float32]
Triple = tuple[Any, Any, Any]


class Region(NamedTuple):
    """The first states around one state. Masses and rewards stand twice, once for each bound."""

    states: NDArray[np.uint32]  # those, and then the rest of their successors
    successors: NDArray[np.uint32]  # (actions, 3, size), as places in `states`
    masses: Singles  # (actions, 3, 2 * size), padded with zeros
    rewards: Singles  # (actions, 2 * size), as a share of the largest possible distance


@helper(forceinline=True)
def _dual(u: Triple, columns: Triple, p: Triple, q: Triple) -> Any:
    """Kantorovich's dual objective at the rows' potentials `u`."""
    a, b, c = columns
    total = p[0] * u[0] + p[1] * u[1] + p[2] * u[2]
    total += q[0] * min(a[0] - u[0], a[1] - u[1], a[2] - u[2])
    total += q[1] * min(b[0] - u[0], b[1] - u[1], b[2] - u[2])
    return total + q[2] * min(c[0] - u[0], c[1] - u[1], c[2] - u[2])


@helper(forceinline=True)
def _crossing(a: Triple, b: Triple) -> Triple:
    """The potentials that leave both columns tied between two rows: a min-plus cross product."""
    return (
        -min(a[1] + b[2], a[2] + b[1]),
        -min(a[0] + b[2], a[2] + b[0]),
        -min(a[0] + b[1], a[1] + b[0]),
    )


@helper(forceinline=True)
def transport(columns: Triple, p: Triple, q: Triple) -> Any:
    """The least cost of a 3 by 3 problem, without a branch, so that a loop over many vectorises.

    The dual is concave and piecewise linear. Its six vertices are where one column is tied between
    all rows, and where two columns are each tied between two.
    """
    a, b, c = columns
    return max(
        _dual(a, columns, p, q),
        _dual(b, columns, p, q),
        _dual(c, columns, p, q),
        _dual(_crossing(a, b), columns, p, q),
        _dual(_crossing(a, c), columns, p, q),
        _dual(_crossing(b, c), columns, p, q),
    )


@kernel(_nrt=False)
def _explore(model: Model, start: int, unit: float, places: Any, region: Region) -> tuple[int, int]:
    """Fill a region, and count its inner and all its states. `places` is zeros before and after."""
    n_actions, _, size = region.successors.shape
    region.states[0], places[start], i, count = start, 1, 0, 1
    while i < min(size, count):
        for a in range(n_actions):
            choice = np.int64(region.states[i]) * n_actions + a
            first, last = model.offsets[choice], model.offsets[choice + 1] - 1
            for k in range(SUPPORT):
                state = model.successors[min(first + k, last)]
                if not places[state]:
                    region.states[count], places[state], count = state, count + 1, count + 1
                region.successors[a, k, i] = places[state] - 1
                mass = model.masses[first + k] if first + k <= last else 0.0
                region.masses[a, k, 2 * i] = region.masses[a, k, 2 * i + 1] = mass
            reward = model.rewards.flat[choice] / unit
            region.rewards[a, 2 * i] = region.rewards[a, 2 * i + 1] = reward
        i += 1
    for k in range(count):
        places[region.states[k]] = 0
    return i, count


@kernel(_nrt=False)
def _enlarge(model: Model, xs: Any, ys: Any, unit: float, old: Singles, d: Singles) -> None:
    for i in range(len(xs)):
        kept = old.shape[1] if i < len(old) else 0
        for j in range(kept):
            d[i, j] = old[i, j]
        for j in range(kept // 2, len(ys)):
            lower, upper = prior(model, np.int64(xs[i]), np.int64(ys[j]))
            d[i, 2 * j], d[i, 2 * j + 1] = lower / unit, min(upper / unit, 1.0)


@kernel(_nrt=False)
def _sweep(
    d: Singles, x: Region, y: Region, inner: tuple[int, int], size: int, c_t: Any, costs: Singles
) -> int:
    """Each pair's two bounds are neighbours in `d`, and move as one. Returns the backups made."""
    both, gathered, best, backups = d.view(np.int64), costs.view(np.int64), costs[9], 0
    for i in range(min(size, inner[0]) - 1, -1, -1):
        n = min(size - i, inner[1])
        for j in range(np.uint64(2 * n)):
            best[j] = 0
        for a in range(len(x.rewards)):
            ahead, q = x.successors[a, :, i], y.masses[a]
            for k in range(SUPPORT):
                for j in range(np.uint64(n)):
                    column = y.successors[a, k, j]
                    for row in range(SUPPORT):
                        gathered[SUPPORT * k + row, j] = both[ahead[row], column]
            p = x.masses[a, 0, 2 * i], x.masses[a, 1, 2 * i], x.masses[a, 2, 2 * i]
            reward, backups = x.rewards[a, 2 * i], backups + n
            for j in range(np.uint64(2 * n)):
                columns = (
                    (costs[0, j], costs[1, j], costs[2, j]),
                    (costs[3, j], costs[4, j], costs[5, j]),
                    (costs[6, j], costs[7, j], costs[8, j]),
                )
                future = transport(columns, p, (q[0, j], q[1, j], q[2, j]))
                best[j] = max(best[j], abs(reward - y.rewards[a, j]) + c_t * future)
        for j in range(np.uint64(2 * n)):
            d[i, j] = best[j]
    return backups


class Blocks:
    growth = 1

    def __init__(self, model: Model, memory: float) -> None:
        self.model, self.memory = model, memory
        self.unit = float(np.ptp(model.rewards)) / (1 - model.c_t)
        self.places = np.zeros(len(model.rewards), np.uint32)

    @staticmethod
    def suit(model: Model) -> bool:
        return not (model.lax or model.independent) and np.diff(model.offsets).max() <= SUPPORT

    def _region(self, start: int, size: int) -> tuple[Region, int]:
        n_actions = self.model.rewards.shape[1]
        region = Region(
            np.empty(1 + n_actions * SUPPORT * size, np.uint32),
            np.empty((n_actions, SUPPORT, size), np.uint32),
            np.empty((n_actions, SUPPORT, 2 * size), np.float32),
            np.empty((n_actions, 2 * size), np.float32),
        )
        inner, count = _explore(self.model, start, self.unit, self.places, region)
        return region._replace(states=region.states[:count]), inner

    def narrow(self, x: int, y: int, tol: float) -> Iterator[tuple[float, float, int]]:
        """Yield the bounds and the work of each sweep, while memory and precision allow."""
        margin, c_t = ROUNDING / (1 - self.model.c_t), np.float32(self.model.c_t)
        d, sizes = np.empty((0, 0), np.float32), [FIRST_SIZE]
        while True:
            sizes = [int(sizes[-1] * GROWTH_PER_SWEEP**k) for k in range(1, SWEEPS_PER_BLOCK + 1)]
            (rows, m), (columns, n) = (self._region(start, sizes[-1]) for start in (x, y))
            shape = len(rows.states), 2 * len(columns.states)
            work = math.prod(shape) // 2 // BACKUPS_PER_WORK
            if d.nbytes + 4 * math.prod(shape) + 5 * rows.masses.nbytes > self.memory:
                return
            old, d = d, np.empty(shape, np.float32)
            _enlarge(self.model, rows.states, columns.states, self.unit, old, d)
            costs = np.empty((SUPPORT**2 + 1, 2 * n), np.float32)
            for size in sizes:
                work += _sweep(d, rows, columns, (m, n), size, c_t, costs) // BACKUPS_PER_WORK
                lower, upper = d[0, :2].tolist()
                yield self.unit * (lower - margin), self.unit * (upper + margin), work
                if upper - lower <= margin:
                    return
                work = 0
