"""From whatever the user names to a buffer."""

import importlib.util
import os
import re
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from statemetric.buffers.buffer import Buffer
from statemetric.buffers.episodes import read_episodes
from statemetric.buffers.layouts import Arrays, chained
from statemetric.errors import InputError, listed, notice
from statemetric.files.archives import existing_file, list_npz, read_npy
from statemetric.files.folders import in_natural_order
from statemetric.files.hdf5 import open_hdf5
from statemetric.files.matrices import read_matrix
from statemetric.integrations import minari
from statemetric.mdp.archive import BRIDGE, read_archive

HDF5 = (".h5", ".hdf5", ".hdf")
PICKLES = (".pkl", ".pickle", ".pt", ".pth", ".joblib")
TABLES = (".csv", ".tsv", ".txt", ".safetensors")
VIDEOS = (".mp4", ".avi", ".mov", ".mkv", ".webm")


def load_buffer(source: Any) -> Buffer:
    """A buffer from arrays, `.npz`, `.npy`, HDF5, a folder, Minari or Stable-Baselines3.

    Arrays are a dict, or a list with a dict or a file for each episode. A folder holds frames, or
    such files. A Minari dataset may be an object, a folder or a local id. For Stable-Baselines3,
    give the agent or its replay buffer. Large arrays stay on disk.
    """
    if isinstance(source, Buffer):
        return source
    if isinstance(source, Mapping):
        return read_episodes("The buffer", {"": _by_name(source)})
    if isinstance(source, list | tuple) and source and all(isinstance(e, Mapping) for e in source):
        episodes = {f"episode {i}": _by_name(episode) for i, episode in enumerate(source)}
        return read_episodes("The buffer", episodes)
    if isinstance(source, list | tuple) and source and all(map(_is_path, source)):
        return _read_files("The files", {f"{p} (file {i})": Path(p) for i, p in enumerate(source)})
    if hasattr(source, "iterate_episodes"):
        return minari.read_dataset(source)
    if hasattr(getattr(source, "replay_buffer", source), "optimize_memory_usage"):
        from statemetric.integrations.replay import read_replay_buffer

        return read_replay_buffer(source)
    if not _is_path(source):
        cure = (
            "Give a path, a dict of arrays, or a list of paths or of dicts, one for each episode."
        )
        if any(hasattr(source, name) for name in ("predict", "gae_lambda")):
            cure = "For an on-policy agent, call collect with policy=agent."
        raise InputError(
            f"This {type(source).__name__} is not a buffer and holds no replay buffer. {cure}"
        )
    path = Path(source)
    if path.is_dir():
        return _read_folder(path)
    if (
        not path.exists()
        and re.search(r"-v\d+$", str(source))
        and importlib.util.find_spec("minari")
    ):
        return minari.read_dataset(minari.open_dataset(str(source)))
    from statemetric.buffers import frames

    if frames.is_image(path) and _form(path) is None:
        return frames.read_frames(path)
    return _read_files(str(path), {"": path})


def _is_path(source: object) -> bool:
    return isinstance(source, str | os.PathLike)


def _by_name(arrays: Mapping[Any, Any]) -> Arrays:
    return {str(name): array for name, array in arrays.items()}


def _form(path: Path) -> str | None:
    """By its first bytes, since `save` writes an `.npz` under any name."""
    with existing_file(path).open("rb") as file:
        head = file.read(4)
    return {b"PK\3\4": ".npz", b"\x93NUM": ".npy", b"\x89HDF": ".h5"}.get(head)


def _read_files(source: str, paths: dict[str, Path]) -> Buffer:
    """`paths` holds one file under "", or several by name, each ending an episode."""
    with ExitStack() as opened:

        def arrays(path: Path) -> Arrays:
            if path.suffix.lower() in PICKLES:
                raise InputError(
                    f"{path} is a pickle, which is never loaded unasked. If you trust it, load it "
                    "in Python and call load_buffer(loaded).save('buffer.npz')."
                )
            form = _form(path) or path.suffix.lower()
            if form in (*TABLES, *VIDEOS):
                cure = "its frames as images" if form in VIDEOS else "its columns as an .npz"
                raise InputError(f"{path}: a {form} file is not read as a buffer. Save {cure}.")
            if form in HDF5:
                return opened.enter_context(open_hdf5(path))
            return {"observations": read_npy(path)} if form == ".npy" else list_npz(path)

        files = chained(
            {path.name if "" in paths else name: arrays(path) for name, path in paths.items()}
        )
        return read_episodes(source, {"": files.popitem()[1]} if "" in paths else files)


def _read_folder(folder: Path) -> Buffer:
    from statemetric.buffers import frames

    if dataset := minari.find_dataset(folder):
        return minari.read_dataset(minari.open_dataset(dataset))
    if (folder / "dataset_info.json").is_file() and any(folder.glob("*.arrow")):
        raise InputError(
            f"{folder} is a Hugging Face dataset, which is not read. For imitation's, call "
            "load_buffer([vars(t) for t in imitation.data.serialize.load(folder)]) in Python."
        )
    entries = in_natural_order(folder)
    files = [path for path in entries if path.suffix.lower() in (".npz", *HDF5)]
    inner = [path for entry in entries if entry.is_dir() for path in in_natural_order(entry)]
    if len(files) <= sum(map(frames.is_image, entries + inner)):
        return frames.read_frames(folder)
    buffer = _read_files(str(folder), {path.name: path for path in files})
    if others := sorted(path.name for path in set(entries) - set(files)):
        notice(f"{folder}: Left out: {listed(others, 10)}.")
    return buffer


def load_observations(source: str) -> Any:
    """The observations of a buffer, a BRIDGE model's screens, or an array or table of rows."""
    path = Path(source)
    suffix = "" if path.is_dir() else path.suffix.lower()
    if suffix in TABLES or (suffix == ".npz" and len(list_npz(path)) == 1):
        return read_matrix(path, "observations").values
    if suffix == ".npz" and set(list_npz(path)) >= BRIDGE:
        if (screens := read_archive(path, {}, None, None).observations) is None:
            raise InputError(f"{source} gives no screens to encode. Give a buffer.")
        return screens
    return load_buffer(source).observations
