"""Buffers from Minari datasets."""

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


def find_dataset(folder: Path) -> Path | None:
    def holds_one(place: Path) -> bool:  # other folders of episodes have a metadata.json too
        described = place / "metadata.json"
        return described.is_file() and b'"total_episodes"' in described.read_bytes()

    return next(filter(holds_one, (folder / "data", folder)), None)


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


def _records(columns: dict[str, Any]) -> Any:
    arrays = {key: np.asarray(column) for key, column in leaves(columns).items()}
    kinds = [(key, array.dtype, array.shape[1:]) for key, array in arrays.items()]
    return np.rec.fromarrays(list(arrays.values()), kinds)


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
    episodes: list[dict[str, Any]] = []
    unused: set[str] = set()
    for episode in filter(len, dataset.iterate_episodes()):
        infos, observations = dict(episode.infos or {}), from_columns(leaves(episode.observations))
        if not episodes:
            note_text(episode.observations)
            needed = 2 * (dataset.total_steps + dataset.total_episodes) * row_bytes(observations)
            check_memory(needed, "This dataset", "Pass a part: see its filter_episodes.")
        factors = infos.pop("factors", None)
        unused |= infos.keys()
        episodes.append(
            {
                "observations": observations,
                "actions": from_columns(leaves(episode.actions)),
                "rewards": episode.rewards,
                "terminations": episode.terminations,
                "factors": _records(factors) if isinstance(factors, dict) else factors,
            }
        )
    if unused:
        notice(f"Of the dataset's infos, these were not used: {listed(sorted(unused))}.")
    return from_episodes(episodes, categories_of(dataset.observation_space))
