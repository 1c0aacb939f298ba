"""NumPy's `.npy` and `.npz` files, never unpickled, and mapped from disk when large."""

import mmap
import shutil
import struct
import tempfile
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from statemetric.errors import InputError
from statemetric.files.atomic import PathLike, atomic_file

MAP_ABOVE_BYTES = 128 << 20


def existing_file(path: PathLike) -> Path:
    path = Path(path)
    if not path.is_file():
        problem = "is a folder, not a file" if path.is_dir() else "does not exist"
        raise InputError(f"{path} {problem}. Check the path.")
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
def _reading(path: Path, kind: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error, struct.error) as error:
        if "object" in str(error).lower():
            raise InputError(
                f"{path} holds pickled Python objects, which are never loaded. "
                "Save plain numeric arrays of equal row length instead."
            ) from error
        raise InputError(f"{path} is damaged or is not a {kind} file ({error}).") from error


def _map(file: IO[bytes]) -> NDArray[Any]:
    """Map the `.npy` data that starts at the file's position."""
    old = npy.read_magic(file) == (1, 0)
    shape, fortran, dtype = (npy.read_array_header_1_0 if old else npy.read_array_header_2_0)(file)
    if dtype.hasobject:
        raise ValueError("object array")
    return np.memmap(file, dtype, "r", file.tell(), shape, "F" if fortran else "C")


def read_npy(path: PathLike) -> NDArray[Any]:
    path = existing_file(path)
    with _reading(path, ".npy"), path.open("rb") as file:
        if path.stat().st_size > MAP_ABOVE_BYTES:
            return _map(file)
        return npy.read_array(file, allow_pickle=False)


def _read_member(path: Path, archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> NDArray[Any]:
    if info.file_size <= MAP_ABOVE_BYTES:
        with archive.open(info) as member:
            return npy.read_array(member, allow_pickle=False)
    if info.compress_type == zipfile.ZIP_STORED:
        with path.open("rb") as file:
            # A zip member's data follows a 30-byte header that ends with two field lengths.
            file.seek(info.header_offset + 26)
            file.seek(sum(struct.unpack("<HH", file.read(4))), 1)
            return _map(file)
    with archive.open(info) as member, tempfile.TemporaryFile() as unpacked:
        shutil.copyfileobj(member, unpacked)
        unpacked.seek(0)
        return _map(unpacked)


def read_npz(path: PathLike, only: set[str] | None = None) -> dict[str, NDArray[Any]]:
    """The arrays by name. With `only`, others are listed as empty and never read."""
    path = existing_file(path)
    with _reading(path, ".npz"), zipfile.ZipFile(path) as archive:
        members = {m.filename[:-4]: m for m in archive.infolist() if m.filename.endswith(".npy")}
        return {
            name: _read_member(path, archive, info) if only is None or name in only else np.empty(0)
            for name, info in members.items()
        }


def write_npz(path: PathLike, version: int, arrays: Mapping[str, Any]) -> None:
    """Uncompressed, so that a large array can be mapped from the file."""
    with atomic_file(path) as file:
        np.savez(file, allow_pickle=False, format_version=version, **arrays)


def release_pages(array: object) -> None:
    """Let go of the pages that reading a read-only map touched, so that memory stays flat."""
    if not isinstance(array, np.memmap) or array.mode != "r" or not hasattr(mmap, "MADV_DONTNEED"):
        return
    base: object = array
    while isinstance(base, np.ndarray):
        base = base.base
    if isinstance(base, mmap.mmap):
        base.madvise(mmap.MADV_DONTNEED)
