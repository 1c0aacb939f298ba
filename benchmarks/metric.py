"""The metric against the first release, which is taken from git and timed in the same run.

    python benchmarks/metric.py [CASE...] [--unlock-pickup FILE] [--sepsis FILE]

Each timing has a process of its own. The two real models are run only if their files are given:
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

ROOT, PEER = Path(__file__).resolve().parents[1], "6560643"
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
    if row == "sepsis":  # the first release takes ten minutes for one sweep
        sources = {"now": sources["now"]}
    found = []
    for name, source in sources.items():
        with every_core_busy() if row.endswith("busy") else contextlib.nullcontext():
            wall, cpu, peak, share, some = json.loads(run(source, [*sys.argv, "--solve", row]))
        found.append(some)
        memory = f"{peak:.2f} GB" + (f", {share:.2f}x the result" if share < 5 else "")
        print(f"{row}, {name}: {wall:.3f} s, {cpu:.3f} s of CPU; peak {memory}", flush=True)
    assert np.ptp(found, axis=0).max() <= 2e-6


def time_command(row, sources):
    for name, source in sources.items():
        with tempfile.TemporaryDirectory() as cache:
            times = []
            for _ in range(4):
                start = time.perf_counter()
                run(source, ["-m", "statemetric", "metric", COMMANDS[row]], NUMBA_CACHE_DIR=cache)
                times.append(time.perf_counter() - start)
        print(f"{row}, {name}: {times[0]:.1f} s, then {np.median(times[1:]):.2f} s", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("rows", nargs="*", metavar="CASE", help=", ".join([*ROWS, *COMMANDS]))
    parser.add_argument("--unlock-pickup", metavar="FILE")
    parser.add_argument("--sepsis", metavar="FILE")
    parser.add_argument("--alone", action="store_true", help="leave the first release out")
    parser.add_argument("--solve", help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.solve:
        print(json.dumps(solve(given.solve, given)))
        return
    rows = given.rows or [
        r for r in (*ROWS, *COMMANDS) if getattr(given, r.replace("-", "_"), True)
    ]
    with tempfile.TemporaryDirectory() as folder:
        sources = {"now": ROOT / "src"}
        if not given.alone:
            archive = subprocess.check_output(["git", "-C", ROOT, "archive", PEER, "src"])
            subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
            sources[PEER] = Path(folder) / "src"
        for row in rows:
            (time_command if row in COMMANDS else time_row)(row, sources)


if __name__ == "__main__":
    main()
