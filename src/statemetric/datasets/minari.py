"""Minari datasets: an object, a folder or a local id. Nothing is downloaded."""

import importlib.util
import os
import re
from pathlib import Path
from typing import Any

import numpy as np

from statemetric.buffers.buffer import Buffer
from statemetric.buffers.observations import categories_of, leaves
from statemetric.datasets.episodes import read_episodes
from statemetric.datasets.layout import Layout, Segments
from statemetric.errors import InputError, import_extra, notice
from statemetric.limits import check_memory

FORMATS = ("minari",)
LAYOUT = Layout("minari", one_episode=True)


def _data_folder(folder: Path) -> Path | None:
    for metadata in (folder / "data" / "metadata.json", folder / "metadata.json"):
        # Other folders of episodes have a metadata.json too.
        if metadata.is_file() and b'"total_episodes"' in metadata.read_bytes():
            return metadata.parent.absolute()
    return None


def matches(source: Any) -> bool:
    if not isinstance(source, str | os.PathLike):
        return hasattr(source, "iterate_episodes")
    if os.path.exists(source):
        return _data_folder(Path(source)) is not None
    return bool(re.search(r"-v\d+$", str(source)) and importlib.util.find_spec("minari"))


def _open(source: str | os.PathLike[str]) -> Any:
    minari, folder = import_extra("minari", "minari"), _data_folder(Path(source))
    try:
        if folder:
            return minari.MinariDataset(folder)
        return minari.load_dataset(str(source), download=False)
    except (OSError, ValueError, KeyError, AssertionError) as error:
        raise InputError(
            f"{source} is neither a file nor a local Minari dataset: {error}"
        ) from error


def read(source: Any, format: str | None) -> Buffer:
    dataset = _open(source) if isinstance(source, str | os.PathLike) else source
    is_jpeg = import_extra("minari.dataset.minari_storage", "minari").is_image_space
    has_images = any(map(is_jpeg, leaves(dataset.observation_space).values()))
    if has_images and getattr(dataset.storage, "jpeg_encoding", True):
        notice(
            "This dataset's frames were stored lossily, as JPEG, which is Minari's default. "
            "Create it with jpeg_encoding=False to keep them exact."
        )
    spaces = {"categories": dataset.observation_space, "action_categories": dataset.action_space}
    labels = {name: categories_of(space) for name, space in spaces.items()}
    episodes: Segments = {}
    for episode in filter(len, dataset.iterate_episodes()):
        arrays = {name: getattr(episode, name) for name in LAYOUT.names if hasattr(episode, name)}
        if not episodes:
            size = sum(np.asarray(part).nbytes for part in leaves(episode.observations).values())
            needed = 2 * size / len(episode) * dataset.total_steps
            check_memory(needed, "This dataset", "Pass a part: see its filter_episodes.")
        infos = {k if k == "factors" else f"infos/{k}": v for k, v in (episode.infos or {}).items()}
        parts = {k: leaves(v) if isinstance(v, tuple) else v for k, v in arrays.items()}
        episodes[f"episode {episode.id}"] = parts | infos | labels
    if not episodes:
        raise InputError("The Minari dataset holds no steps.")
    return read_episodes("The Minari dataset", episodes, LAYOUT)
