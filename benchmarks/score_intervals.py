"""How often `score`'s 95% intervals hold the score of a very large buffer.

python benchmarks/score_intervals.py ENV STEPS [BUFFERS]
"""

import sys

import numpy as np

import statemetric as sm
from statemetric.scores.agreement import MEASURES
from statemetric.scores.scoring import REFERENCES

env, steps, count = sys.argv[1], int(sys.argv[2]), int((sys.argv[3:] or [100])[0])


def scores(steps, seed):
    """Of one fixed random network."""
    buffer, rng = sm.collect(env, steps, seed), np.random.default_rng(0)
    inputs = buffer.observations if buffer.factors is None else buffer.factors / 4
    hidden = np.maximum(inputs @ rng.normal(size=(inputs.shape[1], 8)) + 0.3, 0)
    return sm.score(hidden @ rng.normal(size=(8, 4)), buffer=buffer, dci=False)


truth, samples = scores(40_000, 10**6), [scores(steps, seed) for seed in range(count)]
for name in (name for name in REFERENCES if "intervals" in truth.get(name, ())):
    for measure in MEASURES:
        found = [s[name] for s in samples if s[name].get("intervals", {}).get(measure)]
        low, high = np.array([s["intervals"][measure] for s in found]).T
        covered = np.mean((low <= truth[name][measure]) & (truth[name][measure] <= high))
        width = np.median(high - low) / (3.92 * np.std([s[measure] for s in found]))
        print(f"{name} {measure}: {covered:.0%} of {len(found)}, {width:.1f} times the ideal width")
