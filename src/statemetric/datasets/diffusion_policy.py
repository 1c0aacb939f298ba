"""Zarr stores, and Diffusion Policy's layout in them: `data/*` and `meta/episode_ends`."""

import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from statemetric.buffers.observations import row_bytes
from statemetric.buffers.rows import Lazy, random_access
from statemetric.datasets.layout import NAMES, Arrays, Layout, Segments
from statemetric.errors import InputError, import_extra
from statemetric.files.archives import reading
from statemetric.files.hdf5 import MOST_BYTES_FOR_A_ROW


def holds(path: Path) -> bool:
    zipped = path.suffix.lower() == ".zip" and zipfile.is_zipfile(path)
    root = zipfile.Path(path) if zipped else path
    return any((root / name).exists() for name in (".zgroup", "zarr.json"))


class _Rows(Lazy):
    def __init__(self, path: Path, array: Any) -> None:
        self._path, self._array, self.shape, self.dtype = path, array, array.shape, array.dtype
        wasted = (array.chunks[0] - 1) * row_bytes(self)
        self.packed_rows = array.chunks[0] if wasted > MOST_BYTES_FOR_A_ROW else 0

    def read(self, rows: NDArray[np.int64]) -> NDArray[Any]:
        with reading(self._path, "readable Zarr"):
            if len(rows) and (np.diff(rows) == 1).all():
                return self._array[rows[0] : rows[-1] + 1]
            return self._array.oindex[rows]


def load(path: Path) -> Arrays:
    zarr, arrays = import_extra("zarr", "robotics"), {}
    with reading(path, "readable Zarr"):
        store = path.absolute() if path.is_dir() else zarr.storage.ZipStore(path.absolute())
        for name, item in zarr.open_group(store, mode="r").members(max_depth=None):
            if not isinstance(item, zarr.Array):
                continue
            if "pickle" in str(item.metadata.to_dict() | {"attributes": None}).lower():
                raise InputError(f"{path}: {name} is a pickle, which is never loaded. Remove it.")
            numbers = item.shape and item.dtype.kind in "biuf"
            arrays[name] = random_access(_Rows(path, item)) if numbers else np.asarray(item[...])
    return arrays


def _split(arrays: Arrays) -> Segments:
    return {"": {name.removeprefix("data/"): array for name, array in arrays.items()}}


LAYOUT = Layout(
    "diffusion-policy",
    ("data", "meta/episode_ends"),
    names=NAMES | {"observations": "observations observation obs"},
    split=_split,
    one_episode=True,
    certain=True,
    observed="(?!meta/|@|episode_ends$|timestamp$).+",
    private="timestamp",
)
