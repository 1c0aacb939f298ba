"""HDF5 datasets, read a few rows at a time."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from statemetric.errors import import_extra
from statemetric.files.archives import reading

MOST_BYTES_FOR_A_ROW = 256 << 10  # of other rows, read along with it because they share its chunks


class _File:
    """Opened when it is used. It travels to another process as a path."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.opened: dict[str, Any] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return _File, (self.path,)

    def __getitem__(self, key: str) -> Any:
        if key not in self.opened:
            item = import_extra("h5py", "hdf5").File(self.path) if key == "/" else self["/"][key]
            if getattr(item, "chunks", None):  # not kept open, since each has a cache
                return item
            self.opened[key] = item
        return self.opened[key]


class Dataset:
    """Rows of a dataset, in any order."""

    def __init__(self, file: _File, key: str, data: Any) -> None:
        self._file, self._key, self.shape, self.dtype = file, key, data.shape, data.dtype
        together = data.chunks[0] if data.chunks else 1
        wasted = (together - 1) * math.prod(self.shape[1:]) * self.dtype.itemsize
        self.packed_rows = together if wasted > MOST_BYTES_FOR_A_ROW else 0

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: Any = None, copy: Any = None) -> NDArray[Any]:
        return np.asarray(self[...], dtype)

    def __getitem__(self, rows: Any) -> NDArray[Any]:
        with reading(self._file.path, "readable HDF5"):
            data = self._file[self._key]
            if not np.ndim(rows) or not len(rows):
                return data[rows]
            rows = np.flatnonzero(rows) if np.asarray(rows).dtype == bool else np.asarray(rows)
            distinct, index = np.unique(rows + len(self) * (rows < 0), return_inverse=True)
            # One read per run of rows: h5py's own indexing by a list is quadratic on chunked files.
            runs = np.split(distinct, np.flatnonzero(np.diff(distinct) > 1) + 1)
            return np.concatenate([data[run[0] : run[-1] + 1] for run in runs])[index]


@contextmanager
def open_hdf5(path: Path) -> Iterator[dict[str, Any]]:
    """Every dataset by its path, unread, and the file's own attributes as "@name"."""
    file = _File(path.absolute())

    def found(group: Any, prefix: str, around: tuple[Any, ...]) -> Iterator[tuple[str, Any]]:
        for name in group:  # h5py's visit passes over links, and arrays are often shared by one
            if (item := group.get(name)) is None:  # a link to something that is not there
                yield prefix + name, np.empty(0)
            elif getattr(item, "shape", None) is not None:
                yield prefix + name, Dataset(file, prefix + name, item)
            elif not hasattr(item, "dtype") and item not in around:
                yield from found(item, f"{prefix}{name}/", (*around, item))

    try:
        with reading(path, "readable HDF5"):
            root = file["/"]
            arrays = dict(found(root, "", (root,))) | {f"@{k}": v for k, v in root.attrs.items()}
        yield arrays
    finally:
        file.opened.clear()  # h5py closes a file with its last reference
