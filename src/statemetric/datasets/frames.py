"""Folders of images, one folder or one animation per episode."""

import itertools
import os
import re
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
ANIMATION_BYTES = 64 << 20  # decoded in one go, since a frame builds on all those before it


def is_image(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES and path.is_file()


def matches(source: Any) -> bool:
    """An image file, or a folder that has no more files of arrays than images."""
    if not isinstance(source, str | os.PathLike):
        return False
    if not (path := Path(source)).is_dir():
        return is_image(path) and arrays.file_type(path) in SUFFIXES
    entries = in_natural_order(path)
    entries += [inner for entry in entries if entry.is_dir() for inner in in_natural_order(entry)]
    return len(arrays.files_in(path)) <= sum(map(is_image, entries))


class _Frame(NamedTuple):
    path: Path
    page: int
    mode: str  # L for grey bytes, F for deeper grey, or RGB
    shape: tuple[int, int]


def _frames_in(path: Path) -> list[_Frame]:
    modes = {"1": "L", "L": "L", "LA": "L", "I": "F", "F": "F"}
    with reading(path, "readable image", Image.DecompressionBombError), Image.open(path) as image:
        if image.mode.startswith(("RGB", "LA")) and ";16" in str(getattr(image, "tile", "")[:1]):
            notice("Pillow reads only the upper 8 bits of 16-bit colour.")
        # A phone's JPEG holds a preview as its second frame.
        pages = [image] if image.format == "MPO" else ImageSequence.Iterator(image)
        return [
            _Frame(path.absolute(), i, modes.get(page.mode.split(";")[0], "RGB"), page.size[::-1])
            for i, page in enumerate(pages)
        ]


class Frames(Lazy):
    """Image files, decoded when asked for, in a mode that loses nothing of any of them."""

    def __init__(self, frames: list[_Frame]) -> None:
        modes, first = {frame.mode: frame.path for frame in frames}, frames[0]
        if modes.keys() >= {"F", "RGB"}:
            raise InputError(
                f"{modes['F']} is 16- or 32-bit grey, but {modes['RGB']} is RGB. Keep one kind."
            )
        if odd := next((frame for frame in frames if frame.shape != first.shape), None):
            raise InputError(
                f"{odd.path} has shape {odd.shape}, but {first.path} has {first.shape}. "
                "Bring all frames to one size."
            )
        self._frames, self._mode = frames, next(m for m in ("RGB", "F", "L") if m in modes)
        self.shape = (len(frames), *first.shape, *[3] * (self._mode == "RGB"))
        self.dtype = np.dtype(np.float32 if self._mode == "F" else np.uint8)
        if any(frame.page for frame in frames):
            self.packed_rows = max(1, ANIMATION_BYTES // row_bytes(self))

    def _pixels(self, frame: _Frame, image: Image.Image) -> NDArray[Any]:
        image.seek(frame.page)
        if frame.mode == "F":  # Pillow's own conversion clips big-endian values at 255
            return np.asarray(image)
        if image.has_transparency_data:
            image = image.convert("RGBA")
            if np.asarray(image)[..., 3].min() < 255:
                notice("Some frames are partly transparent. Their alpha channel was left out.")
        return np.asarray(image.convert(self._mode))

    def read(self, rows: NDArray[np.int64]) -> NDArray[Any]:
        batch = np.empty((len(rows), *self.shape[1:]), self.dtype)
        for path, places in itertools.groupby(rows.argsort(), lambda i: self._frames[rows[i]].path):
            with reading(path, "readable image"), Image.open(path) as image:
                for place in places:
                    batch[place] = self._pixels(self._frames[rows[place]], image)
        return batch


def _episodes(paths: list[Path]) -> list[list[_Frame]]:
    """A folder's stills are one episode, and each of its animations is another."""
    files = [_frames_in(path) for path in paths if is_image(path)]
    stills = [frames[0] for frames in files if len(frames) == 1]
    if len(forms := {re.sub(r"\d+", "#", still.path.stem.casefold()) for still in stills}) > 1:
        notice(f"Frames named {listed(sorted(forms), 3)} were read as one sequence, by name.")
    return [stills] * bool(stills) + [frames for frames in files if len(frames) > 1]


def read(path: str | os.PathLike[str]) -> Buffer:
    """From a folder of episodes' folders, a folder of images, or one animation."""
    source = Path(path).absolute()
    if (source / "dataset_info.json").is_file() and any(source.glob("*.arrow")):
        raise InputError(
            f"{source} is a Hugging Face dataset, which is not read. For imitation's, call "
            "load_buffer([vars(t) for t in imitation.data.serialize.load(folder)]) in Python."
        )
    entries = in_natural_order(source) if source.is_dir() else [source]
    inner = [in_natural_order(entry) for entry in entries if entry.is_dir()]
    episodes = [episode for paths in inner for episode in _episodes(paths)] or _episodes(entries)
    if not episodes:
        raise InputError(
            f"{source} holds no images or episodes. Give a folder with a folder of frames, "
            "or an .npz or HDF5 file, for each episode."
        )
    frames = [frame for episode in episodes for frame in episode]
    if animations := sum(frame.page == 1 for frame in frames):
        notice(f"Each of {animations:,} files with several frames was read as an episode.")
    used = {entry for frame in frames for entry in (frame.path, frame.path.parent)}
    if unused := [path for path in itertools.chain(entries, *inner) if path not in used]:
        notice(f"{source}: Left out: {listed((path.relative_to(source) for path in unused), 10)}.")
    starts = np.concatenate([np.arange(len(episode)) == 0 for episode in episodes])
    return Buffer(random_access(Frames(frames)), starts)
