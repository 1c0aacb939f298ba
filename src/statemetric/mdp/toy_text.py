"""MDPs read from a Gymnasium environment's `P` table."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete

from statemetric.errors import InputError
from statemetric.mdp.model import MDP, Names
from statemetric.mdp.outcomes import Outcomes, checked


def first_index(space: Any) -> int:
    """Where a Discrete space starts counting."""
    return int(space.start) if isinstance(space, Discrete) else 0


def _items(table: Any, first: int) -> list[tuple[int, Any]]:
    return list(table.items() if isinstance(table, Mapping) else enumerate(table, first))


def read_p_table(env: Any, name: str, unseen: str = "omit") -> MDP:
    """`env.P[s][a]` lists (probability, next state, reward, terminated)."""
    if getattr(env, "fickle_passenger", False):
        raise InputError(
            f"{name} with fickle_passenger changes the destination outside its P table, "
            "so the table is not its MDP. Set fickle_passenger=False."
        )
    first_state = first_index(getattr(env, "observation_space", None))
    first_action = first_index(env.action_space)
    try:
        # The members of a Tuple or MultiDiscrete space are numbered in their order.
        tuples = sorted(key for key, _ in _items(env.P, 0) if isinstance(key, tuple))
        number: Any = {key: i for i, key in enumerate(tuples)}.__getitem__ if tuples else float
        rows = np.array(
            [
                (number(state), action, probability, number(next_state), *rest)
                for state, actions in _items(env.P, first_state)
                for action, outcomes in _items(actions, first_action)
                for probability, next_state, *rest in outcomes
            ],
            dtype=np.float64,
        )
        state, action, probability, next_state, reward, terminated = rows.T
        state, next_state = state - first_state, next_state - first_state
        action = action - first_action
        numbers = np.concatenate([state, action, next_state])
        if (numbers % 1).any() or min(state.min(), action.min()) < 0:
            raise ValueError("not numbered")
    except (TypeError, ValueError, KeyError) as error:
        raise InputError(
            f"{name}: P[state][action] must list (probability, next_state, reward, terminated), "
            "with states and actions numbered as in the environment's discrete spaces."
        ) from error
    states = [tuple(np.array(key).tolist()) for key in tuples]
    names = Names(
        tuple(map(str, states or range(first_state, first_state + int(state.max()) + 1))),
        tuple(str(first_action + i) for i in range(int(action.max()) + 1)),
    )
    choice = state * len(names.actions) + action
    outcomes = Outcomes.of(choice, next_state, probability, reward, terminated)
    start = getattr(env, "initial_state_distrib", None)
    start = None if start is None else np.asarray(start, dtype=np.float64)
    return MDP(*names, checked(outcomes, *names, name, unseen=unseen), start)
