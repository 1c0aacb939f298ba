"""Optimal values, policies, and exact returns."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from statemetric.errors import InputError, check_count, check_number, notice
from statemetric.mdp.model import MDP
from statemetric.mdp.outcomes import Outcomes
from statemetric.mdp.rounding import rows_sum_to_one

OPTIMAL_WITHIN = 1e-9  # of the reward unit


def reward_unit(mdp: MDP) -> float:
    """The size of a typical reward, which tolerances follow.

    It is the median of those that are not 0, unless expected rewards differ by far less than that.
    """
    sizes = np.abs(mdp.outcomes.reward[mdp.outcomes.reward != 0])
    spread = float(np.ptp(mdp.rewards[mdp.available])) or math.inf
    return min(float(np.median(sizes)), 10 * spread) if sizes.size else 1.0


def backup(mdp: MDP, values: NDArray[np.float64], gamma: float) -> NDArray[np.float64]:
    future = mdp.transitions @ np.append(values, 0.0)
    return mdp.rewards + gamma * future.reshape(mdp.rewards.shape)


def _best(mdp: MDP, q: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.where(mdp.available, q, -np.inf).max(1)


def optimal_q(mdp: MDP, gamma: float, horizon: int | None = None) -> NDArray[np.float64]:
    """Q* to rounding, or the optimal values of `horizon` steps. 0 where an action is lacking."""
    if horizon is None:
        check_number("gamma", gamma, below=1)
        horizon = 1 + math.ceil(math.log(1e-16) / math.log(gamma)) if gamma else 1
    check_count("horizon", horizon)
    q = mdp.rewards
    for _ in range(horizon - 1):
        previous, q = q, backup(mdp, _best(mdp, q), gamma)
        if np.array_equal(q, previous):
            break
    return q


def optimal_values(mdp: MDP, gamma: float) -> NDArray[np.float64]:
    return _best(mdp, optimal_q(mdp, gamma))


def greedy(mdp: MDP, values: NDArray[np.float64], gamma: float) -> NDArray[np.int64]:
    """Each state's best action, looking one step ahead to these values."""
    return np.where(mdp.available, backup(mdp, values, gamma), -np.inf).argmax(1)


def optimal_actions(mdp: MDP, gamma: float) -> NDArray[np.bool_]:
    q = optimal_q(mdp, gamma)
    margin = max(OPTIMAL_WITHIN * reward_unit(mdp), 1e-14 * np.abs(q).max())
    return mdp.available & (q >= _best(mdp, q)[:, None] - margin)


def resolve_policy(mdp: MDP, policy: Any, gamma: float) -> NDArray[np.float64]:
    """(states, actions) probabilities from "uniform", "optimal", actions or probabilities."""
    if isinstance(policy, str):
        if policy not in ("uniform", "optimal"):
            raise InputError(f'Unknown policy {policy!r}. Use "uniform", "optimal" or an array.')
        allowed = mdp.available if policy == "uniform" else optimal_actions(mdp, gamma)
        return allowed / allowed.sum(1, keepdims=True)
    table, shape = np.asarray(policy), mdp.available.shape
    if table.shape != shape and table.shape in (shape[:1], (shape[0], 1)):
        table = table.reshape(-1, 1) == np.arange(mdp.n_actions)
    if table.shape != shape or table.dtype.kind not in "biuf":
        raise InputError(
            f"The policy has shape {table.shape}. Give {shape} probabilities, "
            f"or one action number for each of the {mdp.n_states} states."
        )
    table = table.astype(np.float64)
    miss = np.abs(table.sum(1) - 1)
    wrong = ~rows_sum_to_one(table) | ((table > 0) & ~mdp.available).any(1)
    for state in np.flatnonzero(wrong)[:1]:
        raise InputError(
            f'The policy of state "{mdp.states[state]}" is {table[state].tolist()}. '
            "It must be probabilities that sum to 1, over actions that the state has."
        )
    if miss.max() > 1e-12:
        notice(f"The policy's rows missed 1 by up to {miss.max():.2g} and were renormalised.")
    return table / table.sum(1, keepdims=True)


def under_policy(mdp: MDP, policy: NDArray[Any]) -> MDP:
    """The one-action MDP that follows a policy, given as actions or probabilities per state."""
    o = mdp.outcomes
    if policy.ndim == 1:
        policy = policy[:, None] == np.arange(mdp.n_actions)
    weight = o.probability * policy.ravel()[o.choice]
    mixed = Outcomes.of(o.choice // mdp.n_actions, o.next_state, weight, o.reward, o.terminated)
    return MDP(mdp.states, ("policy",), mixed.take(weight > 0), mdp.start)


def start_distribution(mdp: MDP) -> NDArray[np.float64]:
    return np.full(mdp.n_states, 1 / mdp.n_states) if mdp.start is None else mdp.start


def policy_return(mdp: MDP, policy: NDArray[Any], steps: int) -> float:
    """The expected undiscounted return within `steps`, for actions or probabilities per state."""
    process, values = under_policy(mdp, policy), np.zeros(mdp.n_states)
    chain, rewards = process.transitions[:, :-1], process.rewards[:, 0]
    for _ in range(steps):
        values = rewards + chain @ values
    return float(start_distribution(mdp) @ values)


def optimal_return(mdp: MDP, steps: int) -> float:
    """The most that any policy can expect within `steps`."""
    return float(start_distribution(mdp) @ _best(mdp, optimal_q(mdp, 1.0, steps)))
