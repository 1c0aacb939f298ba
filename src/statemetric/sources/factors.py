"""The true factors in an archive: a buffer, a dataset's labels, or one array per factor."""

from pathlib import Path
from typing import Any

from statemetric.files.archives import read_npz
from statemetric.files.matrices import read_binary
from statemetric.sources.buffers import load_buffer

ARRAYS = ("factors", "labels", "latents_classes")  # ours, 3D Shapes' and dSprites'


def load_factors(path: Path, rows: int) -> Any:
    """Something that `score` takes as factors, from an `.npz` or HDF5 file."""
    if path.suffix.lower() != ".npz":
        return load_buffer(path)
    names = list(read_npz(path, only=set()))  # dSprites has a pickle, and gigabytes of images
    if "format_version" in names:
        return load_buffer(path)
    if known := [name for name in ARRAYS if name in names]:
        return read_npz(path, only={known[0]})[known[0]]
    arrays = read_npz(path)
    if len(arrays) > 1 and all(array.shape == (rows,) for array in arrays.values()):
        return arrays
    return read_binary(path, "factors")
