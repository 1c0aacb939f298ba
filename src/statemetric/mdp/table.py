"""MDPs from CSV and TSV files: rows with probabilities, or a log of transitions."""

import re
from collections.abc import Iterable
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


def _numbering(cells: Iterable[str]) -> tuple[tuple[str, ...], dict[str, int]]:
    """The names, in numeric order if all are integers, and the number of each spelling."""
    spellings = list(dict.fromkeys(cells))
    if all(re.fullmatch(r"-?\d{1,18}", _plain(cell)) for cell in spellings):
        names = sorted({_plain(cell) for cell in spellings}, key=int)
        numbers = {name: i for i, name in enumerate(names)}
        return tuple(names), {cell: numbers[_plain(cell)] for cell in spellings}
    return tuple(spellings), {cell: i for i, cell in enumerate(spellings)}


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
    cells = {name: table[name] for name in REQUIRED[:3]}
    for name, column in cells.items():
        if "" in column:
            raise InputError(f"{table.place(column.index(''))}: {name} is empty. Fill it in.")
    in_order = zip(cells["state"], cells["next_state"], strict=True)
    states, state_number = _numbering(cell for pair in in_order for cell in pair)
    actions, action_number = _numbering(cells["action"])
    check_size(Names(states, actions), len(table), path)
    for names in (states, actions):
        if len({name.casefold() for name in names}) < len(names):
            notice(f"{path}: some names differ only in letter case, and count as different.")
    choice = len(actions) * np.array([state_number[cell] for cell in cells["state"]])
    choice += [action_number[cell] for cell in cells["action"]]
    next_state, lines = [state_number[cell] for cell in cells["next_state"]], table.lines
    if "probability" in table.header:
        reward, probability = table.numbers(["reward", "probability"]).T
        rows = Outcomes.of(choice, next_state, probability, reward, _terminated(table))
        rows = checked(
            rows, states, actions, source=str(path), lines=lines, unseen=unseen or "omit"
        )
        mdp = MDP(states, actions, rows.merged())
    else:
        rows = Outcomes.of(
            choice, next_state, 1, table.numbers(["reward"])[:, 0], _terminated(table)
        )
        notice(f"{path} has no probability column, so each row was counted as one transition.")
        mdp = counted(rows, Names(states, actions), str(path), unseen, lines)
    # Where a state first appears, for the error that a kind which needs every action gives.
    first = np.full(len(states), lines.max())
    np.minimum.at(first, choice // len(actions), lines)
    return replace(mdp, origin=(str(path), first))
