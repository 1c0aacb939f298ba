"""The MDPs that the metric is timed on."""

import numpy as np
from gymnasium.envs.toy_text.frozen_lake import generate_random_map
from scipy import sparse

import statemetric as sm


def lake(side, random_rewards=False, seed=1):
    mdp = sm.load_mdp("FrozenLake-v1", env_args={"desc": generate_random_map(side, 0.9, seed)})
    if not random_rewards:
        return mdp
    rewards = np.random.default_rng(0).random(mdp.rewards.size)[mdp.outcomes.choice]
    return sm.MDP(mdp.states, mdp.actions, mdp.outcomes._replace(reward=rewards))


def random_model(states, successors):
    rng, rows = np.random.default_rng(0), np.repeat(np.arange(states), successors)

    def action():
        targets = [rng.choice(states, successors, replace=False) for _ in range(states)]
        probabilities = rng.dirichlet(np.ones(successors), states)
        return sparse.csr_array(
            (probabilities.ravel(), (rows, np.ravel(targets))), (states, states)
        )

    return sm.MDP.from_arrays([action() for _ in range(4)], rng.random((states, 4)))


def deterministic(ahead, rewards):
    n = len(ahead)
    moves = [sparse.csr_array((np.ones(n), (np.arange(n), to)), (n, n)) for to in ahead.T]
    return sm.MDP.from_arrays(moves, rewards)


def chain(states):
    """Each state leads to the one before it, and the first pays 1 for ever."""
    return deterministic(np.maximum(np.arange(states) - 1, 0)[:, None], np.arange(states) == 0)


def bridge(path):
    arrays = np.load(path)
    ahead = np.pad(arrays["transitions"], ((0, 1), (0, 0)), constant_values=-1)
    return deterministic(ahead % len(ahead), np.pad(arrays["rewards"], ((0, 1), (0, 0))))


def sepsis(path):
    arrays = np.load(path)
    return sm.MDP.from_arrays(arrays["tx_mat"], arrays["r_mat"])
