"""Policies from files."""

import contextlib
from pathlib import Path
from typing import Any

import numpy as np

from statemetric.errors import InputError
from statemetric.files.matrices import read_matrix
from statemetric.files.tables import MissingColumnError, read_columns
from statemetric.mdp.model import MDP
from statemetric.mdp.names import numbers_of
from statemetric.mdp.table import SPELLINGS


def _by_rows(path: Path, mdp: MDP) -> Any:
    """Rows of state and action, with a probability unless each state has one row."""
    spellings = {name: SPELLINGS[name] for name in ("state", "probability")} | {"action": ()}
    table = read_columns(path, spellings, ("state", "action"))
    if not table["action"][-1]:
        table = table.without_summaries()
    states = numbers_of(table["state"], mdp.states, "state", table.place)
    actions = numbers_of(table["action"], mdp.actions, "action", table.place)
    policy = np.zeros(mdp.rewards.shape)
    weights = table.numbers(["probability"])[:, 0] if "probability" in table.header else 1.0
    np.add.at(policy, (states, actions), weights)
    return policy


def read_policy(source: str, mdp: MDP) -> Any:
    """What `bisimulation_metric` takes as a policy, from its name or a file."""
    if source.lower() in ("uniform", "optimal"):
        return source.lower()
    path = Path(source)
    if not path.exists():
        raise InputError(f"The policy {source!r} is neither uniform, optimal nor a file.")
    if path.suffix.lower() in (".csv", ".tsv", ".txt"):
        with contextlib.suppress(MissingColumnError):
            return _by_rows(path, mdp)
    values, states, columns, lines = read_matrix(path, "policy", mdp.n_states)
    if columns and sorted(columns) == sorted(mdp.actions):
        values = values[:, [columns.index(action) for action in mdp.actions]]
    if states is None:
        return values
    order = numbers_of(states, mdp.states, "state", lambda row: f"{source}, line {lines[row]}")
    if sorted(order) != list(range(mdp.n_states)):
        raise InputError(f"{source} must have one row for each of the {mdp.n_states} states.")
    return values[order.argsort()]
