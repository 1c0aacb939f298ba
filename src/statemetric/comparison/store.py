"""Finished work in the output folder, each piece under a digest of all that it depends on."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from statemetric.errors import InputError, notice
from statemetric.files.archives import check_version, read_npz, write_npz
from statemetric.identity import code_version, digest, is_hashed_whole, library_versions

FORMAT_VERSION = 2
T = TypeVar("T")


def read_record(path: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    """Its plain data, and its arrays."""
    arrays = read_npz(path)
    check_version(path, arrays["format_version"].tolist(), FORMAT_VERSION)
    return json.loads(arrays["facts"].tobytes()), arrays


def write_record(path: Path, kind: str, facts: dict[str, Any], arrays: dict[str, Any]) -> None:
    text = np.frombuffer(json.dumps(facts).encode(), np.uint8)
    write_npz(path, FORMAT_VERSION, arrays | {"facts": text}, kind, force=True)


@dataclass
class Store:
    """Reuses a piece only if all that it depends on was hashed, or if told to `resume`.

    Without a folder, it holds nothing.
    """

    folder: Path | None = None
    resume: bool = False
    shared: str = ""  # the digest of what every piece depends on
    hashed_whole: bool = True

    def depends_on(self, shared: Any) -> None:
        if self.folder:
            self.shared = digest((code_version(), library_versions(), shared))
            self.hashed_whole = is_hashed_whole(shared)

    def path(self, kind: str, key: Any) -> Path | None:
        return self.folder and self.folder / f"{kind}-{digest((self.shared, key))}.npz"

    def read(self, kind: str, key: Any, read: Callable[[Path], T]) -> T | None:
        path = self.path(kind, key)
        if path and path.exists() and self.trusts(key):
            try:
                return read(path)
            except (InputError, KeyError, TypeError, ValueError):
                notice(f"{path} is damaged, so its work is done again.")
        return None

    def trusts(self, key: Any) -> bool:
        return self.resume or (self.hashed_whole and is_hashed_whole(key))
