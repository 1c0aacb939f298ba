"""The fixed point of a contraction, with a proof of how close it came.

If a sweep that contracts by c, computed with error at most e, moves no entry by more than Δ, then
no entry is further than (c·Δ + e) / (1 - c) from the fixed point. That holds wherever the sweep
started, so whatever happens between exact sweeps can cost time but never correctness.
"""

import math

from statemetric import progress
from statemetric.errors import InputError
from statemetric.metrics.operators import Matrix, Operator

FIRST_PLANNED_SWEEPS = 8


def iterate(
    operator: Operator, d: Matrix, c_t: float, tol: float, defects: tuple[float, float]
) -> float:
    """Bring `d` within `tol` of the fixed point, in place, and return the proven bound.

    `defects` are the model's own errors per sweep: absolute, and relative to the largest distance.
    """
    absolute, relative = defects[0], defects[1] + operator.rounding
    goal = tol * (1 - c_t)
    allowed, best, setbacks = FIRST_PLANNED_SWEEPS, math.inf, 0
    with progress.task("Solving the metric", 1.0) as report:
        change = first = operator.exact(d)
        while True:
            if c_t * change <= max(goal, relative * first / (1 - c_t)):
                error = absolute + relative * (float(d.max()) + change / (1 - c_t))
                if c_t * change + error <= goal:
                    return (c_t * change + error) / (1 - c_t)
                if 2 * error > goal and c_t * change <= error:
                    raise InputError(
                        f"tol={tol:g} is below what double precision can prove for rewards this "
                        f"large. Use tol={4 * error / (1 - c_t):.0e} or more, or a smaller c_r."
                    )
            # Choosing actions and couplings together can cycle. Each setback shortens the
            # stretches between exact sweeps, which in the limit converge on their own.
            setbacks += change >= best
            best = min(best, change)
            if operator.planned is not None:
                for _ in range(allowed >> setbacks // 3):
                    if operator.planned(d) <= max(0.05 * change, 0.25 * goal):
                        break
                allowed = min(2 * allowed, 256)
            change = operator.exact(d)
            if goal < change < first:
                report(math.log(first / change) / math.log(first / goal))
