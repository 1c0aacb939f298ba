"""Peak memory of training from a buffer on disk, and the time to score 100,000 rows.

python benchmarks/large_inputs.py     # writes 4.1 GB to the temporary folder
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np


def measured(*arguments):
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return f"{time.perf_counter() - start:.1f} s, peak {usage.ru_maxrss / 1024:,.0f} MB"


# In a process of its own: a child's peak memory starts from its parent's.
WRITE = """
import sys, numpy as np, statemetric as sm
walk = sm.collect("statemetric/XYSquares-v0", 10_000).subset(slice(10_000))
copies = int(sys.argv[2]) // 10_000
frames, starts = np.concatenate([walk.observations] * copies), np.tile(walk.episode_starts, copies)
sm.Buffer(frames, starts).save(sys.argv[1])
"""

with tempfile.TemporaryDirectory() as name:
    folder, command = Path(name), ("-m", "statemetric")
    for frames in (100_000, 1_000_000):
        measured("-c", WRITE, folder / "buffer.npz", frames)
        result = measured(
            *command, "train", folder / "buffer.npz", "--steps", 300, "--out", folder / "encoder"
        )
        print(f"training on {frames:,} frames: {result}", flush=True)
    rng = np.random.default_rng(0)
    factors = rng.random((100_000, 3))
    np.save(folder / "factors.npy", factors)
    np.save(folder / "latents.npy", np.tanh(factors @ rng.normal(size=(3, 16))))
    print(
        "scoring 100,000 rows:",
        measured(*command, "score", folder / "latents.npy", "--factors", folder / "factors.npy"),
    )
