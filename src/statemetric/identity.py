"""Digests of what a result depends on, so that stored work is reused only while it holds."""

import dis
import hashlib
import site
import sys
import sysconfig
from collections.abc import Iterator, Mapping, Set
from functools import cache, cached_property
from importlib.machinery import PathFinder
from itertools import pairwise
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

import statemetric

PACKAGE = Path(__file__).parent
_INSTALLED = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
_GROWING = {"append", "extend", "add"}


@cache
def _source_digest() -> str:
    return digest([path.read_bytes() for path in sorted(PACKAGE.rglob("*.py"))])


def code_version() -> str:
    """The release, and a digest of the source, since a fix need not come with a new number."""
    return f"{statemetric.__version__}+{_source_digest()[:12]}"


def is_users(module: str | None) -> bool:
    """Whether a module is one that its user may edit, not ours or an installed library's."""
    if module == "__main__" or (module or "").partition(".")[0] not in sys.modules:
        return True
    file = getattr(sys.modules.get(module or ""), "__file__", None)
    return file is not None and not file.startswith((*_INSTALLED, f"{PACKAGE}/"))


def digest(value: Any) -> str:
    """Of data by its content; of a user's function or class by its code and all that it reads.

    Equal in every process. An open file or a lock counts by its type alone.
    """
    hashed = hashlib.sha256()
    for piece in _pieces(value, {}):
        hashed.update(piece.encode(errors="replace") + b"\0" if isinstance(piece, str) else piece)
    return hashed.hexdigest()[:24]


def _pieces(value: Any, seen: dict[int, tuple[int, Any]]) -> Iterator[Any]:
    if isinstance(value, bool | int | float | complex | str | Path | np.generic | None):
        yield repr(value)
    elif isinstance(value, bytes) or (isinstance(value, np.ndarray) and not value.dtype.hasobject):
        array = np.frombuffer(value, np.uint8) if isinstance(value, bytes) else value
        yield f"{array.dtype} {array.shape}"
        yield np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
    elif id(value) in seen:
        yield f"again {seen[id(value)][0]}"
    else:
        if not isinstance(value, tuple | frozenset | CodeType):  # equal ones may or may not be one
            seen[id(value)] = len(seen), value  # held, or its id could be given to another
        yield f"{type(value).__name__}("
        for part in _parts(value):
            yield from _pieces(part, seen)
        yield ")"


def _parts(value: Any) -> Any:
    match value:
        case list() | tuple():
            return value
        case Mapping():
            return value.items()
        case Set():
            return sorted(map(digest, value))
        case CodeType():
            return value.co_code, value.co_consts, value.co_names
        case ModuleType():
            file = is_users(value.__name__) and getattr(value, "__file__", None)
            return value.__name__, file and Path(file).is_file() and Path(file).read_bytes()
        case FunctionType() | type() if not is_users(value.__module__):
            return value.__module__, value.__qualname__, _captured(value)
        case FunctionType():
            return value.__code__, value.__defaults__, value.__kwdefaults__, _read_by(value)
        case type():
            kept = ("__init__", "__call__", "__post_init__")
            own = {k: v for k, v in vars(value).items() if k in kept or not k.startswith("__")}
            return value.__name__, value.__bases__, own
        case MethodType():
            return value.__func__, value.__self__
        case property():
            return (value.fget,)
        case cached_property():
            return (value.func,)
        case staticmethod() | classmethod():
            return (value.__func__,)
    if type(value).__module__.startswith("torch") and hasattr(value, "detach"):
        return (value.detach().cpu().double().numpy(),)
    try:
        reduced = value.__reduce_ex__(4)
    except Exception:  # objects refuse to be pickled with any kind of error
        return ()
    if isinstance(reduced, str):
        return (reduced,)
    return [list(part) if isinstance(part, Iterator) else part for part in reduced]


def _source_of(module: str) -> bytes | None:
    """Of a user's module or package that a function imports when it runs, which may be later."""
    spec = PathFinder.find_spec(module.partition(".")[0])
    if spec is None or not spec.origin or spec.origin.startswith((*_INSTALLED, f"{PACKAGE}/")):
        return None
    file = Path(spec.origin)
    files = sorted(file.parent.rglob("*.py")) if spec.submodule_search_locations else [file]
    return b"".join(path.read_bytes() for path in files)


def _captured(function: Any) -> dict[str, Any]:
    if not isinstance(function, FunctionType):
        return {}
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    return {name: cell.cell_contents for name, cell in cells if cell != type(cell)()}


def _read_by(function: FunctionType) -> dict[str, Any]:
    """Its free and global variables, but for the logs and counters that it writes to itself."""
    steps: list[dis.Instruction] = []
    pending = [function.__code__]
    for code in pending:
        steps += dis.get_instructions(code)
        pending += [inner for inner in code.co_consts if isinstance(inner, CodeType)]
    written = {step.argval for step in steps if step.opname in ("STORE_GLOBAL", "STORE_DEREF")}
    for step, following in pairwise(steps):
        if following.opname in ("LOAD_METHOD", "LOAD_ATTR") and following.argval in _GROWING:
            written.add(step.argval)
    names = (step.argval for step in steps if step.opname == "LOAD_GLOBAL")
    read = {name: function.__globals__[name] for name in names if name in function.__globals__}
    imported = [step.argval for step in steps if step.opname == "IMPORT_NAME"]
    read |= {f"import {name}": _source_of(name) for name in imported}
    return {k: v for k, v in (read | _captured(function)).items() if k not in written}
