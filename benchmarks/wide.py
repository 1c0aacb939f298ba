"""CPU seconds of `score` on wide latents with a buffer: python benchmarks/wide.py ROWS UNITS

The peer is the usual way to an effective rank and nothing else: SciPy's singular values.
"""

import sys
import time

import numpy as np
from scipy.linalg import svdvals
from scipy.stats import entropy

import statemetric as sm
from statemetric.scores.scoring import MEASURERS

rows, units = map(int, sys.argv[1:])
rng = np.random.default_rng(0)
causes = rng.standard_normal((rows, 32), np.float32)
latents = np.maximum(causes @ rng.standard_normal((32, units), np.float32), 0)
starts, actions = np.arange(rows) % 100 == 0, rng.integers(4, size=rows)
buffer = sm.Buffer(causes, starts, actions, causes[:, 3], factors=causes[:, :3])
seconds = {}


def timed(name, work):
    def run(*arguments, **options):
        began = time.process_time()
        result = work(*arguments, **options)
        seconds[name] = time.process_time() - began
        print(f"{name}: {seconds[name]:.2f} s", flush=True)
        return result

    return run


MEASURERS.update({name: timed(name, measure) for name, measure in MEASURERS.items()})
ours = timed("all of score", sm.score)(latents, buffer=buffer)["health"]["effective_rank"]
theirs = np.exp(entropy(timed("SciPy", svdvals)(latents)))
print(f"effective rank: {ours:.3f}, and SciPy's {theirs:.3f}")
print(f"health takes {seconds['health'] / seconds['SciPy']:.2f} of SciPy's time")
