"""CPU seconds of `score` on wide latents with a buffer: python benchmarks/wide.py ROWS UNITS"""

import sys
import time

import numpy as np
import sklearn.linear_model  # noqa: F401  (its import is not the score's work)

import statemetric as sm
from statemetric.scores import scoring

rows, units = map(int, sys.argv[1:])
rng = np.random.default_rng(0)
causes = rng.standard_normal((rows, 32), np.float32)
latents = np.maximum(causes @ rng.standard_normal((32, units), np.float32), 0)
starts, actions = np.arange(rows) % 100 == 0, rng.integers(4, size=rows)
buffer = sm.Buffer(causes, starts, actions, causes[:, 3], factors=causes[:, :3])


def timed(name, work):
    def run(*arguments, **options):
        began = time.process_time()
        result = work(*arguments, **options)
        print(f"{name}: {time.process_time() - began:.2f} s")
        return result

    return run


scoring.MEASURERS = [timed(measure.__module__, measure) for measure in scoring.MEASURERS]
timed("all of score", sm.score)(latents, buffer=buffer, dci=False)
