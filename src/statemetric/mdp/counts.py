"""MDPs estimated by counting transitions, and bootstrap resamples of them."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from statemetric.errors import InputError
from statemetric.mdp.model import MDP, Names
from statemetric.mdp.outcomes import Lines, Outcomes, checked

MOST_EMPTY_CHOICES = 5_000_000
MOST_RARE_ACTIONS = 1000
MOST_ROUNDS = 100  # a round per state would be quadratic on a long chain
TIE_BREAK = 1e-7  # of a cost, so that an untried action loses to a tried one that is as good


def check_size(names: Names, rows: int, source: object) -> None:
    """Refuse rows that leave nearly all of states × actions empty, as real-valued ones do."""
    n, n_actions = map(len, names)
    if n * n_actions - rows > MOST_EMPTY_CHOICES:
        limit = f"{MOST_EMPTY_CHOICES:,} pairs of the two without a row"
    elif n_actions > max(MOST_RARE_ACTIONS, rows / 2) and n * n_actions > 100 * rows:
        limit = f"{MOST_RARE_ACTIONS:,} actions that hardly repeat"
    else:
        return
    raise InputError(
        f"{source} has {n:,} states and {n_actions:,} actions in {rows:,} rows, over the limit of "
        f"{limit}. States and actions must be discrete: round or bin them."
    )


def _loop_rewards(o: Outcomes, tried: NDArray[np.bool_]) -> NDArray[np.float64]:
    """Per state, a reward for untried actions such that staying put is never the better choice.

    It is the most, up to 0, that tried actions earn at every step from there on. So it holds under
    any discount, and a large penalty elsewhere does not inflate it. A state in which nothing was
    tried gets the median of the others' best rewards.
    """
    rewards = np.bincount(o.choice, o.probability * o.reward, tried.size).reshape(tried.shape)
    rewards, acted = np.where(tried, rewards, -np.inf), tried.any(1)
    level, going = np.minimum(rewards.max(1), 0), o.take(~o.terminated)
    level[~acted] = np.median(level[acted])
    for _ in range(MOST_ROUNDS):
        kept = rewards.flatten()
        np.minimum.at(kept, going.choice, level[going.next_state])
        lower = np.where(acted, np.minimum(level, kept.reshape(tried.shape).max(1)), level)
        if not (lower < level).any():
            break
        level = lower
    else:  # the lowest level can be kept from anywhere
        level[acted] = level.min()
    return level * (1 + TIE_BREAK * acted)


def counted(
    steps: Outcomes,
    names: Names,
    source: object,
    unseen: str | None,
    lines: Lines = None,
    counts: NDArray[np.float64] | None = None,
) -> MDP:
    """The most likely MDP for these transitions, each seen once or as often as `counts` says."""
    counts = np.ones(len(steps.choice)) if counts is None else counts
    visits = np.bincount(steps.choice, counts, len(names.states) * len(names.actions))
    weighted = steps._replace(probability=counts / visits[steps.choice])
    loops = _loop_rewards(weighted, visits.reshape(len(names.states), -1) > 0)
    clean = checked(weighted, *names, source, lines, unseen or "self-loop", loop_rewards=loops)
    return MDP(
        *names, clean.merged(), visits=visits.astype(np.int64).reshape(len(names.states), -1)
    )


def unexplored(mdp: MDP) -> NDArray[np.bool_]:
    """The choices whose outcome was filled in, though an agent can come to make them."""
    assert mdp.visits is not None
    o, acting = mdp.outcomes, np.count_nonzero(mdp.visits, 1) > 0
    acting[o.next_state[~o.terminated]] = True
    return (mdp.visits == 0) & mdp.available & acting[:, None]


def rewards_differ(mdp: MDP) -> bool:
    """Whether the observed rewards vary, or are not 0 and some episode terminates."""
    assert mdp.visits is not None
    o = mdp.outcomes.take(mdp.visits.ravel()[mdp.outcomes.choice] > 0)
    return bool(np.ptp(o.reward) or (o.reward.any() and o.terminated.any()))


def resampled(mdp: MDP, rng: np.random.Generator) -> MDP:
    """A Bayesian bootstrap of each choice's steps (Rubin 1981), with one step more.

    Resampling alone takes a choice that was made once for certain. The added step, borrowed from
    any other choice, stands for the outcomes that were never seen. Each real step counts as half:
    at full weight the draws are too alike where a reward was seen only a few times.
    """
    assert mdp.visits is not None
    visits = mdp.visits.ravel()
    seen = mdp.outcomes.take(visits[mdp.outcomes.choice] > 0)
    open_choices = np.flatnonzero((visits > 0) | unexplored(mdp).ravel())
    _, level, counts = np.unique(seen.reward, return_inverse=True, return_counts=True)
    odds = 1 / (len(counts) * counts[level])  # uniform over rewards, so a rare one is borrowed too
    lenders = rng.choice(len(odds), len(open_choices), p=odds)
    added = seen.take(lenders)._replace(choice=open_choices, probability=np.ones(len(lenders)))
    steps = seen._replace(probability=seen.probability * visits[seen.choice] / 2).plus(added)
    weights = rng.standard_gamma(steps.probability) + np.finfo(np.float64).tiny
    drawn = steps._replace(probability=weights / np.bincount(steps.choice, weights)[steps.choice])
    final = mdp.outcomes.take(~np.isin(mdp.outcomes.choice, open_choices))
    return replace(mdp, outcomes=drawn.plus(final))
