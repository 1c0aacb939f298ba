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
from statemetric.mdp.rounding import sums_to_one

SPELLINGS = {
    "state": ("s", "from", "from_state", "current_state", "obs", "observation"),
    "action": ("a",),
    "next_state": (
        *("s'", "state'", "next", "to", "to_state", "new_state", "next_obs", "next_observation"),
    ),
    "reward": ("r", "rewards"),
    "probability": (
        *("p", "pr", "prob", "probs", "proba", "probabilities"),
        *("transition_prob", "transition_probability"),
    ),
    "count": ("counts", "visits"),
    "terminated": (
        *("terminal", "terminals", "is_terminal", "done", "dones", "is_done"),
        *("termination", "terminations"),
    ),
}
REQUIRED = ("state", "action", "next_state", "reward")
TRUE = {"1", "true", "t", "yes", "y", "x", "wahr", "vrai", "verdadero", "ja", "oui"}
FALSE = {"", "0", "false", "f", "no", "n", "falsch", "faux", "falso", "nein", "non"}


def _plain(cell: str) -> str:
    """A spreadsheet may write the whole number 3 as 3.0 or 3,00."""
    whole = re.fullmatch(r"([+-]?\d{1,18})(?:[.,]0+)?", cell)
    return str(int(whole[1])) if whole else cell


def _check_letter_case(table: Table, names: Iterable[str], cells: NDArray[np.object_]) -> None:
    """In a log, a word typed in two ways would silently become two states or actions."""
    first: dict[str, str] = {}
    for name in names if "probability" not in table.header else ():
        if name.isalpha() and len(name) > 2 and first.setdefault(name.casefold(), name) != name:
            raise InputError(
                f'{table.place((cells == name).any(1).argmax())}: "{name}" and '
                f'"{first[name.casefold()]}" differ only in letter case. '
                "Spell them alike, or rename one if they are different."
            )
    notice(f"{table.path}: some names differ only in letter case, and count as different.")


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
        _check_letter_case(table, names, cells)
    return tuple(map(str, names)), numbers.reshape(cells.shape)


def _terminated(table: Table) -> NDArray[np.bool_]:
    cells = table["terminated"] if "terminated" in table.header else [""]
    flags = {cell: _plain(cell).casefold() for cell in dict.fromkeys(cells)}
    for cell, flag in flags.items():
        if flag not in TRUE | FALSE:
            place = table.place(cells.index(cell))
            raise InputError(f"{place}: terminated is {cell!r}. Write true or false, or 1 or 0.")
    return np.array([flags[cell] in TRUE for cell in cells])


def _check_no_probabilities(table: Table, choice: NDArray[np.int64]) -> None:
    """Probabilities under an unknown heading would leave every outcome equally likely."""
    used, row = np.unique(choice, return_inverse=True)
    for i in (i for i, name in enumerate(table.header) if not name and len(used) < len(table)):
        try:
            values = table.numbers([i])[:, 0]
        except InputError:
            continue
        if (values % 1).any() and sums_to_one(row, values, len(used)).all():
            raise InputError(
                f"{table.path}: column {i + 1} sums to 1 for every state and action. "
                'Name it "probability", or remove it if the rows are a log.'
            )


def read_table(path: PathLike, unseen: str | None) -> MDP:
    table = read_columns(path, SPELLINGS, REQUIRED)
    if not table["action"][-1]:  # no transition, whatever its state is called
        table = table.without_summaries()
    states, moves = _numbered(table, "state", "next_state")
    actions, taken = _numbered(table, "action")
    names, (state, next_state), lines = Names(states, actions), moves.T, table.lines
    check_size(names, len(table), path)
    weight = [name for name in ("probability", "count") if name in table.header][:1]
    values = table.numbers(["reward", *weight])
    choice, weights = (
        state * len(actions) + taken[:, 0],
        values[:, 1] if weight else np.ones(len(table)),
    )
    rows = Outcomes.of(choice, next_state, weights, values[:, 0], _terminated(table))
    if weight == ["probability"]:
        printed = [len(re.sub(r"^\d*[.,](\d+)$|.+", r"\1", cell)) for cell in table["probability"]]
        mdp = MDP(*names, checked(rows, *names, path, lines, unseen, printed=printed).merged())
    else:
        for row in np.flatnonzero(
            ~((weights >= 0) & (weights < 2**53) & (weights.round() == weights))
        )[:1]:
            raise InputError(f"{table.place(row)}: a count must be a whole number, 0 or more.")
        notice(f"{path} has no probability column, so the MDP is estimated from its transitions.")
        if not weight:
            _check_no_probabilities(table, choice)
        if not (seen := weights > 0).any():
            raise InputError(f"{path}: every count is 0. Give at least one transition.")
        mdp = counted(rows.take(seen), names, path, unseen, lines[seen], weights[seen])
    # Where a state first appears, for the error that a kind which needs every action gives.
    first = np.full(len(states), lines.max())
    np.minimum.at(first, state, lines)
    return replace(mdp, origin=(str(path), first))
