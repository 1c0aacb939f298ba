"""MDPs from CSV and TSV files: rows with probabilities, or a log of transitions."""

import re
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from statemetric.errors import InputError, notice
from statemetric.files.atomic import PathLike
from statemetric.files.tables import Table, read_columns
from statemetric.mdp.counts import check_size, counted
from statemetric.mdp.model import MDP, Names
from statemetric.mdp.outcomes import Outcomes, checked

SPELLINGS = {
    "state": ("s", "from", "from_state", "current_state", "obs", "observation"),
    "action": ("a",),
    "next_state": (
        *("s'", "state'", "next", "to", "to_state", "new_state", "next_obs", "next_observation"),
    ),
    "reward": ("r", "rewards"),
    "probability": ("p", "prob", "probabilities", "transition_probability"),
    "terminated": ("terminal", "done", "termination"),
}
REQUIRED = ("state", "action", "next_state", "reward")
TRUE = {"1", "true", "t", "yes", "y", "x", "wahr", "vrai", "verdadero", "ja", "oui"}
FALSE = {"", "0", "false", "f", "no", "n", "falsch", "faux", "falso", "nein", "non"}


def _plain(cell: str) -> str:
    """A spreadsheet may write the whole number 3 as 3.0 or 3,00."""
    whole = re.fullmatch(r"([+-]?\d{1,18})(?:[.,]0+)?", cell)
    return str(int(whole[1])) if whole else cell


def _numbered(table: Table, *columns: str) -> tuple[tuple[str, ...], NDArray[np.int64]]:
    """The names, in numeric order if all are integers, and the (rows, columns) numbers."""
    import pandas as pd

    cells = table.cells[:, [table.header.index(name) for name in columns]]
    for row, i in np.argwhere(cells == "")[:1]:
        raise InputError(f"{table.place(row)}: {columns[i]} is empty. Fill it in.")
    numbers, names = pd.factorize(cells.ravel())
    if all(re.fullmatch(r"-?\d{1,18}", _plain(name)) for name in names):
        names, rank = np.unique([int(_plain(name)) for name in names], return_inverse=True)
        numbers = rank[numbers]
    elif len({name.casefold() for name in names}) < len(names):
        notice(f"{table.path}: some names differ only in letter case, and count as different.")
    return tuple(map(str, names)), numbers.reshape(cells.shape)


def _terminated(table: Table) -> NDArray[np.bool_]:
    cells = table["terminated"] if "terminated" in table.header else [""]
    flags = {cell: _plain(cell).casefold() for cell in dict.fromkeys(cells)}
    for cell, flag in flags.items():
        if flag not in TRUE | FALSE:
            place = table.place(cells.index(cell))
            raise InputError(f"{place}: terminated is {cell!r}. Write true or false, or 1 or 0.")
    return np.array([flags[cell] in TRUE for cell in cells])


def read_table(path: PathLike, unseen: str | None) -> MDP:
    table = read_columns(path, SPELLINGS, REQUIRED)
    states, moves = _numbered(table, "state", "next_state")
    actions, taken = _numbered(table, "action")
    names, (state, next_state), lines = Names(states, actions), moves.T, table.lines
    check_size(names, len(table), path)
    values = table.numbers([name for name in ("reward", "probability") if name in table.header])
    choice = state * len(actions) + taken[:, 0]
    rows = Outcomes.of(choice, next_state, values[:, -1], values[:, 0], _terminated(table))
    if "probability" in table.header:
        mdp = MDP(*names, checked(rows, *names, path, lines, unseen).merged())
    else:
        notice(f"{path} has no probability column, so each row was counted as one transition.")
        mdp = counted(rows, names, path, unseen, lines)
    # Where a state first appears, for the error that a kind which needs every action gives.
    first = np.full(len(states), lines.max())
    np.minimum.at(first, state, lines)
    return replace(mdp, origin=(str(path), first))
