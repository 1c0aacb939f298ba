"""Bounds on 1,000 random pairs of states: time, memory and width.

    python benchmarks/pairs.py [ROW...] [--unlock-pickup FILE] [--seconds S] [--pairs N]

Each timing has a process of its own, whose peak memory includes building the MDP. UnlockPickup,
from BRIDGE, is run only if its file is given, and is also solved whole, which checks the bounds.
"""

import argparse
import multiprocessing
import resource
import time
import warnings
from concurrent.futures import ProcessPoolExecutor

import metric_models as models
import numpy as np
from scipy import sparse

import statemetric as sm


def moves(side):
    """(states, 4): the cell to the left, below, to the right and above. A wall blocks."""
    cells = np.pad(np.arange(side**2).reshape(side, side), 1, "edge")
    ahead = cells[1:-1, :-2], cells[2:, 1:-1], cells[1:-1, 2:], cells[:-2, 1:-1]
    return np.stack(ahead, -1).reshape(-1, 4)


def deterministic(ahead):
    return models.deterministic(ahead, np.random.default_rng(0).random(ahead.shape))


def random_graph(states):
    return np.random.default_rng(1).integers(states, size=(states, 4))


def slippery(ahead, holes=0.0):
    """As on FrozenLake, an action makes its own move or one beside it. A hole ends all reward."""
    n, rng = len(ahead), np.random.default_rng(0)
    hole, rows = rng.random((n, 1)) < holes, np.arange(n).repeat(3)
    ahead = np.where(hole, np.arange(n)[:, None], ahead)
    columns = (ahead[:, [a - 1, a, (a + 1) % 4]].ravel() for a in range(4))
    P = [sparse.csr_array((np.full(3 * n, 1 / 3), (rows, own)), (n, n)) for own in columns]
    return sm.MDP.from_arrays(P, rng.random((n, 4)) * ~hole)


# The MDP and `tol`, which in the large ones is under 1% of the largest distance.
ROWS = {
    "unlock-pickup": (lambda given: sm.load_mdp(given.unlock_pickup), 1e-4),
    "grid": (lambda _: deterministic(moves(1000)), 7e-3),
    "graph": (lambda _: deterministic(random_graph(10**6)), 7e-3),
    "lake": (lambda _: slippery(moves(500), holes=0.1), 7e-3),
    "ice": (lambda _: slippery(moves(500)), 5e-3),
    "slippery-graph": (lambda _: slippery(random_graph(250_000)), 5e-3),
}


def measure(row, given, whole):
    """In the child: the bounds, seconds on the clock and of CPU, and peak gigabytes."""
    build, tol = ROWS[row]
    warnings.simplefilter("ignore", sm.Notice)

    def bounds(mdp, tol, count, seconds):
        first, second = np.random.default_rng(0).integers(mdp.n_states, size=(2, count))
        if not whole:
            return sm.pair_distances(mdp, first, second, tol, seconds=seconds)
        metric = sm.bisimulation_metric(mdp, tol=tol)
        exact = metric.between(first, second)
        return exact - metric.error_bound, exact + metric.error_bound

    for small in (deterministic, slippery)[: 1 if whole else 2]:  # loads the kernels
        bounds(small(moves(50)), 0.05, 2, None)
    mdp = build(given)
    start = time.perf_counter(), time.process_time()
    lower, upper = bounds(mdp, tol, given.pairs, given.seconds)
    seconds = time.perf_counter() - start[0], time.process_time() - start[1]
    return lower, upper, seconds, 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e9


def in_child(row, given, whole=False):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        lower, upper, seconds, peak = pool.submit(measure, row, given, whole).result()
    widths = (upper - lower) / lower.max()
    print(
        f"{row + ', whole' * whole:21} {seconds[0]:6.1f} s, {seconds[1]:6.2f} s of CPU, "
        f"{peak:.2f} GB. Distances: median {np.median(lower):.3f}, largest {lower.max():.3f}. "
        f"Widths: mean {widths.mean():.2%} of that, largest {widths.max():.2%}.",
        flush=True,
    )
    return lower, upper


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=", ".join(ROWS))
    parser.add_argument("--unlock-pickup", metavar="FILE")
    parser.add_argument("--seconds", type=float, default=115, help="The budget of each row.")
    parser.add_argument("--pairs", type=int, default=1000)
    given = parser.parse_args()
    for row in given.rows or list(ROWS)[not given.unlock_pickup :]:
        lower, upper = in_child(row, given)
        if row == "unlock-pickup":
            least, most = in_child(row, given, whole=True)
            assert (lower <= most).all()
            assert (least <= upper).all()
