"""HDF5 datasets, read a few rows at a time."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from statemetric.errors import InputError, import_extra
from statemetric.files.archives import existing_file
from statemetric.files.atomic import PathLike

MOST_BYTES_FOR_A_ROW = 256 << 10  # of other rows, read along with it because they share its chunks


class _File:
    """Open while it is in use. It travels to another process as a path."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._handle: Any = None
        self._opened: dict[str, Any] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return _File, (self.path,)

    @contextmanager
    def reading(self) -> Iterator[Any]:
        try:
            self._handle = self._handle or import_extra("h5py", "hdf5").File(self.path, "r")
            yield self._handle
        except (OSError, KeyError, RuntimeError) as error:
            raise InputError(f"{self.path} is damaged or is not an HDF5 file ({error}).") from error

    def dataset(self, key: str) -> Any:
        """To be called while `reading`. Chunked ones are not kept open: each has a cache."""
        if (data := self._opened.get(key)) is None and not (data := self._handle[key]).chunks:
            self._opened[key] = data
        return data

    def close(self) -> None:
        self._opened.clear()
        if self._handle:
            self._handle.close()


class Dataset:
    """Rows of a dataset, in any order."""

    def __init__(self, file: _File, key: str, data: Any) -> None:
        self._file, self._key = file, key
        self.shape: tuple[int, ...] = data.shape
        self.dtype: np.dtype[Any] = data.dtype
        together = data.chunks[0] if data.chunks else 1
        wasted = (together - 1) * math.prod(self.shape[1:]) * self.dtype.itemsize
        self.packed_rows = together if wasted > MOST_BYTES_FOR_A_ROW else 0

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: Any = None, copy: Any = None) -> NDArray[Any]:
        with self._file.reading():
            return np.asarray(self._file.dataset(self._key)[()], dtype)

    def __getitem__(self, rows: Any) -> NDArray[Any]:
        with self._file.reading():
            data = self._file.dataset(self._key)
            if isinstance(rows, slice | int | np.integer):
                return data[rows]
            rows = np.flatnonzero(rows) if np.asarray(rows).dtype == bool else rows
            distinct, index = np.unique(rows, return_inverse=True)
            if not distinct.size:
                return data[:0]
            # One read per run of rows: h5py's own indexing by a list is quadratic on chunked files.
            runs = np.split(
                distinct, np.flatnonzero((np.diff(distinct) > 1) | (distinct[1:] == 0)) + 1
            )
            return np.concatenate([data[run[0] : run[-1] + 1 or None] for run in runs])[index]


@contextmanager
def open_hdf5(path: PathLike) -> Iterator[dict[str, Any]]:
    """Every dataset by its path, unread, and the file's own attributes as "@name"."""
    file = _File(existing_file(path).absolute())

    def found(group: Any, prefix: str, around: tuple[Any, ...]) -> Iterator[tuple[str, Any]]:
        for name in group:  # h5py's visit passes over links, and arrays are often shared by one
            if (item := group.get(name)) is None:  # a link to something that is not there
                yield prefix + name, np.empty(0)
            elif not hasattr(item, "dtype"):
                if item not in around:
                    yield from found(item, f"{prefix}{name}/", (*around, item))
            elif getattr(item, "shape", None) is not None:
                yield prefix + name, Dataset(file, prefix + name, item)

    try:
        with file.reading() as root:
            arrays = dict(found(root, "", (root,))) | {f"@{k}": v for k, v in root.attrs.items()}
        yield arrays
    finally:
        file.close()
