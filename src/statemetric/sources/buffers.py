"""From whatever the user names to a buffer, or to observations alone."""

from pathlib import Path
from typing import Any

from statemetric.buffers.buffer import Buffer
from statemetric.datasets import arrays, frames, minari, sb3
from statemetric.errors import InputError
from statemetric.files.archives import list_npz
from statemetric.files.matrices import read_matrix
from statemetric.mdp.archive import BRIDGE, read_archive

READERS = {"minari": minari, "sb3": sb3, "frames": frames, "arrays": arrays}  # tried in this order
PICKLES = arrays.PICKLES


def load_buffer(source: Any) -> Buffer:
    """Read episodes that statemetric or another library stored. Nothing is unpickled.

    Args:
        source: A dict of arrays; an `.npz`, `.npy` or HDF5 file; a list or a folder with one of
            these per episode; a folder of frames; a Minari dataset, its folder or its local id;
            or a Stable-Baselines3 off-policy agent or its replay buffer.

    Returns:
        The episodes, end to end. Large observations stay on disk.
    """
    if isinstance(source, Buffer):
        return source
    for reader in READERS.values():
        if reader.matches(source):
            return reader.read(source)
    raise InputError(
        f"This {type(source).__name__} is not a buffer and holds no replay buffer. Give a path, a "
        "dict of arrays or a list of them. For an on-policy agent, call collect with policy=agent."
    )


def load_observations(source: str) -> Any:
    """The observations of a buffer, a BRIDGE MDP's screens, or the rows of an array or table."""
    path = Path(source)
    suffix = "" if path.is_dir() else path.suffix.lower()
    if suffix in arrays.TABLES or (suffix == ".npz" and len(list_npz(path)) == 1):
        return read_matrix(path, "observations").values
    if suffix == ".npz" and set(list_npz(path)) >= BRIDGE:
        if (screens := read_archive(path, {}, None, None).observations) is None:
            raise InputError(f"{source} gives no screens to encode. Give a buffer.")
        return screens
    return load_buffer(source).observations
