"""β-TVAE training against disent, the authors' library, which runs in an environment of its own.

    python -m venv out/disent
    out/disent/bin/pip install torch==2.13.0 lightning scikit-learn h5py pillow requests
    out/disent/bin/pip install --no-deps disent==0.8.0
    python benchmarks/encoder.py out/disent/bin/python [DEVICE]

Both sides use every core, and both have glibc keep freed memory.
"""

import os
import subprocess
import sys
import time
from pathlib import Path

import torch

import statemetric as sm
from statemetric.experiments.michlo.squares import model, rank_correlation, training
from statemetric.learn.fitting import fitting_of
from statemetric.runs.jobs import keep_freed_memory

SECONDS, PATIENCE = 15, 240
ALLOCATOR = {"MALLOC_TRIM_THRESHOLD_": str(512 << 20), "MALLOC_MMAP_THRESHOLD_": str(32 << 20)}


def peer(*arguments):
    command = [sys.argv[1], Path(__file__).with_name("disent_peer.py"), *map(str, arguments)]
    done = subprocess.run(
        command, check=True, capture_output=True, text=True, env=os.environ | ALLOCATOR
    )
    return [float(word) for word in done.stdout.splitlines()[-1].split()]


def triplets_per_second(buffer, batch, device):
    method = sm.method("beta-tvae", **training("paper", "beta-tvae") | {"batch": batch})
    run = fitting_of(buffer, method, 0, torch.device(device))
    run.advance(2)
    start = time.perf_counter()
    while time.perf_counter() - start < SECONDS:
        run.advance(run.trainer.step + 1)
    return (run.trainer.step - 2) * batch / (time.perf_counter() - start)


def seconds_to_rank(device):
    """With default settings, and counting the collection of the buffer."""
    mdp, start = model(), time.perf_counter()
    run = fitting_of(
        sm.collect("statemetric/XYSquares-v0"), sm.method("beta-tvae"), 0, torch.device(device)
    )
    while run.trainer.step < run.trainer.optimisation.steps:
        run.advance(run.trainer.step + 25)
        if rank_correlation(run.encoder.encode(mdp.observations), mdp.factors) >= 0.9:
            return time.perf_counter() - start
    raise SystemExit("The rank correlation never reached 0.9.")


if __name__ == "__main__":
    keep_freed_memory()
    device = sys.argv[2] if len(sys.argv) > 2 else "cpu"
    for agents, batch in ((1, 64), (1, 256), (3, 64)):
        buffer = sm.collect("statemetric/XYSquares-v0", env_args={"agents": agents})
        ours, [theirs] = (
            triplets_per_second(buffer, batch, device),
            peer("rate", agents, batch, SECONDS),
        )
        print(
            f"{agents} agents, batch {batch}: {ours:,.0f} triplets a second; "
            f"disent {theirs:,.0f}; {ours / theirs:.1f}x",
            flush=True,
        )
    ours, (theirs, rank) = seconds_to_rank(device), peer("rank", 1, 64, PATIENCE)
    outcome = (
        f"{theirs:.0f} s;" if rank >= 0.9 else f"at best {rank:.2f} after {theirs:.0f} s; over"
    )
    print(f"to a rank correlation of 0.9: {ours:.1f} s; disent {outcome} {theirs / ours:.0f}x")
