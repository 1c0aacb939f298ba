"""Telling the files that statemetric wrote, in any release, from everybody else's."""

import json
import struct
import zipfile
from pathlib import Path

HEAD_BYTES = 1 << 16
# Our figures name no software, and have 90 or 110 dots an inch, which a PNG counts by the metre.
_RESOLUTIONS = [b"pHYs" + struct.pack(">II", dots, dots) for dots in (3543, 4331)]
# An .npy has no room for a mark, but its header may be padded to any length. NumPy takes 118.
NPY_HEADER_BYTES = 7 * 64 - 10
_BUFFER_ARRAYS = {
    *("format_version", "observations", "categories", "episode_starts", "actions", "rewards"),
    *("terminations", "states", "factors", "factor_names", "factor_words"),
}


def _are_steps(names: list[str]) -> bool:
    return "observations" in names and not any(name.startswith("outcome_") for name in names)


def _arrays_in(path: Path) -> list[str]:
    with zipfile.ZipFile(path) as archive:
        return [name.removesuffix(".npy") for name in archive.namelist()]


def is_buffer(path: Path) -> bool:
    return zipfile.is_zipfile(path) and _are_steps(_arrays_in(path))


def _are_our_arrays(names: list[str]) -> bool:
    """A buffer that the user wrote by hand, or added arrays to, may carry a version as well."""
    if _are_steps(names):
        return {"format_version", "categories"} <= set(names) <= _BUFFER_ARRAYS
    return names[:1] == ["format_version"]


def written_by_us(path: Path) -> bool:
    """Whether a NumPy, JSON, safetensors, HTML or PNG file bears our mark, whatever its name."""
    try:
        with path.open("rb") as file:
            head = file.read(HEAD_BYTES)
        if head.startswith(b"PK"):
            return _are_our_arrays(_arrays_in(path))
        if head.startswith(b"\x93NUMPY"):
            return head[8:10] == struct.pack("<H", NPY_HEADER_BYTES)
        if head.startswith(b"\x89PNG"):
            facts = head.partition(b"IDAT")[0]
            return any(dots in facts for dots in _RESOLUTIONS) and b"tEXt" not in facts
        if head[8:].startswith(b'{"__metadata__"'):
            return b"format_version" in head
        if head.startswith((b"{", b"[")):
            value = json.loads(path.read_bytes())
            record = value[0] if isinstance(value, list) and value else value
            return isinstance(record, dict) and "format_version" in record
        return b'<meta name="generator" content="statemetric' in head
    except (OSError, ValueError, zipfile.BadZipFile):
        return False
