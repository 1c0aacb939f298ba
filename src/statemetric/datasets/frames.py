"""Folders of images, one folder or one animation per episode."""

import itertools
import os
import re
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageSequence

from statemetric.buffers.buffer import Buffer
from statemetric.buffers.observations import row_bytes
from statemetric.buffers.rows import Lazy, random_access
from statemetric.datasets import arrays
from statemetric.errors import InputError, listed, notice
from statemetric.files.archives import reading
from statemetric.files.folders import in_natural_order

SUFFIXES = {".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm"}
FORMATS = ("frames", "episode-frames")  # in the second, a name ends in an episode and a step
EPISODE = (
    r"(?<![a-z])(?:episode|ep|e|traj|trajectory|demo|rollout|run|seq|trial|video|clip)[-_ ]?(\d+)"
)
NUMBER = r"\d+(?:\.\d+)?"
ANIMATION_BYTES = 64 << 20  # decoded in one go, since a frame builds on all those before it


def is_image(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES and path.is_file()


def matches(source: Any) -> bool:
    """An image file, or a folder that has no more files of arrays than images."""
    if not isinstance(source, str | os.PathLike):
        return False
    if not (path := Path(source)).is_dir():
        return is_image(path) and arrays.file_type(path) in SUFFIXES
    if arrays.is_store(path):
        return False
    entries = in_natural_order(path)
    entries += [inner for entry in entries if entry.is_dir() for inner in in_natural_order(entry)]
    return len(arrays.files_in(path)) <= sum(map(is_image, entries))


class _Frame(NamedTuple):
    path: Path
    page: int
    mode: str  # L for grey bytes, F for deeper grey, RGB, or RGBA if it is partly transparent
    shape: tuple[int, int]


def _mode(image: Image.Image) -> str:
    if image.mode.startswith(("I", "F")):
        return "F"
    if image.has_transparency_data and np.asarray(image.convert("RGBA"))[..., 3].min() < 255:
        return "RGBA"
    return "L" if image.mode in ("1", "L", "LA") else "RGB"


def _frames_in(path: Path) -> list[_Frame]:
    with reading(path, "readable image", Image.DecompressionBombError), Image.open(path) as image:
        if image.mode.startswith(("RGB", "LA")) and ";16" in str(getattr(image, "tile", "")[:1]):
            notice("Pillow reads only the upper 8 bits of 16-bit colour.")
        # A phone's JPEG holds a preview as its second frame.
        pages = [image] if image.format == "MPO" else ImageSequence.Iterator(image)
        return [_Frame(path, i, _mode(page), page.size[::-1]) for i, page in enumerate(pages)]


class Frames(Lazy):
    """Image files, decoded when asked for, in a mode that loses nothing of any of them."""

    def __init__(self, frames: list[_Frame]) -> None:
        modes, first = {frame.mode: frame.path for frame in frames}, frames[0]
        if "F" in modes and (colour := modes.get("RGB") or modes.get("RGBA")):
            raise InputError(
                f"{modes['F']} is 16- or 32-bit grey, but {colour} is in colour. Keep one kind."
            )
        if odd := next((frame for frame in frames if frame.shape != first.shape), None):
            raise InputError(
                f"{odd.path} has shape {odd.shape}, but {first.path} has {first.shape}. "
                "Bring all frames to one size."
            )
        self._frames, self._mode = frames, next(m for m in ("RGBA", "RGB", "F", "L") if m in modes)
        self.shape = (len(frames), *first.shape, *[len(self._mode)] * ("RGB" in self._mode))
        self.dtype = np.dtype(np.float32 if self._mode == "F" else np.uint8)
        if any(frame.page for frame in frames):
            self.packed_rows = max(1, ANIMATION_BYTES // row_bytes(self))

    def read(self, rows: NDArray[np.int64]) -> NDArray[Any]:
        batch = np.empty((len(rows), *self.shape[1:]), self.dtype)
        for path, places in itertools.groupby(rows.argsort(), lambda i: self._frames[rows[i]].path):
            with reading(path, "readable image"), Image.open(path) as image:
                for place in places:
                    image.seek((frame := self._frames[rows[place]]).page)
                    # Pillow's own conversion of deep grey clips big-endian values at 255.
                    batch[place] = image if frame.mode == "F" else image.convert(self._mode)
        return batch


def _sequences(stills: list[_Frame], format: str | None) -> list[list[_Frame]]:
    """Split by what the names say: their words, and the number of an episode."""
    named, counted = defaultdict(list), defaultdict(list)
    for still in stills:
        stem = still.path.stem.casefold()
        numbers = re.findall(NUMBER, stem)
        form = re.sub(NUMBER, "#", stem)
        named[form, *(re.findall(EPISODE, stem) if numbers[1:] else ())].append(still)
        counted[form, *numbers[:-1]].append((still, numbers[-1:]))
    if format == "episode-frames":
        return [[still for still, _ in group] for group in counted.values()]
    if format or 2 * len(forms := {key[0] for key in named}) > len(stills) + 1:  # as hashes are
        return [stills] * bool(stills)
    restart = len({tuple(group[0][1]) for group in counted.values()}) == 1
    if restart and len(forms) == len(named) < len(counted) < len(stills):
        raise InputError(
            f"{stills[0].path.parent}: the last number in names such as {stills[0].path.name} "
            'starts again. Pass format="episode-frames" if each start is an episode, or "frames" '
            "if the files are one sequence."
        )
    if len(forms) > 1:
        notice(f"Frames named {listed(sorted(forms), 3)} were read as separate episodes.")
    return list(named.values())


def _episodes(paths: list[Path], format: str | None) -> list[list[_Frame]]:
    """A folder's stills, and each of its animations."""
    files = [_frames_in(path) for path in paths if is_image(path)]
    stills = [frames[0] for frames in files if len(frames) == 1]
    return _sequences(stills, format) + [frames for frames in files if len(frames) > 1]


def read(path: str | os.PathLike[str], format: str | None) -> Buffer:
    """From a folder of episodes' folders, a folder of images, or one animation."""
    source = Path(path).absolute()
    if (source / "dataset_info.json").is_file() and any(source.glob("*.arrow")):
        raise InputError(
            f"{source} is a Hugging Face dataset, which is not read. For imitation's, call "
            "load_buffer([vars(t) for t in imitation.data.serialize.load(folder)]) in Python."
        )
    entries = in_natural_order(source) if source.is_dir() else [source]
    inner = [in_natural_order(entry) for entry in entries if entry.is_dir()]
    episodes = [episode for paths in inner for episode in _episodes(paths, format)]
    episodes = episodes or _episodes(entries, format)
    if not episodes:
        raise InputError(
            f"{source} holds no images or episodes. Give a folder with a folder of frames, "
            "or an .npz or HDF5 file, for each episode. Read a parquet folder that is not "
            "partitioned by episode with pandas, and pass the data frame."
        )
    frames = [frame for episode in episodes for frame in episode]
    if animations := sum(frame.page == 1 for frame in frames):
        notice(f"Each of {animations:,} files with several frames was read as an episode.")
    used = {entry for frame in frames for entry in (frame.path, frame.path.parent)}
    if unused := [path for path in itertools.chain(entries, *inner) if path not in used]:
        notice(f"{source}: Left out: {listed((path.relative_to(source) for path in unused), 10)}.")
    starts = np.concatenate([np.arange(len(episode)) == 0 for episode in episodes])
    return Buffer(random_access(Frames(frames)), starts)
