"""The fixed point of a contraction, with a proof of how close it came.

If a sweep that contracts by c, computed with error at most e, moves no entry by more than Δ, then
no entry is further than (c·Δ + e) / (1 - c) from the fixed point. That holds wherever the sweep
started, so whatever happens between exact sweeps can cost time but never correctness.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from statemetric import progress
from statemetric.errors import InputError

Matrix = NDArray[np.float64]


@dataclass(frozen=True)
class Operator:
    """Each function works in place. `goal` is the change at which a sweep would be the last."""

    shape: tuple[int, int]  # of its matrix: the distances, and under them any room that it needs
    exact: Callable[[Matrix], float]  # contracts by c_t, and returns the largest change
    rounding: float  # of one exact sweep, as a share of the largest distance
    # These two prove nothing.
    shortcut: Callable[[Matrix, float, float], None] | None = None  # (d, last change, goal)
    guess: Callable[[Matrix, float], None] | None = None  # (zeros, goal)


def share_done(first: float, change: float, goal: float) -> float:
    """How far a change that falls geometrically has come."""
    return math.log(first / change) / math.log(first / goal) if goal < change < first else 0.0


def iterate(
    operator: Operator, rows: int, c_t: float, tol: float, defects: tuple[float, float]
) -> tuple[Matrix, float]:
    """`rows` rows of distances within `tol` of the fixed point, and the proven bound.

    `defects` are the MDP's own errors per sweep: absolute, and relative to the largest distance.
    """
    absolute, relative = defects[0], defects[1] + operator.rounding
    d, goal = np.zeros(operator.shape), tol * (1 - c_t)
    distances = d[:rows]
    if operator.guess:
        operator.guess(d, goal)
    with progress.task("Solving the metric", 1.0) as report:
        change = first = operator.exact(d)
        size = float(distances.max()) + first / (1 - c_t)
        while True:
            if c_t * change <= max(goal, relative * size):
                error = absolute + relative * (float(distances.max()) + change / (1 - c_t))
                if c_t * change + error <= goal:
                    return distances, (c_t * change + error) / (1 - c_t)
                if 2 * error > goal and c_t * change <= error:
                    raise InputError(
                        f"tol={tol:g} is below what double precision can prove for rewards this "
                        f"large. Use tol={4 * error / (1 - c_t):.0e} or more, or a smaller c_r."
                    )
            if operator.shortcut:
                operator.shortcut(d, change, goal)
            change = operator.exact(d)
            report(share_done(first, change, goal))
