"""HDF5 datasets, read a few rows at a time."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from statemetric.errors import InputError, import_extra
from statemetric.files.archives import MAP_ABOVE_BYTES, existing_file
from statemetric.files.atomic import PathLike


def _open(path: PathLike) -> Any:
    h5py = import_extra("h5py", "hdf5")
    try:
        return h5py.File(existing_file(path), "r", rdcc_nbytes=32 << 20)
    except OSError as error:
        raise InputError(f"{path} is damaged or is not an HDF5 file ({error}).") from error


class Dataset:
    """Rows of a dataset, in any order. It holds a path, so it can be sent to another process."""

    def __init__(self, path: PathLike, key: str) -> None:
        self._path, self._key = existing_file(path).absolute(), key
        self.shape: tuple[int, ...] = self._data.shape
        self.dtype: np.dtype[Any] = self._data.dtype

    @cached_property
    def _data(self) -> Any:
        return _open(self._path)[self._key]

    def __reduce__(self) -> tuple[Any, ...]:
        return Dataset, (self._path, self._key)

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: Any = None, copy: Any = None) -> NDArray[Any]:
        return np.asarray(self._data[()], dtype)

    def __getitem__(self, rows: Any) -> NDArray[Any]:
        if isinstance(rows, slice):
            return self._data[rows]
        distinct, index = np.unique(rows, return_inverse=True)
        # One read per row: h5py's own indexing by a list is quadratic on chunked files.
        return np.stack([self._data[row] for row in distinct])[index]


def read_hdf5(path: PathLike) -> dict[str, Any]:
    """The datasets at the top level: small ones as arrays, large ones left on disk."""
    with _open(path) as file:
        found = {key: item for key, item in file.items() if getattr(item, "shape", None)}
        return {
            key: item[()] if item.nbytes <= MAP_ABOVE_BYTES else Dataset(path, key)
            for key, item in found.items()
        }
