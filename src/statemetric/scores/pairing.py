"""Pair the rows of latents, factors and a buffer by the states that their files name."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from statemetric.buffers.buffer import Buffer
from statemetric.errors import InputError, notice
from statemetric.files.headers import STATE_HEADERS
from statemetric.files.tables import plain_name
from statemetric.mdp.model import MDP
from statemetric.scores.factors import as_factors
from statemetric.scores.inputs import buffer_states, state_numbers

Keys = NDArray[np.str_]


@dataclass(frozen=True)
class Table:
    name: str
    values: Any  # an array, a data frame, a dict of columns, or Factors
    states: Any = None  # each row's, where the file has a column for them


def names_states(title: object) -> bool:
    return plain_name(str(title)) in STATE_HEADERS


def table_of(name: str, given: Any) -> Table:
    """A data frame names its rows' states as its CSV would: in a column, or in its index."""
    if not hasattr(given, "iloc") or given.ndim != 2:
        return Table(name, given)
    if given.shape[1] > 1 and (title := next(filter(names_states, given.columns), None)):
        return Table(name, given.drop(columns=title), given[title].to_numpy())
    return Table(name, given, given.index.to_numpy() if names_states(given.index.name) else None)


def _key(label: str) -> str:
    """3, 03 and 3.0 are one state."""
    try:
        number = float(label.replace(",", "."))
    except ValueError:
        return label
    return str(int(number)) if number.is_integer() and abs(number) < 2**53 else label


def _keys(states: Any, mdp: MDP | None) -> Keys:
    labels = np.ravel(states)
    if mdp is not None:
        return state_numbers(labels, len(labels), mdp).astype(str)
    distinct, index = np.unique(labels.astype(str), return_inverse=True)
    return np.array([_key(label) for label in distinct.tolist()])[index]


def _reordered(table: Table, own: Keys, wanted: Keys, source: str) -> Any:
    folded = np.char.lower(own), np.char.lower(wanted)
    if all(len(set(a)) == len(set(b)) for a, b in zip(folded, (own, wanted), strict=True)):
        own, wanted = folded  # letter case tells no two states apart
    if np.array_equal(own, wanted):
        return table.values
    rows = {key: row for row, key in enumerate(own)}
    if missing := [key for key in wanted if key not in rows]:
        raise InputError(
            f'{table.name} lacks some of the states of {source}, such as "{missing[0]}". '
            "Add their rows, or remove the column of states to pair the rows in order."
        )
    if len(rows) < len(own):
        raise InputError(
            f"{table.name} has other states, row by row, than {source}. "
            "Bring both into one order, or give each state a single row."
        )
    order, values = [rows[key] for key in wanted], table.values
    if isinstance(values, tuple):
        return tuple(replace(factor, values=factor.values[order]) for factor in values)
    if isinstance(values, dict):
        return {name: column[order] for name, column in values.items()}
    return values.take(order, axis=0)


def _check_order(table: Table, own: Keys, source: str) -> None:
    """With nothing to match its states against, a table's rows are taken as they stand."""
    numbers = [int(match[1]) for key in own if (match := re.fullmatch(r"\D*(\d{1,18})", key))]
    if len(set(numbers)) == len(own) and numbers != sorted(numbers):
        raise InputError(
            f"{table.name} lists its states out of order, and {source} names none. Give that a "
            "state column too (or --states), or sort both by state."
        )
    notice(f"{source} names no states, so the rows of {table.name} were paired with it in order.")


def pair_rows(
    tables: Sequence[Table], buffer: Buffer | None, mdp: MDP | None
) -> tuple[list[Any], Any]:
    """Each table's values in one order, and each row's state where a table or the buffer says it.

    The order is that of the buffer if it has states, else that of the first table, whose row i is
    an MDP's state i unless it names others. A table that names no states is taken as it stands.
    """
    source, states = tables[0].name, tables[0].states
    if buffer is not None and buffer.states is not None:
        known = buffer_states(buffer.states, mdp)
        # Names that the buffer does not know, such as those of image files, only label the rows.
        if states is None or np.isin(_keys(states, mdp), _keys(known, mdp)).any():
            source, states = "the buffer", known
    wanted = None if states is None else _keys(states, mdp)
    if wanted is None and mdp is not None:
        wanted = state_numbers(None, len(tables[0].values), mdp).astype(str)
    found = []
    for table in tables:
        values = table.values
        if table.states is not None and wanted is not None:
            values = _reordered(table, _keys(table.states, mdp), wanted, source)
        elif table.states is not None:
            _check_order(table, _keys(table.states, mdp), source)
        found.append(values)
    return found, states


def paired(latents: Table, factors: Table, states: Any, buffer: Any, mdp: Any) -> tuple[Any, ...]:
    """The latents, states and factors of `score`, in one order. `states` overrides all others."""
    if latents.states is None and factors.states is None:
        return latents.values, states, factors.values
    buffer = buffer if isinstance(buffer, Buffer) and states is None else None
    mdp = mdp if isinstance(mdp, MDP) else None
    if isinstance(source := factors.values, Buffer) and source.states is not None:
        own = buffer_states(source.states, mdp)
        if np.isin(_keys(latents.states, mdp), _keys(own, mdp)).any():
            factors = Table(factors.name, as_factors(source, len(source)), own)
    latents = latents if states is None else replace(latents, states=states)
    values, states = pair_rows([latents, factors], buffer, mdp)
    return values[0], states, values[1]
