"""Two MDPs as one, and what differs between them. States and actions are matched by name."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from statemetric.errors import InputError
from statemetric.mdp.model import MDP

Choices = NDArray[np.int64]  # (states, actions) rows of `transitions`


def places(names: Sequence[str], among: Sequence[str]) -> NDArray[np.int64]:
    """The index of each name, or -1."""
    if names == among:
        return np.arange(len(names))
    index = {name: at for at, name in enumerate(among)}
    return np.array([index.get(name, -1) for name in names])


def side_by_side(old: MDP, new: MDP) -> MDP:
    """The disjoint union: the old states, then the new. Each lacks the other's further actions."""
    actions = (*old.actions, *(name for name in new.actions if name not in old.actions))
    parts = []
    for mdp, first in ((old, 0), (new, old.n_states)):
        o = mdp.outcomes
        state, action = np.divmod(o.choice, mdp.n_actions)
        choice = (first + state) * len(actions) + places(mdp.actions, actions)[action]
        parts.append(o._replace(choice=choice, next_state=first + o.next_state))
    return MDP((*old.states, *new.states), actions, parts[0].plus(parts[1]))


def policy_by_name(old: MDP, new: MDP, policy: NDArray[np.float64]) -> NDArray[np.float64]:
    """The old MDP's (states, actions) probabilities, in the new one's order."""
    rows, columns = places(new.states, old.states), places(new.actions, old.actions)
    if (rows < 0).any() or {*old.actions} != {*new.actions}:
        raise InputError(
            "The policy does not fit the new MDP, whose states or actions have other names. "
            "Give it one of its own with new_policy (--against-policy)."
        )
    return policy[np.ix_(rows, columns)]


def own_changes(old: MDP, new: MDP, lax: bool) -> NDArray[np.float64]:
    """(2, new states): the largest change, over a state's actions, in the expected reward and in
    the next-state distribution (total variation). A state without a namesake has 0 and 1.

    With `lax`, each action of either MDP is compared with the most similar one of the other.
    """
    union, namesakes = side_by_side(old, new), places(new.states, old.states)
    own = old.n_states + np.arange(new.n_states)
    twins = np.where(namesakes < 0, own, namesakes)
    same = np.concatenate([np.arange(old.n_states), twins, [union.n_states]])
    by_name = union.transitions @ sparse.eye_array(len(same), format="csr")[same]
    rewards, available = union.rewards.ravel(), union.available.ravel()
    choices = np.arange(rewards.size).reshape(union.rewards.shape)
    shifts, spread = range(union.n_actions if lax else 1), np.ptp(rewards) or 1

    def gaps(mine: Choices, theirs: Choices) -> NDArray[np.float64]:
        moved = abs(by_name[mine.ravel()] - by_name[theirs.ravel()]).sum(1) / 2
        both = np.abs(rewards[mine] - rewards[theirs]), moved.reshape(mine.shape)
        return np.where(available[theirs], both, np.inf)

    def largest(mine: Choices, theirs: Choices) -> NDArray[np.float64]:
        tried = np.array([gaps(mine, np.roll(theirs, shift, 1)) for shift in shifts])
        best = (tried[:, :1] / spread + tried[:, 1:]).argmin(0, keepdims=True)
        return np.take_along_axis(tried, best, 0)[0].max(2, where=available[mine], initial=0)

    found = np.maximum(largest(choices[own], choices[twins]), largest(choices[twins], choices[own]))
    found[1, namesakes < 0] = 1
    return found
