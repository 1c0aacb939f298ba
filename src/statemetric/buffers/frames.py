"""Folders of images, one folder per episode."""

import re
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from statemetric.buffers.buffer import Buffer
from statemetric.errors import InputError, notice
from statemetric.files.archives import MAP_ABOVE_BYTES

SUFFIXES = {".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm"}


def _in_natural_order(folder: Path) -> list[Path]:
    """2.png before 10.png, without the hidden files that systems leave behind."""

    def key(path: Path) -> list[Any]:
        pieces = re.split(r"(\d+)", path.name.casefold())
        return [int(piece) if i % 2 else piece for i, piece in enumerate(pieces)]

    return sorted((p for p in folder.iterdir() if not p.name.startswith((".", "__"))), key=key)


def _images(folder: Path) -> list[Path]:
    return [path for path in _in_natural_order(folder) if path.suffix.lower() in SUFFIXES]


class Frames:
    """Image files, decoded when asked for. The first decides between grey and colour."""

    def __init__(self, paths: list[Path]) -> None:
        self._paths, self._mode = [path.absolute() for path in paths], ""
        first = self._decode(paths[0])
        self.shape, self.dtype = (len(paths), *first.shape), first.dtype

    def _decode(self, path: Path) -> NDArray[Any]:
        try:
            with Image.open(path) as image:
                grey = {"1": "L", "L": "L", "LA": "L", "I;16": "F", "I": "F", "F": "F"}
                self._mode = self._mode or grey.get(image.mode, "RGB")
                return np.asarray(image.convert(self._mode))
        except (OSError, Image.DecompressionBombError) as error:
            raise InputError(f"{path} is not a readable image ({error}). Remove it.") from error

    def __len__(self) -> int:
        return len(self._paths)

    def __getitem__(self, rows: Any) -> NDArray[Any]:
        paths = self._paths[rows] if isinstance(rows, slice) else [self._paths[i] for i in rows]
        frames = np.empty((len(paths), *self.shape[1:]), self.dtype)
        for i, path in enumerate(paths):
            frame = self._decode(path)
            if frame.shape != self.shape[1:]:
                raise InputError(
                    f"{path} has shape {frame.shape}, but {self._paths[0]} has {self.shape[1:]}. "
                    "Bring all frames to one size."
                )
            frames[i] = frame
        return frames


def read_frames(folder: Path) -> Buffer:
    episodes = [paths for p in _in_natural_order(folder) if p.is_dir() and (paths := _images(p))]
    if loose := _images(folder):
        if episodes:
            notice(f"{folder}: {len(loose)} images outside the episodes' folders were left out.")
        else:
            episodes = [loose]
            notice(f"{folder} has no subfolders, so its frames were read as one episode.")
    if not episodes:
        raise InputError(f"{folder} holds no images. Give a folder of frames for each episode.")
    frames = Frames([path for episode in episodes for path in episode])
    starts = np.concatenate([np.arange(len(episode)) == 0 for episode in episodes])
    small = np.prod(frames.shape) * frames.dtype.itemsize <= MAP_ABOVE_BYTES
    return Buffer(frames[:] if small else frames, starts)
