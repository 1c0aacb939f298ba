"""Minari datasets: an object, a folder or a local id. Nothing is downloaded."""

import importlib.util
import os
import re
from pathlib import Path
from typing import Any

import numpy as np

from statemetric.buffers.buffer import Buffer, from_episodes
from statemetric.buffers.observations import (
    categories_of,
    from_columns,
    leaves,
    note_text,
    row_bytes,
)
from statemetric.errors import InputError, import_extra, listed, notice
from statemetric.limits import check_memory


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


def _records(columns: dict[str, Any]) -> Any:
    arrays = {key: np.asarray(column) for key, column in leaves(columns).items()}
    dtype = [(key, array.dtype, array.shape[1:]) for key, array in arrays.items()]
    return np.rec.fromarrays(list(arrays.values()), dtype)


def _is_image(space: Any) -> bool:
    shape = space.shape or ()
    return space.dtype == np.uint8 and len(shape) in (2, 3) and min(shape[:2]) >= 32


def read(source: Any) -> Buffer:
    dataset = _open(source) if isinstance(source, str | os.PathLike) else source
    has_images = any(map(_is_image, leaves(dataset.observation_space).values()))
    if has_images and getattr(dataset.storage, "jpeg_encoding", True):
        notice(
            "This dataset's frames were stored lossily, as JPEG, which is Minari's default. "
            "Create it with jpeg_encoding=False to keep them exact."
        )
    episodes, unused = list[dict[str, Any]](), set[str]()
    for episode in filter(len, dataset.iterate_episodes()):
        infos, observations = dict(episode.infos or {}), from_columns(leaves(episode.observations))
        if not episodes:
            note_text(episode.observations)
            needed = 2 * (dataset.total_steps + dataset.total_episodes) * row_bytes(observations)
            check_memory(needed, "This dataset", "Pass a part: see its filter_episodes.")
        factors = infos.pop("factors", None)
        unused |= infos.keys()
        episodes.append(
            {"observations": observations, "actions": from_columns(leaves(episode.actions))}
            | {"rewards": episode.rewards, "terminations": episode.terminations}
            | {"factors": _records(factors) if isinstance(factors, dict) else factors}
        )
    if unused:
        notice(f"Of the dataset's infos, these were not used: {listed(sorted(unused))}.")
    return from_episodes(episodes, categories_of(dataset.observation_space))
