"""The true factors in a file: a table, a buffer, a dataset's labels, or arrays."""

from pathlib import Path
from typing import Any

from statemetric.files.archives import existing_file, read_npz
from statemetric.files.matrices import read_binary, read_factor_table
from statemetric.scores.pairing import Table, names_states
from statemetric.sources.buffers import load_buffer

ARRAYS = ("factors", "labels", "latents_classes")  # ours, 3D Shapes' and dSprites'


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


def load_factors(path: Path, rows: int) -> Table:
    """Its values are something that `score` takes as factors."""
    if (suffix := existing_file(path).suffix.lower()) in (".h5", ".hdf5", ".hdf"):
        return Table(str(path), load_buffer(path))
    values = _from_npz(path, rows) if suffix == ".npz" else read_binary(path, "factors")
    if values is None:
        return Table(str(path), *read_factor_table(path, rows))
    if isinstance(values, dict) and (title := next(filter(names_states, values), None)):
        return Table(str(path), values, values.pop(title))
    return Table(str(path), values)
