"""Checks on what is handed in for scoring."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from statemetric.errors import InputError
from statemetric.mdp.model import MDP
from statemetric.mdp.names import numbers_of


class NotFiniteError(InputError):
    pass


def as_array(name: str, values: Any, rows: int | None = None) -> NDArray[Any]:
    """A (rows, columns) array of floats, from any array or tensor."""
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        values = (values if values.element_size() == 8 else values.float()).numpy()
    try:
        table = np.asarray(values)
        if table.dtype.kind == "c":
            raise TypeError("complex numbers")
        table = table if table.dtype in (np.float32, np.float64) else table.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"The {name} must be an array of real numbers ({error}).") from error
    if table.ndim == 0 or table.size == 0 or (rows is not None and len(table) != rows):
        wanted = "one row per observation" if rows is None else f"{rows} rows"
        raise InputError(f"The {name} have shape {table.shape}, but need {wanted}.")
    return table.reshape(len(table), -1)


def as_table(name: str, values: Any, rows: int | None = None) -> NDArray[Any]:
    """`as_array`, and finite."""
    table = as_array(name, values, rows)
    if not np.isfinite(table).all():
        row, column = np.argwhere(~np.isfinite(table))[0]
        raise NotFiniteError(
            f"The {name} hold {table[row, column]} in row {row}, column {column}. "
            "Remove that row, or fix what produced it."
        )
    return table


def changing(latents: NDArray[Any]) -> NDArray[np.bool_]:
    """Per unit, whether it varies by more than rounding."""
    low, high = latents.min(0), latents.max(0)
    rounding = 4 * np.finfo(latents.dtype).eps * np.maximum(high, -low)
    return high - low > np.maximum(rounding, 1e-150)  # the square of less is 0


def moderated(latents: NDArray[Any]) -> tuple[NDArray[Any], int]:
    """The latents over a power of two, and its exponent, so that squares stay within range."""
    exponent = int(np.frexp(max(latents.max(), -latents.min()))[1])
    return (np.ldexp(latents, -exponent), exponent) if abs(exponent) > 30 else (latents, 0)


def buffer_states(states: NDArray[Any], mdp: MDP | None) -> NDArray[Any]:
    """A buffer holds indices of states, which an MDP with numbered states would take for names."""
    if mdp is None or states.dtype.kind not in "iu":
        return states
    are_rows = states.min() >= 0 and states.max() < mdp.n_states
    return np.array(mdp.states, object)[states] if are_rows else states


def state_numbers(states: Any, rows: int, mdp: MDP | None) -> NDArray[np.int64]:
    """Each row's state, from numbers or names. Without an MDP, any labels will do."""
    if states is None:
        if mdp is not None and mdp.n_states != rows:
            raise InputError(
                f"There are {rows} rows of latents, but the MDP has {mdp.n_states} states. "
                "Give states, to say which state each row is, or the buffer that was encoded."
            )
        return np.arange(rows)
    labels = np.asarray(states)
    if labels.size != rows:
        raise InputError(f"There are {rows} rows of latents, but states has shape {labels.shape}.")
    labels = labels.reshape(-1)
    labels = labels.astype(str) if labels.dtype == object else labels
    if mdp is None:
        return np.unique(labels, return_inverse=True)[1]
    return numbers_of(labels, mdp.states, "state")
