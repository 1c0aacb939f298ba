"""NumPy's `.npy` and `.npz` files, never unpickled, and mapped from disk when large."""

import errno
import io
import math
import mmap
import shutil
import struct
import tempfile
import tokenize
import warnings
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from statemetric.errors import InputError
from statemetric.files.atomic import PathLike, atomic_file, writing
from statemetric.files.stamps import stamp
from statemetric.limits import in_bytes

MAP_ABOVE_BYTES = 128 << 20
MOST_HEADER_BYTES = 1 << 20  # it names each part of a Dict; NumPy's own limit allows some 250
_DAMAGE = (
    *(OSError, ValueError, TypeError, KeyError, EOFError, RuntimeError, SyntaxError),
    *(tokenize.TokenError, zipfile.BadZipFile, zlib.error, struct.error),
)


def existing_file(path: PathLike) -> Path:
    path = Path(path)
    if not path.exists():
        raise InputError(f"{path} does not exist. Check the path.")
    if not path.is_file():
        found = "folder" if path.is_dir() else "pipe or device"
        raise InputError(f"{path} is a {found}, not a file. Check the path.")
    return path


def check_version(path: PathLike, found: object, newest: int) -> None:
    if not isinstance(found, int) or found < 1:
        raise InputError(f"{path} has no valid format_version, so statemetric did not write it.")
    if found > newest:
        raise InputError(
            f"{path} has format version {found}, but this release reads up to {newest}. "
            "Upgrade statemetric."
        )


def require_keys(path: PathLike, arrays: Mapping[str, Any], *keys: str) -> None:
    if missing := [key for key in keys if key not in arrays]:
        raise InputError(
            f"{path} has no array named {' or '.join(missing)}. "
            f"It holds: {', '.join(arrays) or 'nothing'}."
        )


@contextmanager
def reading(path: Path, kind: str, *damage: type[Exception]) -> Iterator[None]:
    damage += _DAMAGE
    try:
        yield
    except InputError:
        raise
    except damage as error:
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
            raise  # the system's own trouble, and not a seek to a damaged offset
        raise InputError(f"{path} is damaged or is not a {kind} file ({error}).") from error


class _Header(NamedTuple):
    shape: tuple[int, ...]
    fortran: bool
    dtype: np.dtype[Any]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


def _header(file: IO[bytes]) -> _Header:
    major = npy.read_magic(file)[0]
    if major == 1:
        return _Header(*npy.read_array_header_1_0(file, MOST_HEADER_BYTES))
    if major == 3:  # version 2 in UTF-8, for which NumPy has no public reader
        text = file.read(struct.unpack("<I", file.read(4))[0]).decode()
        escaped = text.encode("latin-1", "backslashreplace")
        file = io.BytesIO(struct.pack("<I", len(escaped)) + escaped)
    return _Header(*npy.read_array_header_2_0(file, MOST_HEADER_BYTES))


def _read(
    file: IO[bytes], size: int, place: object, map_large: Callable[[_Header], NDArray[Any]]
) -> NDArray[Any]:
    header = _header(file)
    if header.dtype.hasobject:
        raise InputError(
            f"{place} holds pickled Python objects, which are never loaded. "
            "Save plain numeric arrays of equal row length instead."
        )
    if header.nbytes > size:
        raise ValueError(f"an array of shape {header.shape} in {size:,} bytes")
    if header.nbytes > MAP_ABOVE_BYTES:
        return map_large(header)
    file.seek(0)
    return npy.read_array(file, allow_pickle=False, max_header_size=MOST_HEADER_BYTES)


def _map(file: IO[bytes], header: _Header) -> NDArray[Any]:
    """Map the data that starts at the file's position."""
    order: Any = "F" if header.fortran else "C"
    return np.memmap(file, header.dtype, "r", file.tell(), header.shape, order)


def spool(blocks: Iterable[Any], header: tuple[tuple[int, ...], bool, Any]) -> NDArray[Any]:
    """An array of (shape, Fortran order, dtype), mapped from a temporary file of these bytes."""
    wanted, folder = _Header(*header), tempfile.gettempdir()
    if wanted.nbytes > (free := shutil.disk_usage(folder).free):
        raise InputError(
            f"Unpacking the observations needs {in_bytes(wanted.nbytes)} in {folder}, and "
            f"{in_bytes(free)} is free. Set TMPDIR to a folder on a larger disk."
        )
    with tempfile.TemporaryFile() as file:
        for block in blocks:
            with writing(folder):
                file.write(block)
                file.flush()
        file.seek(0)
        return _map(file, wanted)


def read_npy(path: PathLike) -> NDArray[Any]:
    path = existing_file(path)
    with reading(path, ".npy"), path.open("rb") as file:
        return _read(file, path.stat().st_size, path, partial(_map, file))


@dataclass(frozen=True)
class Member:
    """An array of an `.npz` that has not been read. To read any of it is to read all of it.

    `shape` may leave out its last rows.
    """

    path: Path
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @property
    def packed_rows(self) -> int:
        return len(self) if self.shape else 0

    def read(self) -> NDArray[Any]:
        def map_large(header: _Header) -> NDArray[Any]:
            if info.compress_type != zipfile.ZIP_STORED:
                return spool(iter(lambda: member.read(1 << 20), b""), header)
            with self.path.open("rb") as file:
                # A zip member's data follows a 30-byte header that ends with two field lengths.
                file.seek(info.header_offset + 26)
                file.seek(sum(struct.unpack("<HH", file.read(4))) + member.tell(), 1)
                return _map(file, header)

        with reading(self.path, ".npz"), zipfile.ZipFile(self.path) as archive:
            info = archive.getinfo(f"{self.name}.npy")
            with archive.open(info) as member:
                array = _read(member, info.file_size, f"{self.path}: {self.name}", map_large)
        return array if array.shape == self.shape else array[: len(self)]

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: Any = None, copy: Any = None) -> NDArray[Any]:
        return np.asarray(self.read(), dtype)

    def __getitem__(self, rows: Any) -> NDArray[Any]:
        return self.read()[rows]


def list_npz(path: PathLike) -> dict[str, Member]:
    path, members = existing_file(path), {}
    with reading(path, ".npz"), zipfile.ZipFile(path) as archive:
        for name in (name[:-4] for name in archive.namelist() if name.endswith(".npy")):
            with archive.open(f"{name}.npy") as member:
                shape, _, dtype = _header(member)
            members[name] = Member(path.absolute(), name, shape, dtype)
    return members


def read_npz(path: PathLike, only: set[str] | None = None) -> dict[str, NDArray[Any]]:
    """The arrays by name. With `only`, others are listed as empty and never read."""
    return {
        name: member.read() if only is None or name in only else np.empty(0)
        for name, member in list_npz(path).items()
    }


def write_npz(
    path: PathLike, version: int, arrays: Mapping[str, Any], kind: str, *, force: bool = False
) -> None:
    """Uncompressed, so that a large array can be mapped from the file.

    Without `force`, a file in the way that does not state this `kind` is kept under another name.
    """
    for name, array in arrays.items():
        if np.asarray(array).dtype.hasobject:
            raise InputError(f"{name} holds Python objects. Only numbers and text are saved.")
    with atomic_file(path, keep_unless=None if force else kind) as file:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Stored array in format")  # NumPy 1.17 reads them all
            np.savez(file, allow_pickle=False, format_version=version, **arrays)
        with zipfile.ZipFile(file, "a") as archive:
            archive.comment = stamp(kind).encode()


def write_npy(path: PathLike, array: NDArray[Any]) -> None:
    with atomic_file(path) as file:
        np.save(file, np.ascontiguousarray(array), allow_pickle=False)


def release_pages(array: object) -> None:
    """Let go of the pages that reading a read-only map touched, so that memory stays flat."""
    if not isinstance(array, np.memmap) or array.mode != "r" or not hasattr(mmap, "MADV_DONTNEED"):
        return
    base: object = array
    while isinstance(base, np.ndarray):
        base = base.base
    if isinstance(base, mmap.mmap):
        base.madvise(mmap.MADV_DONTNEED)
