"""LeRobot's datasets of versions 2 and 3: a table of frames in parquet files, and their videos."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from statemetric.datasets.layout import Arrays, Layout, Segments
from statemetric.datasets.parquet import read_parquet
from statemetric.datasets.videos import Cached, Videos
from statemetric.errors import InputError
from statemetric.files.archives import reading


def holds(path: Path) -> bool:
    return (path / "meta" / "info.json").is_file()


def _parquet_files(folder: Path) -> list[Path]:
    if not (files := sorted(folder.glob("*/[!.]*.parquet"))):
        raise InputError(f"{folder} holds no parquet files. Download the whole dataset.")
    return files


def _camera(root: Path, info: dict[str, Any], table: Arrays, key: str) -> Cached:
    numbers, episode = np.unique(table["episode_index"], return_inverse=True)
    if info["codebase_version"].startswith("v2"):  # a file for each episode
        places = [{"episode_index": n, "episode_chunk": n // info["chunks_size"]} for n in numbers]
        firsts = np.zeros(len(numbers))
    else:
        fields = [
            f"videos/{key}/{name}" for name in ("chunk_index", "file_index", "from_timestamp")
        ]
        meta = read_parquet(_parquet_files(root / "meta" / "episodes"), ["episode_index", *fields])
        row_of = {number: row for row, number in enumerate(meta["episode_index"])}
        chunks, files, firsts = (meta[name][[row_of[n] for n in numbers]] for name in fields)
        places = [{"chunk_index": c, "file_index": f} for c, f in zip(chunks, files, strict=True)]
    names = [info["video_path"].format(video_key=key, **place) for place in places]
    paths, file = np.unique(names, return_inverse=True)
    times = firsts[episode] + table["timestamp"]
    return Cached(Videos([root / path for path in paths], file[episode], times, info["fps"]))


def load(root: Path) -> Arrays:
    with reading(root / "meta" / "info.json", "LeRobot"):
        info = json.loads((root / "meta" / "info.json").read_bytes())
        if not str(version := info["codebase_version"]).startswith(("v2", "v3")):
            raise InputError(f"{root} has LeRobot's version {version}. Convert it to 2 or 3.")
        table = read_parquet(_parquet_files(root / "data"))
        if (size := len(table["episode_index"])) != info["total_frames"]:
            raise InputError(
                f"{root} holds {size:,} frames, but meta/info.json says {info['total_frames']:,}. "
                "Download the rest, or correct total_frames to use a part."
            )
        cameras = [key for key, feature in info["features"].items() if feature["dtype"] == "video"]
        return table | {key: _camera(root, info, table, key) for key in cameras}


def _split(arrays: Arrays) -> Segments:
    """Without rewards a termination tells nothing, and each row stays one frame."""
    rewarded = arrays.keys() & {"next.reward", "reward", "rewards"}
    named = any(name.startswith("observation") for name in arrays)
    inputs = [n for n in arrays if not named and ("image" in n or "state" in n)]
    arrays = {f"observation.{n}" if n in inputs else n: array for n, array in arrays.items()}
    return {"": arrays if rewarded else arrays | {"next.done": None}}


LAYOUT = Layout(
    "lerobot",
    ("episode_index",),
    sign=r"next\.(reward|done|success)|task_index",
    names={"observations": "observations", "actions": "action actions"}
    | {"rewards": "next.reward reward rewards", "terminations": "next.done"}
    | {"truncations": "next.truncated"},
    split=_split,
    one_episode=True,
    certain=True,
    observed=r"observation(\..+)?",
    private="timestamp|index|task_index",
)
