"""How often an estimated model's sampling error covers the true one, and how much wider it is.

    python benchmarks/metric_sampling.py [TRIALS]

Each trial estimates a model from random steps, and holds its metric against that of the table
behind the steps, on the states that they reached.
"""

import sys
import warnings

import metric_models as models
import numpy as np

import statemetric as sm

ENVIRONMENTS = {
    "FrozenLake": (lambda: sm.load_mdp("FrozenLake-v1"), (2_000, 10_000)),
    "30 random states, 4 successors": (lambda: models.random_model(30, 4), (500, 5_000)),
}


def trial(truth, steps, seed):
    """The true errors and the stated ones, as (largest, mean); None if none is stated."""
    model = sm.load_mdp(sm.make_env(truth.mdp), sample=steps, seed=seed)
    metric, rows = sm.bisimulation_metric(model), np.array(model.states, int)
    gaps = np.abs(metric.distances - truth.distances[np.ix_(rows, rows)])
    try:
        return (gaps.max(), gaps.mean()), metric.sampling_error(seed=seed)
    except sm.InputError:  # no step found a reward
        return None


def main(trials=40):
    warnings.simplefilter("ignore", sm.Notice)
    for name, (build, sizes) in ENVIRONMENTS.items():
        truth = sm.bisimulation_metric(build())
        for steps in sizes:
            found = [trial(truth, steps, 1000 + seed) for seed in range(trials)]
            real, stated = np.array([pair for pair in found if pair]).swapaxes(0, 1)
            covered, wider = (real <= stated).sum(0), np.median(stated / real, 0)
            print(
                f"{name}, {steps:,} steps: of {len(real)} trials, the largest error is covered in "
                f"{covered[0]} ({wider[0]:.1f}x as wide), the mean in {covered[1]} "
                f"({wider[1]:.1f}x)",
                flush=True,
            )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
