"""Whether an encoder finds the true state behind fresh noise, and spaces states by steps apart.

python benchmarks/noise.py [--envs A,B] [--methods A,B] [--seeds 0,1] [--set KEY=VALUE]

The method `default` is that of `train`. `learn-metric` gives the gap between its network's rank
correlation with the exact metric and the cap that ties allow.
"""

import argparse
import time
import warnings

import numpy as np

import statemetric as sm
from statemetric.cli.options import key_values
from statemetric.experiments.buffer_only.measures import against_states
from statemetric.runs.jobs import keep_freed_memory
from statemetric.scores.agreement import agreement
from statemetric.scores.references import Reference, estimated, pairs_among

NOISY, SQUARES = "statemetric/Noisy-v0", "statemetric/XYSquares-v0"
LAKE = {"env": "FrozenLake8x8-v1", "is_slippery": False, "mixing_seed": 1}
ENVS = {  # an id, its arguments, and whether episodes start anywhere
    "lake": (NOISY, LAKE, True),
    "cliff": (NOISY, {"env": "CliffWalking-v1", "mixing": "nonlinear", "strength": 0.5}, True),
    "gridworld": (NOISY, {"env": "statemetric/Gridworld-v0", "size": 5, "mixing_seed": 1}, True),
    "beacon": (NOISY, {"env": "statemetric/Beacon-v0", "mixing_seed": 1}, False),
    "xysquares": (NOISY, {"env": SQUARES}, False),
    "minigrid": (NOISY, {"env": "MiniGrid-Empty-6x6-v0", "strength": 0.5}, False),
    "clean-lake": ("FrozenLake8x8-v1", {}, True),
    "clean-xysquares": (SQUARES, {}, False),
}
STEPS, FRESH_STEPS = 20_000, 3000


def metric_gap(buffer, fresh, mdp, seed, settings):
    learned = sm.learn_metric(buffer, estimator="network", seed=seed, **settings)
    exact = sm.bisimulation_metric(mdp, kind=learned.kind)
    rows = np.sort(np.unique(fresh.states, return_index=True)[1])  # each state once
    found = estimated(learned, fresh, pairs_among(rows, np.random.default_rng(0)))
    wanted = exact.between(fresh.states[found.pairs.first], fresh.states[found.pairs.second])
    reference = Reference(found.pairs, wanted, 2 * exact.error_bound)
    scores = agreement(found.distances, reference, np.arange(len(fresh)))
    return scores["spearman_cap"] - scores["spearman"]


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--envs", default=",".join(ENVS))
parser.add_argument("--methods", default="raw,random,learned-bisim,default")
parser.add_argument("--seeds", default="0,1")
parser.add_argument("--set", action="append")
options = parser.parse_args()
keep_freed_memory()
warnings.simplefilter("ignore", sm.Notice)
for seed in map(int, options.seeds.split(",")):
    for env_name in options.envs.split(","):
        name, arguments, anywhere = ENVS[env_name]
        env, settings = sm.make_env(name, env_args=arguments), key_values(options.set)
        buffer, fresh = (
            sm.collect(env, steps, seed + offset, exploring_starts=anywhere)
            for steps, offset in ((STEPS, 0), (FRESH_STEPS, 1000))
        )
        mdp = sm.load_mdp(env)
        for method in options.methods.split(","):
            start = time.process_time()
            if method == "learn-metric":
                found = f"gap {metric_gap(buffer, fresh, mdp, seed, settings):.3f}"
            else:
                named = None if method == "default" else method
                encoder = sm.train_encoder(buffer, named, seed, **settings)
                right, rank = against_states(
                    encoder.encode(fresh.observations), fresh, mdp
                ).values()
                found = f"nearest {right:.1%}, rank {rank:.2f}"
            seconds = time.process_time() - start
            print(f"{env_name}, {method}, seed {seed}: {found} ({seconds:.0f} s)", flush=True)
