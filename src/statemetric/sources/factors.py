"""From a file to the true factors of each row of latents."""

from pathlib import Path
from typing import Any

import numpy as np

from statemetric.errors import InputError, notice
from statemetric.files.archives import existing_file, read_npz
from statemetric.files.matrices import FactorTable, read_binary, read_factor_table
from statemetric.files.numbers import is_number
from statemetric.mdp.names import numbers_of
from statemetric.sources.buffers import load_buffer

ARRAYS = ("factors", "labels", "latents_classes")  # ours, 3D Shapes' and dSprites'


def _by_state(path: Path, table: FactorTable, states: Any) -> dict[str, Any]:
    """Where the latents and the factors both name their states, the names pair the rows."""
    if table.states is None:
        return table.columns
    if states is None:
        notice(
            f"{path}: its column of states is not a factor, and its rows were paired with the "
            "latents in order. Rename that column if it is one."
        )
        return table.columns
    labels = np.asarray(states).reshape(-1)
    names, first = np.unique(table.states, return_index=True)
    are_numbers = all(name.lstrip("+-").isdigit() for name in names)
    named = np.isin(labels.astype(str), names).all()
    if not named and not (are_numbers and all(map(is_number, map(str, np.unique(labels))))):
        notice(f"{path} names its states otherwise than the latents; rows were paired in order.")
        return table.columns
    try:
        found = numbers_of(labels, names.tolist(), "state")
    except InputError:
        raise InputError(f"{path} lacks some of the latents' states. Add their rows.") from None
    if names[found].tolist() == table.states:
        return table.columns
    if len(names) < len(table.states):
        raise InputError(
            f"{path} has other states, row by row, than the latents. "
            "Bring both into one order, or give each state a single row of factors."
        )
    return {name: column[first[found]] for name, column in table.columns.items()}


def _from_npz(path: Path, rows: int) -> Any:
    names = list(read_npz(path, only=set()))  # dSprites has a pickle, and gigabytes of images
    if "format_version" in names:
        return load_buffer(path)
    if known := [name for name in ARRAYS if name in names]:
        return read_npz(path, only={known[0]})[known[0]]
    arrays = read_npz(path)
    if len(arrays) > 1 and all(array.shape == (rows,) for array in arrays.values()):
        return arrays
    return read_binary(path, "factors")


def load_factors(path: Path, rows: int, states: Any = None) -> Any:
    """Something that `score` takes as factors. `states` are the latents', where they have any."""
    match existing_file(path).suffix.lower():
        case ".npz":
            return _from_npz(path, rows)
        case ".h5" | ".hdf5" | ".hdf":
            return load_buffer(path)
    array = read_binary(path, "factors")
    return _by_state(path, read_factor_table(path, rows), states) if array is None else array
