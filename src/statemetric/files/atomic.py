"""Writes that either happen whole or leave what was there."""

import json
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from statemetric.errors import InputError

PathLike = str | os.PathLike[str]


def check_output(path: PathLike, *, folder: bool = False) -> Path:
    """Refuse an output path before the work starts, not after."""
    path = Path(path)
    if path.exists() and path.is_dir() != folder:
        found, wanted = ("file", "folder") if folder else ("folder", "file")
        raise InputError(f"{path} is a {found}, but the output is a {wanted}. Choose another path.")
    parent = next(p for p in path.absolute().parents if p.exists())
    if not parent.is_dir() or not os.access(parent, os.W_OK):
        raise InputError(f"Cannot write {path}: {parent} is not a writable folder.")
    return path


def _sibling(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f".{path.name[:100]}.{secrets.token_hex(4)}.partial")


@contextmanager
def atomic_file(path: PathLike) -> Iterator[BinaryIO]:
    path = check_output(path).resolve()
    partial = _sibling(path)
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def check_replaceable(path: PathLike, members: set[str]) -> Path:
    """Refuse a folder that holds anything but the files we are about to write."""
    path = check_output(path, folder=True)
    if path.exists() and (others := sorted({p.name for p in path.iterdir()} - members)):
        raise InputError(
            f"{path} holds other files ({others[0]}), which would be lost. Choose a new folder."
        )
    return path


def write_folder(path: PathLike, files: dict[str, bytes]) -> None:
    path = check_replaceable(path, set(files)).resolve()
    partial, previous = _sibling(path), _sibling(path)
    try:
        for name, content in files.items():
            with atomic_file(partial / name) as file:
                file.write(content)
        if path.exists():
            path.rename(previous)
        partial.rename(path)
    finally:
        if previous.exists() and not path.exists():
            previous.rename(path)
        shutil.rmtree(partial, ignore_errors=True)
        shutil.rmtree(previous, ignore_errors=True)


def write_text(path: PathLike, text: str) -> None:
    with atomic_file(path) as file:
        file.write(text.encode())


def write_json(path: PathLike, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False) + "\n")
