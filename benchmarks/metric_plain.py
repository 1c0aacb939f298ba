"""The metric against plain value iteration: over POT, over our own transport solver, and in NumPy.

    python benchmarks/metric_plain.py

Everything runs on one thread. Both loops update in place and solve on the supports only. The
compiled one runs to the end; POT's time is extrapolated from a sample of calls, to as many sweeps.
"""

import time

import metric_models as models
import numba
import numpy as np
import ot

import statemetric as sm
from statemetric.metrics import transport
from statemetric.metrics.simplex import simplex

C_T, TOL = 0.9, 1e-6


def timed(function, repeats=1):
    """The median CPU time, and the last result."""
    times = []
    for _ in range(repeats):
        start = time.process_time()
        result = function()
        times.append(time.process_time() - start)
    return float(np.median(times)), result


@numba.njit(_nrt=False, error_model="numpy")
def plain_sweep(starts, successors, masses, rewards, w, no_basis, flat):
    (states, actions), change = rewards.shape, 0.0
    for s in range(states):
        for t in range(s):
            best = 0.0
            for a in range(actions):
                x, y = starts[s * actions + a], starts[t * actions + a]
                m, n = starts[s * actions + a + 1] - x, starts[t * actions + a + 1] - y
                for k in range(m):
                    w.at[k].source, w.at[k].mass = successors[x + k] * states, masses[x + k]
                for k in range(n):
                    w.at[k].sink, w.at[m + k].mass = successors[y + k], masses[y + k]
                if transport.has_closed_form(w, m, n):
                    cost, _ = transport.closed_form(w, flat, m, n)
                else:
                    cost, _ = simplex(w, flat, m, n, -1.0, no_basis, False)
                best = max(best, (1 - C_T) * abs(rewards[s, a] - rewards[t, a]) + C_T * cost)
            change = max(change, abs(best - flat[s * states + t]))
            flat[s * states + t] = flat[t * states + s] = best
    return change


def compiled_iteration(mdp):
    """The distances, and the number of sweeps."""
    p, n, ending = mdp.transitions, mdp.n_states, np.ones(mdp.n_actions, np.int64)
    starts = np.append(p.indptr, p.nnz + ending.cumsum())
    model = starts, np.append(p.indices, n * ending), np.append(p.data, ending)
    rewards, w = np.pad(mdp.rewards, ((0, 1), (0, 0))), transport.workspace(np.diff(starts).max())
    d, sweeps = np.zeros((n + 1, n + 1)), 1
    while C_T * plain_sweep(*model, rewards, w, np.zeros(0, np.uint16), d.ravel()) > TOL * (
        1 - C_T
    ):
        sweeps += 1
    return d[:n, :n], sweeps


def pot_sweep_seconds(mdp, distances, calls=3000):
    rng, p, d = np.random.default_rng(0), mdp.transitions, np.pad(distances, (0, 1))
    rows = [(p.indices[a:b], p.data[a:b]) for a, b in zip(p.indptr, p.indptr[1:], strict=False)]
    sample = rng.integers(mdp.n_states, size=(calls, 2)) * mdp.n_actions
    sample += rng.integers(mdp.n_actions, size=(calls, 1))

    def loop():
        for (i, first), (j, second) in ((rows[s], rows[t]) for s, t in sample):
            ot.emd2(first, second, d[np.ix_(i, j)])

    return timed(loop, 3)[0] / calls * (mdp.n_states * (mdp.n_states - 1) // 2) * mdp.n_actions


def numpy_iteration(mdp):
    """Allocates nothing inside the loop."""
    n = mdp.n_states
    ahead = np.vstack([mdp.transitions.indices.reshape(n, -1), np.full(mdp.n_actions, n)]).T
    gaps = [(1 - C_T) * np.abs(r[:, None] - r) for r in np.pad(mdp.rewards, ((0, 1), (0, 0))).T]
    d, new, rows, term = np.zeros((4, n + 1, n + 1))
    while True:
        new[:] = 0
        for successors, gap in zip(ahead, gaps, strict=True):
            d.take(successors, 0, rows, "clip").take(successors, 1, term, "clip")
            term *= C_T
            term += gap
            np.maximum(new, term, out=new)
        change = np.subtract(new, d, out=term).max()
        d, new = new, d
        if C_T * change <= TOL * (1 - C_T):
            return d[:n, :n]


def against_plain(name, mdp):
    ours, metric = timed(lambda: sm.bisimulation_metric(mdp), 3)
    plain, (distances, sweeps) = timed(lambda: compiled_iteration(mdp))
    assert np.abs(distances - metric.distances).max() <= 2 * TOL
    pot = sweeps * pot_sweep_seconds(mdp, distances)
    print(
        f"{name}: POT {pot:,.0f} s (extrapolated), compiled {plain:.3f} s ({sweeps} sweeps), ours "
        f"{ours:.3f} s; {pot / plain:,.0f}x times {plain / ours:.1f}x is {pot / ours:,.0f}x",
        flush=True,
    )


def main():
    numba.config.NUMBA_NUM_THREADS = 1
    compiled_iteration(models.lake(4))
    against_plain("FrozenLake8x8", sm.load_mdp("FrozenLake8x8-v1"))
    against_plain("slippery 32x32", models.lake(32))
    against_plain("the same with random rewards", models.lake(32, random_rewards=True))
    against_plain("200 states, 20 successors", models.random_model(200, 20))
    taxi = sm.load_mdp("Taxi-v4")
    ours, metric = timed(lambda: sm.bisimulation_metric(taxi), 9)
    peer, distances = timed(lambda: numpy_iteration(taxi), 3)
    assert np.abs(distances - metric.distances).max() <= 2 * TOL
    print(f"Taxi: NumPy {peer:.2f} s, ours {ours:.3f} s; {peer / ours:.1f}x")


if __name__ == "__main__":
    main()
