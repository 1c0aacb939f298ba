"""Folders of images, one folder or one animation per episode."""

import itertools
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from statemetric.buffers.buffer import Buffer
from statemetric.buffers.observations import row_bytes
from statemetric.buffers.rows import Lazy, random_access
from statemetric.datasets import arrays
from statemetric.errors import InputError, listed, notice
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


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path) as image:
            yield image
    except InputError:
        raise
    except (OSError, ValueError, EOFError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"{path} is not a readable image ({error}). Remove it.") from error


class _File(NamedTuple):
    path: Path
    mode: str  # L for grey bytes, F for deeper grey, or RGB
    shape: tuple[int, int]
    frames: int
    deep_colour: bool


def _mode(image: Image.Image) -> str:
    if image.mode.startswith(("I", "F")):
        return "F"
    return "L" if image.mode in ("1", "L", "LA") else "RGB"


def _header(path: Path) -> _File:
    with _opened(path) as image:
        deep = _mode(image) != "F" and ";16" in str(getattr(image, "tile", "")[:1])
        # A phone's JPEG holds a preview as its second frame.
        frames = 1 if image.format == "MPO" else getattr(image, "n_frames", 1)
        return _File(path.absolute(), _mode(image), (image.height, image.width), frames, deep)


class Frames(Lazy):
    """Image files, decoded when asked for, in a mode that loses nothing of any of them."""

    def __init__(self, files: list[_File]) -> None:
        modes = {file.mode: file.path for file in files}
        if modes.keys() >= {"F", "RGB"}:
            raise InputError(
                f"{modes['F']} is 16- or 32-bit grey, but {modes['RGB']} is RGB. Keep one kind."
            )
        self._files, self._firsts = files, np.cumsum([0, *(file.frames for file in files)])
        self._mode = next(mode for mode in ("RGB", "F", "L") if mode in modes)
        self._alpha_noticed = False
        self.shape = (int(self._firsts[-1]), *files[0].shape, *[3] * (self._mode == "RGB"))
        self.dtype = np.dtype(np.float32 if self._mode == "F" else np.uint8)
        if len(self) > len(files):
            self.packed_rows = max(1, ANIMATION_BYTES // row_bytes(self))
        for file in files:
            self._check_shape(file.path, file.shape)

    def _check_shape(self, path: Path, shape: tuple[int, int]) -> None:
        if shape != (first := self._files[0]).shape:
            raise InputError(
                f"{path} has shape {shape}, but {first.path} has {first.shape}. "
                "Bring all frames to one size."
            )

    def _pixels(self, path: Path, image: Image.Image) -> NDArray[Any]:
        self._check_shape(path, (image.height, image.width))
        if _mode(image) not in (self._mode, "L"):
            raise InputError(f"The frames of {path} differ in colour or depth. Keep one kind.")
        if _mode(image) == "F":  # Pillow's own conversion clips big-endian values at 255
            return np.asarray(image)
        if image.has_transparency_data:
            image = image.convert("RGBA")
            if not self._alpha_noticed and np.asarray(image)[..., 3].min() < 255:
                self._alpha_noticed = True
                notice(f"{path} is partly transparent. The frames' alpha channel was left out.")
        return np.asarray(image.convert(self._mode))

    def read(self, rows: NDArray[np.int64]) -> NDArray[Any]:
        frames = np.empty((len(rows), *self.shape[1:]), self.dtype)
        owners = np.searchsorted(self._firsts, rows, "right") - 1
        for owner, places in itertools.groupby(np.argsort(rows), owners.__getitem__):
            with _opened(path := self._files[owner].path) as image:
                for place in places:
                    image.seek(int(rows[place] - self._firsts[owner]))
                    frames[place] = self._pixels(path, image)
        return frames


def _episodes(paths: list[Path]) -> list[list[_File]]:
    """A folder's stills are one episode, and each of its animations is another."""
    files = [_header(path) for path in paths]
    stills = [file for file in files if file.frames == 1]
    return [stills] * bool(stills) + [[file] for file in files if file.frames > 1]


def _notes(episodes: list[list[_File]]) -> Iterator[str]:
    files = [file for episode in episodes for file in episode]
    if animations := sum(file.frames > 1 for file in files):
        yield f"Each of {animations:,} files with several frames was read as an episode."
    if deep := [file.path.name for file in files if file.deep_colour]:
        yield f"Pillow reads only the upper 8 bits of 16-bit colour, as in {deep[0]}."
    for episode in episodes:
        if len(forms := {re.sub(r"\d+", "#", file.path.stem.casefold()) for file in episode}) > 1:
            yield f"Frames named {listed(sorted(forms), 3)} were read as one sequence, by name."
            break


def read(path: str | os.PathLike[str]) -> Buffer:
    """From a folder of episodes' folders, a folder of images, or one animation."""
    source = Path(path)
    if (source / "dataset_info.json").is_file() and any(source.glob("*.arrow")):
        raise InputError(
            f"{source} is a Hugging Face dataset, which is not read. For imitation's, call "
            "load_buffer([vars(t) for t in imitation.data.serialize.load(folder)]) in Python."
        )
    entries = in_natural_order(source) if source.is_dir() else [source]
    inner = [in_natural_order(entry) for entry in entries if entry.is_dir()]
    groups = [images for paths in inner if (images := list(filter(is_image, paths)))]
    notes = []
    if not groups:
        groups, inner = [list(filter(is_image, entries))], []
    episodes = [episode for paths in groups for episode in _episodes(paths)]
    if not episodes:
        raise InputError(
            f"{source} holds no images or episodes. Give a folder with a folder of frames, "
            "or an .npz or HDF5 file, for each episode."
        )
    if not inner and episodes[0][0].frames == 1:
        notes.append("It has no subfolders of images, so its frames were read as one episode.")
    used = {entry for paths in groups for image in paths for entry in (image, image.parent)}
    if unused := [path for path in itertools.chain(entries, *inner) if path not in used]:
        notes.append(f"Left out: {listed((path.relative_to(source) for path in unused), 10)}.")
    frames = random_access(Frames([file for episode in episodes for file in episode]))
    if notes := [*notes, *_notes(episodes)]:
        notice(f"{source}: {' '.join(notes)}")
    lengths = [sum(file.frames for file in episode) for episode in episodes]
    return Buffer(frames, np.concatenate([np.arange(length) == 0 for length in lengths]))
