"""Digests of what a result depends on, so that stored work is reused only while it holds."""

import hashlib
import io
import re
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import fields, is_dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path
from types import FunctionType
from typing import Any

import cloudpickle
import numpy as np

import statemetric

PACKAGE = Path(__file__).parent
UNKNOWN = object()  # in a key, stands for something that the result depends on and we cannot see
LIBRARIES = ("torch", "numpy", "numba", "gymnasium")  # those that decide a result's numbers
_SCALAR = bool | int | float | complex | str | Path | np.generic | None


@cache
def _source_digest() -> str:
    return digest([path.read_bytes() for path in sorted(PACKAGE.rglob("*.py"))])


def code_version() -> str:
    """The release, and a digest of the source, since a fix need not come with a new number."""
    return f"{statemetric.__version__}+{_source_digest()[:12]}"


def library_versions() -> list[str]:
    return [f"{name} {version(name)}" for name in LIBRARIES]


def is_users(module: str) -> bool:
    """Whether an imported module is one that its user may edit, not ours or a library's."""
    file = getattr(sys.modules[module], "__file__", None)
    if file is None or {"site-packages", "dist-packages"} & {*Path(file).parts}:
        return False
    root = Path(file).parents[: module.count(".") + 1 + (Path(file).stem == "__init__")][-1]
    installed = any(root.glob("*.dist-info"))  # as by pip's --target, or through a .pth file
    return not installed and not file.startswith((sysconfig.get_path("stdlib"), f"{PACKAGE}/"))


class Pickler(cloudpickle.Pickler):
    """Pickles a value to `file`, and notes the `modules` of its classes and functions."""

    def __init__(self) -> None:
        self.file, self.modules = io.BytesIO(), set[str]()
        super().__init__(self.file)

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type | FunctionType):
            self.modules.add(str(value.__module__))
        return super().reducer_override(value)


def stable_repr(value: Any) -> str:
    """`repr` without memory addresses, which differ between processes."""
    return re.sub(r" at 0x[0-9a-fA-F]+", "", repr(value))


def digest(value: Any) -> str:
    """A hash that is equal in every process.

    Numbers, text, arrays, containers and dataclasses count by their content. Anything else, such
    as a function, counts by its `repr` alone: see `is_hashed_whole`.
    """
    hashed = hashlib.sha256()
    for piece in _pieces(value):
        hashed.update(piece.encode(errors="replace") + b"\0" if isinstance(piece, str) else piece)
    return hashed.hexdigest()[:24]


def is_hashed_whole(value: Any) -> bool:
    """Whether its digest and `code_version` cover all of it: it holds none of a user's code."""
    if (members := _members(value)) is None:
        return isinstance(value, _SCALAR) or _is_array(value)
    trusted = type(value).__module__.partition(".")[0] in ("builtins", "statemetric")
    return trusted and all(map(is_hashed_whole, members))


def _is_array(value: Any) -> bool:
    return isinstance(value, bytes) or (isinstance(value, np.ndarray) and not value.dtype.hasobject)


def _members(value: Any) -> Iterable[Any] | None:
    if isinstance(value, list | tuple):
        return value
    if isinstance(value, Mapping):
        return value.items()
    if isinstance(value, set | frozenset):
        return sorted(value, key=digest)
    if is_dataclass(value) and not isinstance(value, type):
        return [(field.name, getattr(value, field.name, None)) for field in fields(value)]
    return None


def _pieces(value: Any) -> Iterator[Any]:
    if _is_array(value):
        array = np.frombuffer(value, np.uint8) if isinstance(value, bytes) else value
        yield f"{array.dtype} {array.shape}"
        yield np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
    elif (members := _members(value)) is None:
        yield repr(value) if isinstance(value, _SCALAR) else stable_repr(value)
    else:
        yield f"{type(value).__name__}("
        for member in members:
            yield from _pieces(member)
        yield ")"
