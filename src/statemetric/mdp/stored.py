"""An MDP as plain arrays, in a file of its own or beside a metric."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from statemetric.errors import InputError
from statemetric.files.archives import require_keys
from statemetric.files.atomic import PathLike
from statemetric.mdp.model import MDP
from statemetric.mdp.outcomes import Outcomes, checked

FORMAT_VERSION = 1
OUTCOME_KEYS = tuple(f"outcome_{name}" for name in Outcomes._fields)
EMISSION_KEYS = ("emission_symbols", "emission_row", "emission_symbol", "emission_probability")
KEYS = {"format_version", "states", "actions", "start", "visits", *OUTCOME_KEYS, *EMISSION_KEYS}
_KINDS = {"text": "U", "whole numbers": "iu", "finite numbers": "iuf", "true or false": "b"}


def to_arrays(mdp: MDP) -> dict[str, Any]:
    """The dynamics and a POMDP's observation probabilities, without what the states look like."""
    arrays: dict[str, Any] = {"states": mdp.states, "actions": mdp.actions, "start": mdp.start}
    arrays |= {"visits": mdp.visits} | dict(zip(OUTCOME_KEYS, mdp.outcomes, strict=True))
    if mdp.emissions is not None:
        cells = mdp.emissions.tocoo()
        arrays |= zip(EMISSION_KEYS, (cells.shape[1], *cells.coords, cells.data), strict=True)
    return {name: np.asarray(array) for name, array in arrays.items() if array is not None}


def stored_array(
    arrays: Mapping[str, Any],
    path: PathLike,
    name: str,
    kind: str,
    shape: tuple[int, ...] | None = None,
    within: tuple[float, float] = (-1e308, 1e308),
) -> NDArray[Any]:
    """One array of a stored file, if it is as it was written. By default it is a list."""
    require_keys(path, arrays, name)
    array = arrays[name]
    shape = (max(array.size, 1),) if shape is None else shape
    if array.shape != shape or array.dtype.kind not in _KINDS[kind]:
        problem = f"is {array.dtype} of shape {array.shape}, not {kind} of shape {shape}"
    elif kind != "text" and not within[0] <= float(array.min()) <= float(array.max()) <= within[1]:
        problem = f"runs from {array.min():g} to {array.max():g}, which it cannot"
    else:
        return array
    raise damaged(path, f"{name} {problem}")


def damaged(path: PathLike, problem: str) -> InputError:
    return InputError(f"{path} is damaged or was edited: {problem}. Make the file again.")


def _emissions(arrays: Mapping[str, Any], path: PathLike, rows: int) -> sparse.csr_array | None:
    if EMISSION_KEYS[0] not in arrays:
        return None
    read = partial(stored_array, arrays, path)
    symbols = int(read(EMISSION_KEYS[0], "whole numbers", (), (1, 2**31)))
    row = read(EMISSION_KEYS[1], "whole numbers", None, (0, rows - 1))
    symbol = read(EMISSION_KEYS[2], "whole numbers", row.shape, (0, symbols - 1))
    probability = read(EMISSION_KEYS[3], "finite numbers", row.shape, (0, 1))
    if not np.allclose(np.bincount(row, probability, rows), 1):
        raise damaged(path, "the observation probabilities do not sum to 1")
    return sparse.csr_array((probability, (row, symbol)), (rows, symbols))


def from_stored(arrays: Mapping[str, Any], path: PathLike, unseen: str | None = None) -> MDP:
    states, actions = (
        tuple(stored_array(arrays, path, name, "text").tolist()) for name in ("states", "actions")
    )
    last = len(states) * len(actions) - 1
    choice = stored_array(arrays, path, OUTCOME_KEYS[0], "whole numbers", within=(0, last))
    kinds = ("whole numbers", "finite numbers", "finite numbers", "true or false")
    others = (
        stored_array(arrays, path, name, kind, choice.shape)
        for name, kind in zip(OUTCOME_KEYS[1:], kinds, strict=True)
    )
    outcomes = checked(Outcomes.of(choice, *others), states, actions, path, unseen=unseen)
    start, visits, shape = None, None, (len(states), len(actions))
    if "start" in arrays:
        start = stored_array(arrays, path, "start", "finite numbers", shape[:1], (0, 1e308))
    if "visits" in arrays:
        visits = stored_array(arrays, path, "visits", "whole numbers", shape, (0, 2**62))
    return MDP(
        states,
        actions,
        outcomes,
        start,
        emissions=_emissions(arrays, path, last + 1),
        visits=visits,
    )
