"""Rules that carry a policy to a changed task: their mean discounted return from the start.

    python benchmarks/metric_transfer.py [--seeds FIRST STOP]

The rule of `CrossMetric.transfer` was chosen on the seeds 100 to 111.
"""

import argparse
from functools import partial
from unittest import mock

import numpy as np
import pandas as pd
from gymnasium.envs.toy_text import frozen_lake, taxi

import statemetric as sm
from statemetric.mdp.union import places
from statemetric.mdp.values import greedy, optimal_values, under_policy

GAMMA = 0.9


def lakes(seed, side=8, **settings):
    """One to three more holes."""
    rng, old = np.random.default_rng(seed), frozen_lake.generate_random_map(side, 0.85, seed)
    while True:
        cells = np.array([list(row) for row in old])
        cells.flat[rng.choice(np.flatnonzero(cells == "F"), rng.integers(1, 4), False)] = "H"
        if frozen_lake.is_valid(cells, side):
            maps = old, ["".join(row) for row in cells]
            return [sm.load_mdp("FrozenLake-v1", env_args=settings | {"desc": m}) for m in maps]


def taxis(seed, rainy):
    """Two walls are built or removed, off the middle row, and perhaps it starts to rain."""
    rng, cells = np.random.default_rng(seed), [list(row) for row in taxi.MAP]
    for row, column in rng.permutation([(r, c) for r in (1, 2, 4, 5) for c in (2, 4, 6, 8)])[:2]:
        cells[row][column] = ":" if cells[row][column] == "|" else "|"
    with mock.patch.object(taxi, "MAP", ["".join(row) for row in cells]):
        new = sm.load_mdp("Taxi-v4", env_args={"is_rainy": rainy})
    return sm.load_mdp("Taxi-v4"), new


def layouts(seed, level):
    """Another layout of the same level."""
    return [sm.load_mdp(f"MiniGrid-{level}-v0", seed=seed + 1000 * k) for k in range(2)]


FAMILIES = {
    "lake": partial(lakes, is_slippery=False),
    "slippery lake": lakes,
    "lake with costs": partial(lakes, success_rate=0.8, reward_schedule=(1, -1, -0.01)),
    "taxi": partial(taxis, rainy=False),
    "rainy taxi": partial(taxis, rainy=True),
    "LavaCrossing": partial(layouts, level="LavaCrossingS9N2"),
    "DoorKey": partial(layouts, level="DoorKey-5x5"),
}


def outcomes(old, new):
    """Each rule's value from the start, and what `CrossMetric` proves there."""

    def evaluated(policy):
        return optimal_values(under_policy(new, policy), GAMMA)

    cross, values = sm.cross_metric(old, new), optimal_values(old, GAMMA)
    bounds, carried = cross.value_bounds(), cross.transfer()
    assert (carried.loss <= carried.loss_bound).all()
    index = np.minimum(np.arange(new.n_states), old.n_states - 1)
    name = np.where((found := places(new.states, old.states)) < 0, index, found)
    actions, least = greedy(old, values, GAMMA), values[:, None] - cross.distances / cross.c_r
    by_name = actions[name], greedy(new, values[name], GAMMA)
    rules = {
        "copy by index": actions[index],
        "copy by name": by_name[0],
        "copy from the nearest": actions[cross.changes().nearest],
        "copy from the best lower bound": actions[least.argmax(0)],
        "greedy for the old values, by name": by_name[1],
        "greedy for the lower bound": greedy(new, bounds.lower, GAMMA),
        "greedy for the upper bound": greedy(new, bounds.upper, GAMMA),
        "improve the two by name": greedy(new, np.maximum(*map(evaluated, by_name)), GAMMA),
        "`transfer`": carried.policy,
    }
    rows = {rule: evaluated(policy) for rule, policy in rules.items()}
    rows |= {"optimal": carried.values, "lower bound": bounds.lower, "upper bound": bounds.upper}
    rows |= {"loss": carried.loss, "loss bound": carried.loss_bound}
    return {row: new.start @ per_state for row, per_state in rows.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, nargs=2, default=(0, 20), metavar=("FIRST", "STOP"))
    seeds, columns = range(*parser.parse_args().seeds), {}
    for family, make in FAMILIES.items():
        runs = pd.DataFrame([outcomes(*make(seed)) for seed in seeds])
        column = columns[family] = (runs.mean().round(4) + 0.0).map("{:.3g}".format)
        for rule in ("copy by index", "copy from the nearest", "improve the two by name"):
            gain = (runs["`transfer`"] - runs[rule]).round(9)
            column[f"wins : losses against {rule}"] = f"{sum(gain > 0)} : {sum(gain < 0)}"
    print(pd.DataFrame(columns).to_csv(sep="|"))


if __name__ == "__main__":
    main()
