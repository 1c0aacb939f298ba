"""What an old MDP's optimal values say of a new one, given the distances between their states."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from statemetric.mdp.model import MDP
from statemetric.mdp.union import places
from statemetric.mdp.values import backup, greedy, optimal_values, under_policy

Values = NDArray[np.float64]
Actions = NDArray[np.int64]
States = NDArray[np.int64]
ROUNDING = 1e-13  # of a value, as a share of the largest


class ValueBounds(NamedTuple):
    """Each new state's value is proven to lie between the two."""

    lower: Values
    upper: Values


class Transfer(NamedTuple):
    """A policy for the new MDP, made from the old one's. Each array has an entry per state.

    Attributes:
        policy: Action numbers of the new MDP.
        loss_bound: Its regret is proven to be no more, without the new optimal values.
        loss: Its true regret.
        copy_loss: The regret of copying the old optimal policy; None if an action is lacking.
        values: The new MDP's optimal values, which the regrets are measured from.
    """

    policy: Actions
    loss_bound: Values
    loss: Values
    copy_loss: Values | None
    values: Values


def value_bounds(values: Values, distances: Values, error: float, c_r: float) -> ValueBounds:
    """No two states' values differ by more than their distance over c_r (Ferns et al. 2004)."""
    lower, upper = np.full((2, distances.shape[1]), [[-np.inf], [np.inf]])
    for value, row in zip(values, distances, strict=True):
        lower, upper = np.maximum(lower, value - row / c_r), np.minimum(upper, value + row / c_r)
    slack = error / c_r + ROUNDING * np.abs(values).max()
    return ValueBounds(lower - slack, upper + slack)


def within_rewards(bounds: ValueBounds, mdp: MDP, gamma: float) -> ValueBounds:
    """No optimal value passes that of getting the least, or the most, in every step."""
    best = np.where(mdp.available, mdp.rewards, -np.inf).max(1) * (1 + ROUNDING) / (1 - gamma)
    return ValueBounds(*np.clip(bounds, best.min(initial=0), best.max(initial=0)))


def _most_value(mdp: MDP, guess: Values, gamma: float) -> Values:
    """MacQueen's upper bound on the optimal values, from the Bellman residual of any guess.

    The residual of the episode's end is 0.
    """
    ahead = np.where(mdp.available, backup(mdp, guess, gamma), -np.inf).max(1)
    residual = gamma * (ahead - guess).max(initial=0) + ROUNDING * np.abs(ahead).max()
    return ahead + residual / (1 - gamma)


def transferred(
    old: MDP, new: MDP, matches: Sequence[States], bounds: ValueBounds, gamma: float
) -> Transfer:
    """Generalised policy improvement (Barreto et al. 2017) over policies that the old MDP suggests.

    The greedy policy for the largest of several policies' values is nowhere worse than any of them.
    Each of `matches` gives every new state an old one to copy from; the first is by name.
    """

    def evaluated(actions: Actions) -> Values | None:
        fits = (actions >= 0).all() and new.available[np.arange(new.n_states), actions].all()
        return optimal_values(under_policy(new, actions), gamma) if fits else None

    old_values = optimal_values(old, gamma)
    old_policy = places(old.actions, new.actions)[greedy(old, old_values, gamma)]
    guesses = old_values[matches[0]].clip(*bounds), bounds.upper
    candidates = [old_policy[match] for match in matches]
    candidates += [greedy(new, guess, gamma) for guess in guesses]
    returns = [evaluated(actions) for actions in candidates]
    policy = greedy(new, np.max([each for each in returns if each is not None], 0), gamma)
    achieved = optimal_values(under_policy(new, policy), gamma)
    most = np.min([_most_value(new, guess, gamma) for guess in (achieved, *guesses)], 0)

    values = optimal_values(new, gamma)  # only to measure the regrets
    rounding = ROUNDING * np.abs(values).max()

    def regret(own: Values) -> Values:
        return np.where(values - own > rounding, values - own, 0)

    loss_bound = np.maximum(np.minimum(most, bounds.upper) - achieved, 0)
    copy_loss = None if returns[0] is None else regret(returns[0])
    return Transfer(policy, loss_bound, regret(achieved), copy_loss, values)
