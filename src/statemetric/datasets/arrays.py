"""Named arrays in any known layout: a dict, `.npz`, `.npy` or HDF5, or a list or folder of them."""

import os
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from statemetric.buffers.buffer import Buffer, with_stacks
from statemetric.datasets import d3rlpy, dreamer, imitation, layout, tianshou
from statemetric.datasets.episodes import read_episodes
from statemetric.datasets.layout import Arrays, Segments
from statemetric.errors import InputError, listed, notice
from statemetric.files.archives import existing_file, list_npz, read_npy
from statemetric.files.folders import in_natural_order
from statemetric.files.hdf5 import open_hdf5

# The first that fits is used.
LAYOUTS = (
    *(layout.BUFFER, layout.ROBOMIMIC, tianshou.LAYOUT, imitation.LAYOUT, *d3rlpy.LAYOUTS),
    *(*dreamer.LAYOUTS, layout.JAXRL, layout.STATES, layout.GROUPS, layout.PLAIN),
)
HDF5 = (".h5", ".hdf5", ".hdf")
PICKLES = (".pkl", ".pickle", ".pt", ".pth", ".joblib")
TABLES = (".csv", ".tsv", ".txt", ".safetensors")
VIDEOS = (".mp4", ".avi", ".mov", ".mkv", ".webm")


def matches(source: Any) -> bool:
    members = source if isinstance(source, list | tuple) and source else [source]
    return all(isinstance(member, str | os.PathLike | Mapping) for member in members)


def read(source: Any) -> Buffer:
    if isinstance(source, Mapping):
        return _read("The buffer", {"": source})
    if isinstance(source, list | tuple):
        names = (
            f"episode {i}" if isinstance(member, Mapping) else f"{member} (file {i})"
            for i, member in enumerate(source)
        )
        return _read("The list", dict(zip(names, source, strict=True)))
    if not (path := Path(source)).is_dir():
        return _read(str(path), {"": path})
    buffer = _read(str(path), {file.name: file for file in files_in(path)})
    if others := set(in_natural_order(path)) - set(files_in(path)):
        notice(f"{path}: Left out: {listed(sorted(other.name for other in others), 10)}.")
    return buffer


def files_in(folder: Path) -> list[Path]:
    return [path for path in in_natural_order(folder) if path.suffix.lower() in (".npz", *HDF5)]


def file_type(path: Path) -> str:
    """By the first bytes before the suffix, since `save` writes an `.npz` under any name."""
    with existing_file(path).open("rb") as file:
        magic = {b"PK\3\4": ".npz", b"\x93NUM": ".npy", b"\x89HDF": ".h5"}
        return magic.get(file.read(4), path.suffix.lower())


def _open(source: Any, stack: ExitStack) -> Arrays:
    if isinstance(source, Mapping):
        return {str(name): array for name, array in source.items()}
    if (path := Path(source)).suffix.lower() in PICKLES:
        raise InputError(
            f"{path} is a pickle, which is never loaded unasked. If you trust it, load it "
            "in Python and call load_buffer(loaded).save('buffer.npz')."
        )
    if (kind := file_type(path)) in (*TABLES, *VIDEOS):
        fix = "its frames as images" if kind in VIDEOS else "its columns as an .npz"
        raise InputError(f"{path}: a {kind} file is not read as a buffer. Save {fix}.")
    if kind in HDF5:
        return stack.enter_context(open_hdf5(path))
    return {"observations": read_npy(path)} if kind == ".npy" else with_stacks(list_npz(path))


def _read(name: str, sources: Mapping[str, Any]) -> Buffer:
    """`sources` holds one file or dict under "", or several by name, each ending an episode."""
    with ExitStack() as stack:
        opened: Segments = {key or name: _open(s, stack) for key, s in sources.items()}
        files = dreamer.join_chunks(opened)
        first = next(iter(files.values()))
        found = next(known for known in LAYOUTS if known.fits(first))
        return read_episodes(name, {"": first} if "" in sources else files, found)
