"""How well a representation lets Q* generalise to states that were not trained on."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from statemetric.agents import dense
from statemetric.agents.observations import normalised
from statemetric.agents.settings import DQNSettings
from statemetric.envs.finite import starting_anywhere
from statemetric.mdp.model import MDP
from statemetric.mdp.values import optimal_q, policy_return

# Whether a split's policy reaches the goal is all or nothing, most of all where states are few.
STATES_IN_ALL_SPLITS, FEWEST_SPLITS, MOST_SPLITS = 4000, 8, 48
FIT = DQNSettings(steps=2000, warmup=0, gamma=0.0, batch=64, rate=1e-2, final_rate=0.0)


def _compact(inputs: NDArray[np.float32]) -> NDArray[np.float32]:
    """The same distances in no more columns than there are states."""
    if inputs.shape[1] <= len(inputs):
        return inputs
    sizes, axes = np.linalg.eigh(inputs.astype(np.float64) @ inputs.T)
    return (axes * np.sqrt(np.maximum(sizes, 0))).astype(np.float32)


def unseen_returns(
    mdp: MDP, latents: NDArray[Any], gamma: float, episode_steps: int, seed: int, effort: float = 1
) -> NDArray[np.float64]:
    """Per split: fit Q* on a random half of the states; the greedy return from all starts."""
    inputs, anywhere = _compact(normalised(latents)), starting_anywhere(mdp)
    q_star, n_actions = optimal_q(mdp, gamma), mdp.n_actions
    values = (q_star - q_star.mean()) / (q_star.std() or 1.0)
    rng, returns = np.random.default_rng([seed, 2]), []
    splits = min(STATES_IN_ALL_SPLITS // mdp.n_states, MOST_SPLITS) * min(effort, 1)
    s = FIT._replace(steps=max(100, round(FIT.steps * min(effort, 1)))).typed()
    for _ in range(max(FEWEST_SPLITS, round(splits))):
        half = rng.permutation(mdp.n_states)[: max(1, mdp.n_states // 2)]
        # The fit is the agents' own update, on a replay of terminal transitions with reward Q*.
        slots = len(half) * n_actions
        held = s._replace(steps=slots, capacity=slots)
        dqns = dense.BatchedDQNs.of(inputs.shape[1], n_actions, held, [int(rng.integers(2**30))])
        dqns.obs[0, :, :-1], dqns.obs[0, :, -1] = inputs[half].repeat(n_actions, 0), 1
        dqns.actions[0], dqns.rewards[0] = np.arange(slots) % n_actions, values[half].ravel()
        dense.replay(dqns, s, slots, np.arange(1, s.steps + 1))
        greedy = dqns.views(0, s.hidden).greedy(inputs)
        returns.append(policy_return(anywhere, greedy, episode_steps))
    return np.array(returns)
