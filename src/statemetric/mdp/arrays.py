"""MDPs given as NumPy arrays or SciPy sparse matrices."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from statemetric.errors import InputError, check_choice, check_unused
from statemetric.mdp.outcomes import Outcomes

ACTION_AXIS = {"SAS": 1, "ASS": 0, "SSA": 2}  # of the other two, the next state comes last


def outcomes_from_arrays(P: Any, R: Any, layout: str | None) -> tuple[Outcomes, int, int]:
    """The outcomes, unchecked, with the numbers of states and actions."""
    if layout is not None:
        layout = "".join(filter(str.isalpha, str(layout))).upper()
        check_choice("layout", layout, ACTION_AXIS)
    if not _is_matrix_list(P):
        P = P if sparse.issparse(P) and P.ndim == 2 else _dense("P", P)
        if P.ndim == 2:
            check_unused("a P with a row for each state and action", layout=layout)
            return _from_rows(sparse.coo_array(P), _dense("R", R))
        layout = _layout(P.shape, layout)
    matrices = [sparse.coo_array(matrix) for matrix in _per_action("P", P, layout)]
    n, n_actions = matrices[0].shape[0], len(matrices)
    if shapes := {matrix.shape for matrix in matrices} - {(n, n)}:
        raise InputError(f"Each action's matrix in P must be ({n}, {n}); one is {shapes.pop()}.")
    rewards = _rewards(R, layout, matrices)
    outcomes = Outcomes.of(
        np.concatenate([m.row.astype(np.int64) * n_actions + a for a, m in enumerate(matrices)]),
        np.concatenate([m.col for m in matrices]),
        np.concatenate([m.data for m in matrices]),
        np.concatenate(rewards),
    )
    return outcomes, n, n_actions


def _from_rows(P: sparse.coo_array, R: NDArray[np.float64]) -> tuple[Outcomes, int, int]:
    """As in `MDP.transitions`. R says whether the last column is a state or the episode's end."""
    n = len(R) if R.ndim in (1, 2) and R.size else 0
    n_actions = P.shape[0] // max(n, 1)
    fits = n and P.shape in ((n * n_actions, n), (n * n_actions, n + 1))
    if not (fits and n_actions and R.shape in ((n,), (n, n_actions))):
        raise InputError(
            f"P has shape {P.shape} and R {R.shape}. With two axes, P must be (S·A, S), or "
            "(S·A, S + 1) where the last column ends the episode, and R must be (S, A) or (S,)."
        )
    rewards, ends = np.broadcast_to(R.reshape(n, -1), (n, n_actions)).ravel(), P.col == n
    next_state = np.where(ends, P.row // n_actions, P.col)
    return Outcomes.of(P.row, next_state, _dense("P", P.data), rewards[P.row], ends), n, n_actions


def _is_matrix_list(value: Any) -> bool:
    listed = isinstance(value, list | tuple) or (
        isinstance(value, np.ndarray) and value.dtype == object and value.ndim == 1
    )
    return listed and any(map(sparse.issparse, value))


def _dense(name: str, value: Any) -> NDArray[np.float64]:
    try:
        return np.asarray(value.toarray() if sparse.issparse(value) else value, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be an array of numbers ({error}).") from error


def _layout(shape: tuple[int, ...], given: str | None) -> str:
    fits = []
    if len(shape) == 3 and 0 not in shape:
        fits = [name for name, axis in ACTION_AXIS.items() if np.ptp(np.delete(shape, axis)) == 0]
    if not fits or (given and given not in fits):
        wanted = f"({', '.join(given)})" if given else "(S, A, S), (A, S, S) or (S, S, A)"
        raise InputError(f"P has shape {shape}, but must be {wanted}.")
    if len(fits) > 1 and not given and shape[0] > 1:
        raise InputError(
            f"P has shape {shape}, which fits (S, A, S), (A, S, S) and (S, S, A) alike. "
            'Say which with layout="SAS", "ASS" or "SSA" (--layout on the command line).'
        )
    return given or fits[0]


def _per_action(name: str, value: Any, layout: str | None) -> list[Any]:
    if _is_matrix_list(value):
        return [m if sparse.issparse(m) else _dense(name, m) for m in value]
    return list(np.moveaxis(value, ACTION_AXIS[layout or "ASS"], 0))


def _rewards(R: Any, layout: str | None, matrices: list[Any]) -> list[NDArray[np.float64]]:
    """Per action, the reward of each stored transition."""
    n, n_actions = matrices[0].shape[0], len(matrices)
    if not _is_matrix_list(R):
        R = _dense("R", R)
        if R.shape in ((n,), (n, n_actions)):
            table = np.broadcast_to(R.reshape(n, -1), (n, n_actions))
            return [table[m.row, a] for a, m in enumerate(matrices)]
    if _is_matrix_list(R) or R.ndim == 3:
        parts = _per_action("R", R, layout)
        if [part.shape for part in parts] == [(n, n)] * n_actions:
            return [
                _dense("R", sparse.csr_array(part)[m.row, m.col]).ravel()
                for part, m in zip(parts, matrices, strict=True)
            ]
    shape = f"shape {R.shape}" if isinstance(R, np.ndarray) else f"{len(R)} matrices"
    raise InputError(f"R has {shape}, but must be ({n}, {n_actions}), ({n},) or laid out like P.")
