"""Writes that either happen whole or leave what was there, and what they may replace."""

import io
import itertools
import json
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from statemetric.errors import InputError, notice
from statemetric.files.folders import LOCK, is_litter
from statemetric.files.stamps import KEY, kind_of, stamp

PathLike = str | os.PathLike[str]
Inputs = Iterable[object]  # of a command; those that name nothing on disk are ignored


class WriteError(OSError):
    def __str__(self) -> str:
        return f"Cannot write {self.filename}: {self.strerror}. Make room, or choose another path."


def _check_place(path: PathLike, folder: bool) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"The output must be a path, not a {type(path).__name__}.")
    if not os.fspath(path):
        raise InputError("The output's path is empty. Give a name.")
    path = Path(path)
    if path.parts[:1] == ("~",) and not os.path.exists("~"):
        raise InputError(f'{path} would make a folder named "~". Write the home folder out.')
    if path.exists():
        found = "folder" if path.is_dir() else "file" if path.is_file() else "pipe or device"
        if found != (wanted := "folder" if folder else "file"):
            raise InputError(
                f"{path} is a {found}, but the output is a {wanted}. Choose another path."
            )
    real = Path(os.path.realpath(path))
    if real.is_symlink():
        raise InputError(f"{path} is a link that leads in a circle. Choose another path.")
    parent = real if real.is_dir() else next(p for p in real.parents if p.exists())
    if not parent.is_dir() or not os.access(parent, os.W_OK):
        raise InputError(f"Cannot write {path}: {parent} is not a writable folder.")
    if real.is_file() and not os.access(real, os.W_OK):
        raise InputError(f"{path} is write-protected. Choose another path.")
    return path


def _lies_in(inner: PathLike, outer: PathLike) -> bool:
    """By the file system's own account, so that links and letter case cannot hide it."""
    real = Path(os.path.realpath(inner))
    around = (p for p in (real, *real.parents) if p.exists())
    return os.path.exists(outer) and any(p.samefile(outer) for p in around)


def _held(folder: Path) -> list[Path]:
    return sorted(p for p in folder.iterdir() if not is_litter(p.name)) if folder.exists() else []


def _would_lose(path: Path, kind: str | None) -> bool:
    """Whether a file, or a folder's files, hold anything and none of them states this `kind`."""
    held = _held(path) if path.is_dir() else [path]
    kinds = {kind_of(file) for file in held if file.exists() and file.stat().st_size}
    return bool(kinds) and not (kind and kind in kinds)


def _refuse_to_lose(path: Path, kind: str | None) -> None:
    if _would_lose(path, kind):
        cause = f"exists, and is not marked as statemetric's {kind or 'output'}"
        if found := kind_of(path):
            cause = f"holds another kind of output ({found})"
        raise InputError(f"{path} {cause}. Choose another path, or pass --force to replace it.")


def check_output(
    path: PathLike,
    kind: str | None = None,
    *,
    force: bool = False,
    folder: bool = False,
    inputs: Inputs = (),
) -> Path:
    """Refuse an output before the work starts, if it cannot be written or would destroy something.

    A file is replaced only if it is empty or states this `kind`, or with `force`; one of the
    `inputs` never is. What a `folder` holds is not looked at: check each file that is to go there.
    """
    path = _check_place(path, folder)
    for given in inputs:
        if isinstance(given, str | os.PathLike) and os.path.exists(given):
            inside, around = _lies_in(path, given), _lies_in(given, path)
            if inside or around:
                relation = "is" if inside and around else "lies inside" if inside else "contains"
                raise InputError(
                    f"The output {path} {relation} the input {given}. Choose another path."
                )
    if not (force or folder):
        _refuse_to_lose(path, kind)
    return path


def _sibling(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f".{path.name[:50]}.{secrets.token_hex(4)}.partial")


@contextmanager
def writing(path: PathLike) -> Iterator[None]:
    """The system reports a full disk without saying where."""
    try:
        yield
    except OSError as error:
        if error.filename and not is_litter(Path(error.filename).name):
            raise
        # NumPy drops the error's number, and says only how many bytes were written.
        cause = error.strerror or f"the disk is full ({error})"
        raise WriteError(error.errno, cause, os.fspath(path)) from error


def _set_aside(path: Path) -> None:
    names = (path.with_name(f"{path.name[:240]}.~{n}~") for n in itertools.count(1))
    kept = next(name for name in names if not os.path.lexists(name))
    notice(f"{path} was not marked as this kind of output, so it was kept. It is now {kept.name}.")
    path.rename(kept)


@contextmanager
def atomic_file(path: PathLike, *, keep_unless: str | None = None) -> Iterator[BinaryIO]:
    """With `keep_unless`, a file in the way is renamed, unless it states that kind."""
    real = _check_place(path, folder=False).resolve()
    partial = _sibling(real)
    try:
        with writing(path):
            with partial.open("w+b") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            if real.exists():
                shutil.copymode(real, partial)
            if keep_unless and _would_lose(real, keep_unless):
                _set_aside(real)
            partial.replace(real)
    finally:
        partial.unlink(missing_ok=True)


def check_replaceable(
    path: PathLike, members: set[str], kind: str, *, force: bool = False, inputs: Inputs = ()
) -> Path:
    """`check_output` for a folder of these `members`, one of which states the `kind`.

    Not even `force` replaces a folder that holds other files.
    """
    path = check_output(path, folder=True, inputs=inputs)
    if lost := [p.name for p in _held(path) if p.name not in members]:
        raise InputError(
            f"{path} holds other files ({lost[0]}), which would be lost. Choose a new folder."
        )
    if not force:
        _refuse_to_lose(path, kind)
    return path


def write_folder(
    path: PathLike, files: dict[str, bytes], kind: str, *, force: bool = False
) -> None:
    """Without `force`, files of these names that do not state the `kind` are kept, renamed."""
    path = check_replaceable(path, set(files), kind, force=True).resolve()
    partial, previous = _sibling(path), _sibling(path)
    try:
        with writing(path):
            partial.mkdir()
        for name, content in files.items():
            with writing(path / name), (partial / name).open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
        if not force and _would_lose(path, kind):
            _set_aside(path)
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


def write_html(path: PathLike, page: str, kind: str) -> None:
    doctype, _, rest = page.partition("\n")
    write_text(path, f"{doctype}\n<!-- {stamp(kind)} -->\n{rest}")


def write_png(path: PathLike, png: bytes, kind: str) -> None:
    from PIL import Image, PngImagePlugin

    text = PngImagePlugin.PngInfo()
    text.add_text("Software", stamp(kind))
    with Image.open(io.BytesIO(png)) as image, atomic_file(path) as file:
        image.save(file, "PNG", pnginfo=text, dpi=image.info.get("dpi"))


def write_json(path: PathLike, value: Any, kind: str | None = None) -> None:
    """The `kind` is stated in the object, or in each object of a list."""
    if kind:
        own = {KEY: stamp(kind)}
        value = [own | entry for entry in value] if isinstance(value, list) else own | value
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False) + "\n")


@contextmanager
def locked(folder: PathLike) -> Iterator[None]:
    """Keep other runs out of a folder. The system lifts the lock if this process dies."""
    import filelock

    lock = filelock.FileLock(check_output(folder, folder=True) / LOCK, blocking=False)
    try:
        held = lock.acquire()
    except filelock.Timeout:
        raise InputError(
            f"Another run is writing to {folder}. Wait for it, or choose another folder."
        ) from None
    with held:
        yield
