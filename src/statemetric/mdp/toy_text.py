"""Models read from a Gymnasium environment's `P` table."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from statemetric.errors import InputError
from statemetric.mdp.model import MDP, Names
from statemetric.mdp.outcomes import Outcomes, checked


def _items(table: Any) -> list[tuple[int, Any]]:
    return list(table.items() if isinstance(table, Mapping) else enumerate(table))


def read_p_table(env: Any, name: str, unseen: str = "omit") -> MDP:
    """`env.P[s][a]` lists (probability, next state, reward, terminated)."""
    if getattr(env, "fickle_passenger", False):
        raise InputError(
            f"{name} with fickle_passenger changes the destination outside its P table, "
            "so the table is not its model. Set fickle_passenger=False."
        )
    try:
        rows = np.array(
            [
                (state, action, *outcome)
                for state, actions in _items(env.P)
                for action, outcomes in _items(actions)
                for outcome in outcomes
            ],
            dtype=np.float64,
        )
        state, action, probability, next_state, reward, terminated = rows.T
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{name}: P[state][action] must list (probability, next_state, reward, terminated), "
            "with states and actions numbered from 0."
        ) from error
    names = Names.numbered(int(state.max()) + 1, int(action.max()) + 1)
    choice = state * len(names.actions) + action
    outcomes = Outcomes.of(choice, next_state, probability, reward, terminated)
    start = getattr(env, "initial_state_distrib", None)
    return MDP(
        *names,
        checked(outcomes, *names, source=name, unseen=unseen),
        start=None if start is None else np.asarray(start, dtype=np.float64),
    )
