"""Two MDPs as one, and what differs between them. States and actions are matched by name."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from statemetric.errors import InputError
from statemetric.mdp.model import MDP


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


def own_changes(old: MDP, new: MDP) -> NDArray[np.float64]:
    """(2, new states): the largest change, over a state's actions, in the expected reward and in
    the next-state distribution (total variation). A state or action without a namesake has 0 and 1.
    """
    union, namesakes = side_by_side(old, new), places(new.states, old.states)
    own, shape = old.n_states + np.arange(new.n_states), (new.n_states, union.n_actions)
    twins = np.where(namesakes < 0, own, namesakes)
    same = np.concatenate([np.arange(old.n_states), twins, [union.n_states]])
    by_name = union.transitions @ sparse.eye_array(len(same), format="csr")[same]
    choices = np.arange(union.rewards.size).reshape(union.rewards.shape)
    moved = abs(by_name[choices[own].ravel()] - by_name[choices[twins].ravel()]).sum(1) / 2
    matched = (union.available[own] == union.available[twins]) & (namesakes >= 0)[:, None]
    rewards = np.abs(union.rewards[own] - union.rewards[twins]) * matched
    return np.array([rewards, np.where(matched, moved.reshape(shape), 1)]).max(2)
