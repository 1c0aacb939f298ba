"""From whatever the user names to a buffer."""

import importlib.util
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from statemetric.buffers import stored
from statemetric.buffers.buffer import Buffer
from statemetric.errors import InputError
from statemetric.files.archives import read_npy, read_npz
from statemetric.files.matrices import read_matrix
from statemetric.integrations import minari


def load_buffer(source: Any) -> Buffer:
    """A buffer from `.npz`, `.npy`, HDF5, folders of frames, Minari or Stable-Baselines3.

    A Minari dataset may be an object, a folder or a local id. For Stable-Baselines3, give the agent
    or its replay buffer. Large arrays stay on disk.
    """
    if isinstance(source, Buffer):
        return source
    if isinstance(source, Mapping):
        return stored.from_arrays("The buffer", source)
    if hasattr(source, "iterate_episodes"):
        return minari.read_dataset(source)
    if hasattr(replay := getattr(source, "replay_buffer", source), "optimize_memory_usage"):
        from statemetric.integrations.replay import read_replay_buffer

        return read_replay_buffer(replay)
    if not isinstance(source, str | os.PathLike):
        raise InputError(
            f"A {type(source).__name__} is not a buffer and holds no replay buffer. "
            "For an on-policy agent, call collect with policy=agent."
        )
    path = Path(source)
    if path.is_dir():
        from statemetric.buffers.frames import read_frames

        dataset = minari.find_dataset(path)
        return minari.read_dataset(minari.open_dataset(dataset)) if dataset else read_frames(path)
    if (
        not path.exists()
        and re.search(r"-v\d+$", str(source))
        and importlib.util.find_spec("minari")
    ):
        return minari.read_dataset(minari.open_dataset(str(source)))
    match path.suffix.lower():
        case ".h5" | ".hdf5" | ".hdf":
            from statemetric.files.hdf5 import read_hdf5

            return stored.from_arrays(str(path), read_hdf5(path))
        case ".npy":
            return stored.from_arrays(str(path), {"observations": read_npy(path)})
        case ".pkl" | ".pickle":
            raise InputError(
                f"{path} is a pickle, which is never loaded unasked. If you trust it, load it "
                "in Python and call load_buffer(replay_buffer).save('buffer.npz')."
            )
    return stored.from_arrays(str(path), read_npz(path, only=stored.KEYS))


def load_observations(source: str) -> Any:
    """The observations of a buffer, or an array or table with one per row."""
    path = Path(source)
    if path.suffix.lower() in (".csv", ".tsv", ".txt", ".safetensors"):
        return read_matrix(path, "observations").values
    if path.suffix.lower() == ".npz" and len(read_npz(path, only=set())) == 1:
        return read_matrix(path, "observations").values
    return load_buffer(source).observations
