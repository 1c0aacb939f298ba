"""Lazy views of observations, which read rows only when they are indexed.

A source with `packed_rows` above 0 is stored in chunks of that many rows, each read as a whole.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from statemetric.buffers.observations import Rows, chunks, row_bytes, take
from statemetric.files import archives
from statemetric.limits import check_memory


def packed_rows(source: object) -> int:
    return getattr(source, "packed_rows", 0)


class Lazy:
    """Indexed like an array along its first axis. A subclass reads a list of row numbers."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def read(self, rows: NDArray[np.int64]) -> NDArray[Any]:
        raise NotImplementedError

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Any) -> NDArray[Any]:
        if isinstance(rows, slice):
            return self.read(np.arange(*rows.indices(len(self))))
        rows = np.asarray(rows)
        rows = np.flatnonzero(rows) if rows.dtype == bool else rows.astype(np.int64)
        if ((rows < -len(self)) | (rows >= len(self))).any():
            raise IndexError(f"There are {len(self)} rows.")
        return self.read(rows.ravel() % len(self)).reshape(rows.shape + self.shape[1:])

    def __array__(self, dtype: Any = None, copy: Any = None) -> NDArray[Any]:
        check_memory(len(self) * row_bytes(self), "Reading all rows at once", "Read some of them.")
        return np.asarray(self[:], dtype)


class Selected(Lazy):
    """Some rows of a source."""

    def __init__(self, source: Rows, rows: NDArray[np.int64]) -> None:
        self.source, self.rows = source, rows
        self.shape, self.dtype = (len(rows), *source.shape[1:]), source.dtype

    def read(self, rows: NDArray[np.int64]) -> NDArray[Any]:
        return take(self.source, self.rows[rows])


class Stacks(Lazy, np.lib.mixins.NDArrayOperatorsMixin):
    """Frame stacks that share their frames. Row `i` is `frames[rows[i]]`.

    It stands where an array of stacks would, so an array's operators and methods work on it too.
    They copy every stack.
    """

    def __init__(self, frames: Rows, rows: NDArray[np.int64]) -> None:
        self.frames, self.rows = frames, rows
        self.shape, self.dtype = (*rows.shape, *frames.shape[1:]), frames.dtype
        self.ndim, self.size = len(self.shape), math.prod(self.shape)

    def read(self, rows: NDArray[np.int64]) -> NDArray[Any]:
        return take(self.frames, self.rows[rows].ravel()).reshape(len(rows), *self.shape[1:])

    def __getitem__(self, rows: Any) -> NDArray[Any]:
        if not isinstance(rows, tuple):
            return np.asarray(self)[None] if rows is None else super().__getitem__(rows)
        if not all(isinstance(index, slice | int) for index in rows):
            return np.asarray(self)[rows]
        chosen = self.rows[rows[:2]]
        frames = take(self.frames, chosen.ravel()).reshape(chosen.shape + self.shape[2:])
        return frames[(slice(None),) * chosen.ndim + rows[2:]]

    def __array_ufunc__(self, ufunc: np.ufunc, method: Any, *inputs: Any, **options: Any) -> Any:
        if any(isinstance(target, Stacks) for target in options.get("out", ())):
            return NotImplemented
        arrays = (np.asarray(one) if isinstance(one, Stacks) else one for one in inputs)
        return getattr(ufunc, method)(*arrays, **options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not callable(getattr(np.ndarray, name, None)):
            raise AttributeError(f"Frame stacks have no {name}. np.asarray makes an array of them.")
        return getattr(np.asarray(self), name)


class Joined(Lazy):
    """Sources with rows of one shape, one after the other."""

    def __init__(self, sources: Sequence[Rows]) -> None:
        self.sources, self._firsts = sources, np.cumsum([0, *map(len, sources)])
        self.shape = (int(self._firsts[-1]), *sources[0].shape[1:])
        self.dtype = np.result_type(*{source.dtype for source in sources})
        self.packed_rows = max(map(packed_rows, sources))

    def read(self, rows: NDArray[np.int64]) -> NDArray[Any]:
        joined = np.empty((len(rows), *self.shape[1:]), self.dtype)
        owners = np.searchsorted(self._firsts, rows, "right") - 1
        for owner in np.unique(owners):
            mine = owners == owner
            joined[mine] = take(self.sources[owner], rows[mine] - self._firsts[owner])
        return joined


class Parts(Lazy):
    """A Dict observation whose parts are stored apart."""

    def __init__(self, parts: Mapping[str, Rows]) -> None:
        self._parts = dict(sorted(parts.items()))
        self.shape = (min(map(len, parts.values())),)
        self.dtype = np.dtype([(key, p.dtype, p.shape[1:]) for key, p in self._parts.items()])
        self.packed_rows = max(map(packed_rows, parts.values()))

    def read(self, rows: NDArray[np.int64]) -> NDArray[Any]:
        batch = np.empty(len(rows), self.dtype)
        for key, part in self._parts.items():
            batch[key] = take(part, rows)
        return batch


def _blocks(source: Rows) -> Iterator[NDArray[Any]]:
    """All rows in order, each read once."""
    if isinstance(source, Joined):
        for member in source.sources:
            yield from _blocks(member)
    elif size := packed_rows(source):
        check_memory(2 * size * row_bytes(source), "A chunk of rows", "Store smaller chunks.")
        yield from (source[first : first + size] for first in range(0, len(source), size))
    else:
        yield from (take(source, part) for part in chunks(source))


def _is_small(source: Rows) -> bool:
    return len(source) * row_bytes(source) <= archives.MAP_ABOVE_BYTES


def as_array(source: Rows) -> NDArray[Any]:
    """In memory if it is small, and else mapped from a temporary file."""
    if isinstance(source, np.ndarray):
        return source
    if isinstance(source, archives.Member):
        return source.read()
    if not len(source):
        return np.empty(source.shape, source.dtype)
    blocks = (np.ascontiguousarray(block, source.dtype) for block in _blocks(source))
    if _is_small(source):
        return np.concatenate(list(blocks))
    return archives.spool((b.view(np.uint8) for b in blocks), (source.shape, False, source.dtype))


class Unpacked(Lazy):
    """A packed source, copied to a temporary file when a row is first asked for."""

    def __init__(self, source: Rows) -> None:
        self._source, self.shape, self.dtype = source, source.shape, source.dtype

    def __reduce__(self) -> tuple[Any, ...]:
        return Unpacked, (self._source,)

    @cached_property
    def _copy(self) -> NDArray[Any]:
        return as_array(self._source)

    def read(self, rows: NDArray[np.int64]) -> NDArray[Any]:
        return take(self._copy, rows)


def random_access(source: Rows) -> Rows:
    """A source in which any row is quick to reach: in memory if it is small, and else on disk."""
    if isinstance(source, Stacks):
        return source
    if _is_small(source) or isinstance(source, archives.Member):
        return as_array(source)
    return Unpacked(source) if packed_rows(source) else source
