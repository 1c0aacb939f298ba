"""The time and memory that the exact metric takes.

    python benchmarks/metric.py [CASE...] [--peer COMMIT] [--unlock-pickup FILE] [--sepsis FILE]

`two-lakes` times `cross_metric` against the metric of the two MDPs' union. Every other timing has a
process of its own. The two real MDPs are run only if their files are given:
BRIDGE's UnlockPickup, and `dynamics.npz` from the package icu-sepsis.
"""

import argparse
import contextlib
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import metric_models as models
import numpy as np

import statemetric as sm

ROOT = Path(__file__).resolve().parents[1]
# The model, from the command's arguments; the metric's options; how often it is solved.
ROWS = {
    "lake8": (lambda _: sm.load_mdp("FrozenLake8x8-v1"), {}, 25),
    "taxi": (lambda _: sm.load_mdp("Taxi-v4"), {}, 25),
    "lake32": (lambda _: models.lake(32), {}, 5),
    "lake32-busy": (lambda _: models.lake(32), {}, 3),
    "lake32-rewards": (lambda _: models.lake(32, random_rewards=True), {}, 3),
    "lake32-0.99": (lambda _: models.lake(32), {"c_t": 0.99}, 3),
    "lake64": (lambda _: models.lake(64), {}, 1),
    "sparse200": (lambda _: models.random_model(200, 20), {}, 1),
    "dense100": (lambda _: models.random_model(100, 100), {}, 1),
    "chain": (lambda _: models.chain(1400), {"c_t": 0.999}, 1),
    "mico": (lambda _: models.random_model(150, 150), {"c_t": 0.999, "kind": "mico"}, 1),
    "deterministic": (lambda _: models.random_model(10_000, 1), {}, 1),
    "unlock-pickup": (lambda given: models.bridge(given.unlock_pickup), {}, 1),
    "sepsis": (lambda given: models.sepsis(given.sepsis), {}, 1),
}
COMMANDS = {"command": "FrozenLake8x8-v1", "command-general": "statemetric/Hallway-v0"}


def solve(row, given):
    """In the child: median seconds, the peak as a share of the result, and some of the result."""
    build, options, repeats = ROWS[row]
    mdp, times = build(given), []
    for small in (models.lake(4), models.chain(9), models.random_model(9, 5)):  # load the kernels
        sm.bisimulation_metric(small)
    for _ in range(repeats):
        start = time.perf_counter(), time.process_time()
        d = sm.bisimulation_metric(mdp, **options).distances
        times.append((time.perf_counter() - start[0], time.process_time() - start[1]))
    peak = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    some = d.ravel()[np.random.default_rng(0).integers(d.size, size=5000)].tolist()
    return [*np.median(times, 0), peak / 1e9, peak / d.nbytes, some]


def run(source, arguments, **variables):
    environment = os.environ | {"PYTHONPATH": str(source)} | variables
    done = subprocess.run(
        [sys.executable, *arguments], env=environment, stdout=subprocess.PIPE, check=True
    )
    return done.stdout


@contextlib.contextmanager
def every_core_busy():
    spinning = [
        subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(os.cpu_count())
    ]
    try:
        yield
    finally:
        for process in spinning:
            process.kill()
            process.wait()


def time_row(row, sources):
    found = []
    for name, source in sources.items():
        with every_core_busy() if row.endswith("busy") else contextlib.nullcontext():
            wall, cpu, peak, share, some = json.loads(run(source, [*sys.argv, "--solve", row]))
        found.append(some)
        memory = f"{peak:.2f} GB" + (f", {share:.2f}x the result" if share < 5 else "")
        print(f"{row}, {name}: {wall:.3f} s, {cpu:.3f} s of CPU; peak {memory}", flush=True)
    assert np.ptp(found, axis=0).max() <= 2e-6


def time_two_lakes():
    from statemetric.mdp.union import side_by_side

    old, new = models.lake(32), models.lake(32, seed=2)
    union, times, n = side_by_side(old, new), [], old.n_states
    for _ in range(6):  # the first loads the kernels
        marks = [(time.perf_counter(), time.process_time())]
        cross = sm.cross_metric(old, new)
        marks.append((time.perf_counter(), time.process_time()))
        whole = sm.bisimulation_metric(union)
        times.append(np.diff([*marks, (time.perf_counter(), time.process_time())], axis=0))
    assert np.abs(cross.distances - whole.distances[:n, n:]).max() <= 2e-6
    for name, (wall, cpu) in zip(("block", "union"), np.median(times[1:], 0), strict=True):
        print(f"two-lakes, {name}: {wall:.3f} s, {cpu:.3f} s of CPU", flush=True)


def time_command(row, sources):
    for name, source in sources.items():
        with tempfile.TemporaryDirectory() as cache:
            times = []
            for _ in range(4):
                start, before = time.perf_counter(), sum(os.times()[2:4])
                run(source, ["-m", "statemetric", "metric", COMMANDS[row]], NUMBA_CACHE_DIR=cache)
                times.append((time.perf_counter() - start, sum(os.times()[2:4]) - before))
        (wall, cpu), later = times[0], np.median(times[1:], 0)[0]
        print(f"{row}, {name}: {wall:.1f} s, {cpu:.1f} s of CPU; then {later:.2f} s", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    cases = [*ROWS, "two-lakes", *COMMANDS]
    parser.add_argument("rows", nargs="*", metavar="CASE", help=", ".join(cases))
    parser.add_argument("--peer", metavar="COMMIT", help="also time this commit, from git")
    parser.add_argument("--unlock-pickup", metavar="FILE")
    parser.add_argument("--sepsis", metavar="FILE")
    parser.add_argument("--solve", help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.solve:
        print(json.dumps(solve(given.solve, given)))
        return
    rows = given.rows or [r for r in cases if getattr(given, r.replace("-", "_"), True)]
    with tempfile.TemporaryDirectory() as folder:
        sources = {"now": ROOT / "src"}
        if given.peer:
            archive = subprocess.check_output(["git", "-C", ROOT, "archive", given.peer, "src"])
            subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
            sources[given.peer] = Path(folder) / "src"
        for row in rows:
            if row == "two-lakes":
                time_two_lakes()
            else:
                (time_command if row in COMMANDS else time_row)(row, sources)


if __name__ == "__main__":
    main()
