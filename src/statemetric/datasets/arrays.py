"""Named arrays in any known layout: one file, store or object, or a list or folder of them."""

import os
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from statemetric.buffers.buffer import Buffer, with_stacks
from statemetric.buffers.observations import as_column
from statemetric.datasets import (
    d3rlpy,
    diffusion_policy,
    dreamer,
    imitation,
    layout,
    lerobot,
    ogbench,
    tables,
    tianshou,
    torchrl,
)
from statemetric.datasets.episodes import read_episodes
from statemetric.datasets.layout import Arrays, Segments
from statemetric.datasets.parquet import read_parquet
from statemetric.errors import InputError, listed, notice
from statemetric.files.archives import existing_file, list_npz, read_npy
from statemetric.files.folders import in_natural_order
from statemetric.files.hdf5 import open_hdf5

# The first that the names tell is used. Those after PLAIN must be asked for.
LAYOUTS = (
    *(layout.BUFFER, layout.STARTS, layout.ROBOMIMIC, tianshou.LAYOUT, imitation.LAYOUT),
    *(torchrl.LAYOUT, lerobot.LAYOUT, diffusion_policy.LAYOUT, *d3rlpy.LAYOUTS, *dreamer.LAYOUTS),
    *(layout.JAXRL, ogbench.SINGLE_TASK, ogbench.LAYOUT, layout.STATES, layout.GROUPS),
    *(layout.PLAIN, layout.DELAYED, dreamer.RLDS),
)
FORMATS = {known.name: replace(known, certain=True) for known in LAYOUTS}
STORES = (lerobot, torchrl, diffusion_policy, tables)  # folders that are one dataset
HDF5 = (".h5", ".hdf5", ".hdf")
PARQUET = (".parquet", ".pq")
PICKLES = (".pkl", ".pickle", ".pt", ".pth", ".joblib")
TEXT = (".csv", ".tsv", ".txt")
VIDEOS = (".mp4", ".avi", ".mov", ".mkv", ".webm")


def _is_frame(source: Any) -> bool:
    return hasattr(source, "to_pandas") or (hasattr(source, "columns") and hasattr(source, "iloc"))


def matches(source: Any) -> bool:
    members = source if isinstance(source, list | tuple) and source else [source]
    return all(
        isinstance(one, str | os.PathLike | Mapping)
        or _is_frame(one)
        or hasattr(one, "write_count")
        for one in members
    )


def read(source: Any, format: str | None) -> Buffer:
    if isinstance(source, list | tuple):
        names = (
            f"{member} (file {i})" if isinstance(member, str | os.PathLike) else f"episode {i}"
            for i, member in enumerate(source)
        )
        return _read("The list", dict(zip(names, source, strict=True)), format)
    if not isinstance(source, str | os.PathLike):
        return _read("The buffer", {"": source}, format)
    if not (path := Path(source)).is_dir() or is_store(path):
        return _read(str(path), {"": path}, format)
    if not (files := files_in(path)):
        raise InputError(f"{path} holds no dataset of the format {format}. Check the path.")
    buffer = _read(str(path), {file.name: file for file in files}, format)
    if others := set(in_natural_order(path)) - set(files):
        notice(f"{path}: Left out: {listed(sorted(other.name for other in others), 10)}.")
    return buffer


def is_store(path: Path) -> bool:
    return any(store.holds(path) for store in STORES)


def files_in(folder: Path) -> list[Path]:
    """The files of episodes. Beside binary ones, a table is more likely a log."""
    entries = in_natural_order(folder)
    for kinds in ((".npz", *HDF5), PARQUET, TEXT[:2]):
        if files := [path for path in entries if path.suffix.lower() in kinds]:
            return files
    return list(filter(is_store, entries))


def file_type(path: Path) -> str:
    """By the first bytes before the suffix, since `save` writes an `.npz` under any name."""
    with existing_file(path).open("rb") as file:
        magic = {b"PK\3\4": ".npz", b"\x93NUM": ".npy", b"\x89HDF": ".h5", b"PAR1": ".pq"}
        return magic.get(file.read(4), path.suffix.lower())


def _flattened(source: Mapping[Any, Any], prefix: str = "") -> dict[str, Any]:
    arrays: dict[str, Any] = {}
    for key, value in source.items():
        name = prefix + ("/".join(key) if isinstance(key, tuple) else str(key))
        if isinstance(value, Mapping) and not name.endswith("categories"):
            arrays |= _flattened(value, f"{name}/")
        elif hasattr(value, "batch_size"):  # an entry of a TensorDict that is no tensor
            arrays[name] = np.array("unread")
        else:
            arrays[name] = as_column(name, value) if hasattr(value, "detach") else value
    return arrays


def _open(source: Any, stack: ExitStack) -> Arrays:
    if isinstance(source, Mapping):
        return _flattened(source)
    if _is_frame(source):
        return tables.from_frame(source)
    if hasattr(source, "write_count"):  # TorchRL's replay buffer
        return _open(source[:] if len(source) else {"observations": np.empty(0)}, stack)
    if (path := Path(source)).suffix.lower() in PICKLES:
        raise InputError(
            f"{path} is a pickle, which is never loaded unasked. If you trust it, load it "
            "in Python and call load_buffer(loaded).save('buffer.npz')."
        )
    for store in STORES:
        if store.holds(path):
            return store.load(path)
    if (kind := file_type(path)) in (".safetensors", *VIDEOS):
        fix = "its frames as images" if kind in VIDEOS else "its arrays as an .npz"
        raise InputError(f"{path}: a {kind} file is not read as a buffer. Save {fix}.")
    if kind in TEXT:
        return tables.read_csv(path)
    if kind in PARQUET:
        return tables.by_meaning(read_parquet([path]))
    if kind in HDF5:
        return stack.enter_context(open_hdf5(path))
    return {"observations": read_npy(path)} if kind == ".npy" else with_stacks(list_npz(path))


def _read(name: str, sources: Mapping[str, Any], format: str | None) -> Buffer:
    """`sources` holds one file or dict under "", or several by name, each ending an episode."""
    with ExitStack() as stack:
        opened: Segments = {key or name: _open(s, stack) for key, s in sources.items()}
        files = tables.join_shards(dreamer.join_chunks(opened))
        first = next(iter(files.values()))
        names = [*first, f"@{next(iter(files))}"]
        found = FORMATS[format] if format else next(k for k in LAYOUTS if k.is_told_by(names))
        return read_episodes(name, {"": first} if "" in sources else files, found)
