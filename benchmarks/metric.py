"""The metric against a loop over POT, and against vectorised NumPy where a model is deterministic.

    python benchmarks/metric.py

POT gets the supports only. Its time is extrapolated: a sample of calls, times the calls per sweep,
times the sweeps that plain iteration from zero needs to prove the same bound.
"""

import multiprocessing
import resource
import subprocess
import sys
import time

import numba
import numpy as np
from gymnasium.envs.toy_text.frozen_lake import generate_random_map
from scipy import sparse

import statemetric as sm
from statemetric.metrics import operators
from statemetric.metrics.partition import quotient

C_T, TOL = 0.9, 1e-6


def timed(function, repeats=3):
    """The median time, and the last result."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = function()
        times.append(time.perf_counter() - start)
    return float(np.median(times)), result


def lake(side):
    return sm.load_mdp("FrozenLake-v1", env_args={"desc": generate_random_map(side, 0.9, seed=1)})


def with_random_rewards(mdp):
    rewards = np.random.default_rng(0).random(mdp.rewards.size)
    return sm.MDP(
        mdp.states, mdp.actions, mdp.outcomes._replace(reward=rewards[mdp.outcomes.choice])
    )


def random_model(states, successors):
    rng, rows = np.random.default_rng(0), np.repeat(np.arange(states), successors)

    def action():
        targets = [rng.choice(states, successors, replace=False) for _ in range(states)]
        chances = rng.dirichlet(np.ones(successors), states)
        return sparse.csr_array((chances.ravel(), (rows, np.ravel(targets))), (states, states))

    return sm.MDP.from_arrays([action() for _ in range(4)], rng.random((states, 4)))


def plain_sweeps(mdp):
    """Counted with our own exact sweep, whose fresh values make it need fewer than the peer."""
    merged = quotient(mdp, lax=False)
    sweep = operators.kantorovich(merged, C_T, 1 - C_T, False, 0).exact
    d, count = np.zeros((len(merged.rewards),) * 2), 1
    while C_T * sweep(d) > TOL * (1 - C_T):
        count += 1
    return count


def pot_seconds(mdp, distances, calls=3000):
    import ot  # it brings torch, which must not count towards our peak memory

    rng, p, d = np.random.default_rng(0), mdp.transitions, np.pad(distances, (0, 1))
    rows = [(p.indices[a:b], p.data[a:b]) for a, b in zip(p.indptr, p.indptr[1:], strict=False)]
    sample = rng.integers(mdp.n_states, size=(calls, 2)) * mdp.n_actions
    sample += rng.integers(mdp.n_actions, size=(calls, 1))

    def loop():
        for (i, first), (j, second) in ((rows[s], rows[t]) for s, t in sample):
            ot.emd2(first, second, d[np.ix_(i, j)])

    per_sweep = mdp.n_states * (mdp.n_states - 1) // 2 * mdp.n_actions
    return timed(loop)[0] / calls * per_sweep * plain_sweeps(mdp)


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


def large_deterministic():
    mdp = random_model(10_000, 1)
    seconds, metric = timed(lambda: sm.bisimulation_metric(mdp), 1)
    peak = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    share = peak / metric.distances.nbytes
    print(f"deterministic, 10,000 states: {seconds:.1f} s, peak {share:.2f}x the result")


def against_pot(name, mdp):
    seconds, metric = timed(lambda: sm.bisimulation_metric(mdp))
    peer = pot_seconds(mdp, metric.distances)
    print(
        f"{name}: {seconds:.3f} s; POT {peer:,.0f} s (extrapolated); {peer / seconds:,.0f}x",
        flush=True,
    )
    return seconds


def main():
    small, taxi, large = lake(32), sm.load_mdp("Taxi-v4"), lake(64)
    for mdp in (lake(4), taxi):  # compile
        sm.bisimulation_metric(mdp)
    process = multiprocessing.get_context("spawn").Process(target=large_deterministic)
    process.start()
    process.join()
    against_pot("FrozenLake8x8", sm.load_mdp("FrozenLake8x8-v1"))
    base = against_pot("slippery 32x32", small)
    against_pot("slippery 32x32, random rewards", with_random_rewards(small))
    against_pot("200 states, 20 successors", random_model(200, 20))
    for name, mdp, c_t, repeats in (
        ("32x32 at c_t = 0.99", small, 0.99, 3),
        ("64x64", large, C_T, 1),
    ):
        seconds, _ = timed(lambda mdp=mdp, c_t=c_t: sm.bisimulation_metric(mdp, c_t), repeats)
        print(f"slippery {name}: {seconds:.2f} s; {seconds / base:.1f}x the time of 32x32")
    seconds, metric = timed(lambda: sm.bisimulation_metric(taxi), 9)
    peer, distances = timed(lambda: numpy_iteration(taxi))
    assert np.abs(distances - metric.distances).max() <= 2 * TOL
    print(f"Taxi: {seconds:.3f} s; NumPy {peer:.2f} s; {peer / seconds:.1f}x")
    command = [sys.executable, "-m", "statemetric", "metric", "FrozenLake8x8-v1"]
    seconds, _ = timed(lambda: subprocess.run(command, check=True, capture_output=True))
    print(f"the command on FrozenLake8x8, in all: {seconds:.2f} s")
    threads = numba.get_num_threads()
    numba.set_num_threads(1)
    seconds, _ = timed(lambda: sm.bisimulation_metric(small))
    print(f"32x32 on one thread: {seconds:.2f} s; {threads} are {seconds / base:.2f}x as fast")


if __name__ == "__main__":
    main()
