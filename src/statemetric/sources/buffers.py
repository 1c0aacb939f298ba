"""From whatever the user names to a buffer, or to observations alone."""

import os
from pathlib import Path
from typing import Any

from statemetric.buffers.buffer import Buffer
from statemetric.datasets import arrays, frames, minari, sb3
from statemetric.errors import InputError, check_choice, check_unused
from statemetric.files.archives import list_npz
from statemetric.files.matrices import read_matrix
from statemetric.mdp.archive import BRIDGE, read_archive

READERS = (minari, sb3, frames, arrays)  # tried in this order
FORMATS = {name: reader for reader in READERS for name in reader.FORMATS}


def load_buffer(source: Any, format: str | None = None) -> Buffer:
    """Read episodes that statemetric or another library stored. Nothing is unpickled.

    Args:
        source: A dict of arrays, a data frame or a TensorDict; an `.npz`, `.npy`, HDF5, parquet or
            CSV file; a list or a folder of these; a folder of frames; a LeRobot, TorchRL or Zarr
            folder; a Minari dataset, its folder or its local id; a replay buffer of TorchRL or
            Stable-Baselines3, or the latter's off-policy agent.
        format: The source's format, such as "lerobot", "torchrl", "diffusion-policy", "ogbench"
            or "transitions", where its contents do not tell it, or tell it wrongly.

    Returns:
        The episodes, end to end. Large observations stay on disk.
    """
    if isinstance(source, Buffer):
        check_unused("a Buffer", format=format)
        return source
    if format is not None:
        format = str(format).casefold().replace("_", "-")
        check_choice("format", format, sorted(FORMATS))
    for reader in [FORMATS[format]] if format else READERS:
        if reader.matches(source):
            return reader.read(source, format)
    shown = source if isinstance(source, str | os.PathLike) else f"This {type(source).__name__}"
    if format:
        raise InputError(f"{shown} is not of the format {format}. Give another format, or none.")
    raise InputError(
        f"{shown} is not a buffer and holds no replay buffer. Give a path, a data frame, a dict "
        "of arrays or a list of them. For an on-policy agent, call collect with policy=agent."
    )


def load_observations(source: str, format: str | None = None) -> Any:
    """The observations of a buffer, a BRIDGE MDP's screens, or the rows of an array or table."""
    path = Path(source)
    suffix = "" if format or path.is_dir() else path.suffix.lower()
    if suffix in (*arrays.TEXT, ".safetensors") or (suffix == ".npz" and len(list_npz(path)) == 1):
        return read_matrix(path, "observations").values
    if suffix == ".npz" and set(list_npz(path)) >= BRIDGE:
        if (screens := read_archive(path, {}, None, None).observations) is None:
            raise InputError(f"{source} gives no screens to encode. Give a buffer.")
        return screens
    return load_buffer(source, format).observations
