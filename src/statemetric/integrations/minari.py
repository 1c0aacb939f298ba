"""Buffers from Minari datasets."""

from pathlib import Path
from typing import Any

import numpy as np

from statemetric.buffers.buffer import Buffer, from_episodes
from statemetric.buffers.observations import categories_of, from_columns, leaves
from statemetric.errors import InputError, import_extra, notice


def find_dataset(folder: Path) -> Path | None:
    return next((p for p in (folder / "data", folder) if (p / "metadata.json").is_file()), None)


def open_dataset(source: str | Path) -> Any:
    """A local dataset by folder or by id. Nothing is downloaded."""
    minari = import_extra("minari", "minari")
    try:
        if isinstance(source, Path):
            return minari.MinariDataset(source.absolute())
        return minari.load_dataset(source, download=False)
    except (OSError, ValueError, KeyError, AssertionError) as error:
        raise InputError(
            f"{source} is neither a file nor a local Minari dataset: {error}"
        ) from error


def read_dataset(dataset: Any) -> Buffer:
    def is_picture(space: Any) -> bool:
        shape = space.shape or ()
        return space.dtype == np.uint8 and len(shape) in (2, 3) and min(shape[:2]) >= 32

    pictures = any(map(is_picture, leaves(dataset.observation_space).values()))
    if pictures and getattr(dataset.storage, "jpeg_encoding", True):
        notice(
            "This dataset's frames were stored lossily, as JPEG, which is Minari's default. "
            "Create it with jpeg_encoding=False to keep them exact."
        )
    episodes = [
        {
            "observations": from_columns(leaves(episode.observations)),
            "actions": from_columns(leaves(episode.actions)),
            "rewards": episode.rewards,
            "terminations": episode.terminations,
            "factors": (episode.infos or {}).get("factors"),
        }
        for episode in dataset.iterate_episodes()
        if len(episode)
    ]
    return from_episodes(episodes, categories_of(dataset.observation_space))
