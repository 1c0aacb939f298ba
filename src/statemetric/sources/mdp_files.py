"""The tabular MDP that a file or a buffer holds."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any
from zipfile import is_zipfile

from statemetric.buffers.buffer import Buffer
from statemetric.errors import check_unused
from statemetric.files.archives import list_npz
from statemetric.mdp.archive import holds_mdp, read_archive
from statemetric.mdp.cassandra import read_cassandra
from statemetric.mdp.model import MDP
from statemetric.mdp.table import read_table
from statemetric.sources.buffers import load_buffer
from statemetric.sources.estimated import estimated_mdp


def _is_archive(path: Path) -> bool:
    return path.suffix.lower() == ".npz" or (path.is_file() and is_zipfile(path))


def _holds_buffer(path: Path, env_args: Mapping[str, Any] | None) -> bool:
    if not _is_archive(path):
        return path.is_dir() or path.suffix.lower() in (".h5", ".hdf5", ".hdf", ".parquet")
    names = list_npz(path)
    acts = any(name.lower() in ("actions", "action", "acts", "act") for name in names)
    return (acts or not names) and not holds_mdp(names) and "P" not in (env_args or {})


def read_mdp(
    source: Any,
    *,
    env_args: Mapping[str, Any] | None = None,
    layout: str | None = None,
    unseen: str | None = None,
    sampling: bool = False,
) -> MDP:
    """`load_mdp` of an `MDP`, a `Buffer` or a path. With `sampling`, a buffer is refused."""
    given: dict[str, Any] = {"env_args": env_args or None, "layout": layout}
    if isinstance(source, MDP):
        check_unused("an MDP that is already built", **given, unseen=None if sampling else unseen)
        return source
    if isinstance(source, Buffer) or _holds_buffer(Path(source), env_args):
        check_unused("a buffer", **given, sample=sampling or None)
        name = "the buffer" if isinstance(source, Buffer) else str(source)
        return estimated_mdp(load_buffer(source), name, unseen)
    if _is_archive(Path(source)):
        return read_archive(source, env_args or {}, layout, unseen)
    check_unused(f"the text file {source}", **given)
    cassandra = Path(source).suffix.lower() in (".pomdp", ".mdp")
    return (read_cassandra if cassandra else read_table)(source, unseen)
