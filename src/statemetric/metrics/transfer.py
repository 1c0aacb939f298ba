"""What an old MDP's optimal values say of a new one, given the distances between their states."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from statemetric.mdp.model import MDP
from statemetric.mdp.union import places
from statemetric.mdp.values import backup, greedy, optimal_values, under_policy

Values = NDArray[np.float64]
ROUNDING = 1e-13  # of a value, as a share of the largest


class ValueBounds(NamedTuple):
    """Each new state's value is proven to lie between the two."""

    lower: Values
    upper: Values


class Transfer(NamedTuple):
    """A policy for the new MDP, made from the old one's values. Each array has an entry per state.

    Attributes:
        policy: Action numbers of the new MDP.
        loss_bound: Its regret is proven to be no more, without solving the new MDP.
        loss: Its true regret.
        copy_loss: The regret of copying the old optimal policy; None if an action is lacking.
        values: The new MDP's optimal values, which the regrets are measured from.
    """

    policy: NDArray[np.int64]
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


def _one_step(mdp: MDP, guess: Values, gamma: float) -> tuple[NDArray[np.int64], Values, Values]:
    """The greedy policy, the least that it gets, and the most that any policy does.

    These are MacQueen's bounds, from the Bellman residual. That of the episode's end is 0.
    """
    policy = greedy(mdp, guess, gamma)
    ahead = backup(mdp, guess, gamma)[np.arange(mdp.n_states), policy]
    residual, slack = gamma * (ahead - guess), ROUNDING * np.abs(ahead).max()
    low, high = residual.min(initial=0) - slack, residual.max(initial=0) + slack
    return policy, ahead + low / (1 - gamma), ahead + high / (1 - gamma)


def transferred(
    old: MDP, new: MDP, sources: NDArray[np.int64], bounds: ValueBounds, gamma: float
) -> Transfer:
    """Look one step ahead to the guess at the new values that has the smaller Bellman residual.

    One guess is the values of the `sources`, moved into the bounds. The other is the upper bound.
    """
    old_values = optimal_values(old, gamma)
    guesses = old_values[sources].clip(*bounds), bounds.upper
    steps = [_one_step(new, guess, gamma) for guess in guesses]
    policy, least, most = min(steps, key=lambda step: (step[2] - step[1]).max())
    values = optimal_values(new, gamma)

    def regret(actions: NDArray[np.int64]) -> Values:
        loss = values - optimal_values(under_policy(new, actions), gamma)
        return loss * (loss > ROUNDING * np.abs(values).max())

    copied = places(old.actions, new.actions)[greedy(old, old_values, gamma)[sources]]
    fits = (copied >= 0).all() and new.available[np.arange(new.n_states), copied].all()
    loss_bound = np.minimum(most, bounds.upper) - least
    return Transfer(policy, loss_bound, regret(policy), regret(copied) if fits else None, values)
