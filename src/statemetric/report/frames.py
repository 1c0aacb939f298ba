"""A buffer's observations as pictures, and many pictures as one small file."""

import io
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from matplotlib.colors import to_rgba_array
from numpy.typing import NDArray
from PIL import Image

from statemetric.buffers.buffer import Buffer
from statemetric.buffers.observations import Part, columns_of, describe, take
from statemetric.report.figures import COLOURS

SAMPLED_FRAMES = 41  # for the background and the range of the pixels
Pictures = NDArray[np.uint8]  # (..., height, width, 3)


@dataclass(frozen=True)
class Frames:
    """The first image in each of a buffer's observations."""

    buffer: Buffer
    part: Part

    @classmethod
    def of(cls, buffer: Buffer | None) -> "Frames | None":
        """A square grid of channels that is too small to be an image, as MinAtar's, counts too."""
        if buffer is None:
            return None
        parts = describe(buffer.observations, buffer.categories)
        grids = (p for p in parts if len(p.shape) == 3 and p.shape[0] == p.shape[1] > 2)
        found = [p for p in parts if p.layout] or [replace(p, layout="HWC") for p in grids]
        return cls(buffer, found[0]) if found else None

    def __getitem__(self, rows: Any) -> NDArray[Any]:
        """As they are stored."""
        return columns_of(take(self.buffer.observations, np.asarray(rows)))[self.part.key]

    @cached_property
    def _sorted_sample(self) -> NDArray[Any]:
        rows = np.unique(np.linspace(0, len(self.buffer) - 1, SAMPLED_FRAMES).astype(int))
        return np.sort(np.nan_to_num(self[rows], posinf=0, neginf=0), 0)

    @property
    def background(self) -> NDArray[Any]:
        """Each pixel's median."""
        return self._sorted_sample[(len(self._sorted_sample) - 1) // 2]

    def pictures(self, rows: Any) -> Pictures:
        """A stack shows its newest frame, and channels of bits get a colour each."""
        images, layout = self[rows], self.part.layout
        if "S" in layout:
            images = images.take([-1], 1 + layout.index("S"))
        planes, low, high = self.part.as_planes(images), *self._range
        if planes.shape[1] > 3 and planes.dtype.kind != "f" and high == 1:
            palette = np.resize(to_rgba_array(COLOURS[:-1])[:, :3], (planes.shape[1], 3))
            planes = np.einsum("nphw,pc->nchw", planes, palette)
        planes = planes[:, -3:] if planes.shape[1] % 3 == 0 else planes[:, [-1] * 3]
        if (low, high) != (0, 255) or planes.dtype != np.uint8:
            planes = 255 * ((np.nan_to_num(planes) - low) / (high - low)).clip(0, 1)
        return planes.astype(np.uint8).transpose(0, 2, 3, 1)

    @cached_property
    def _range(self) -> tuple[float, float]:
        """From black to white. Small codes and standardised pixels are stretched to be seen."""
        low, high = float(self._sorted_sample[0].min()), float(self._sorted_sample[-1].max())
        return min(low, 0), 255 if 32 < high <= 255 else high if high > 0 else 1


def thumbnail(picture: Pictures, side: int) -> Pictures:
    image = Image.fromarray(picture)
    image.thumbnail((side, side), Image.Resampling.BOX)
    return np.asarray(image)


def tiled(pictures: Pictures, across: int) -> Pictures:
    """(n, height, width, 3) in lines of `across`."""
    count, height, width, _ = pictures.shape
    whole = np.pad(pictures, [(0, -count % across), (0, 0), (0, 0), (0, 0)])
    return whole.reshape(-1, across, height, width, 3).swapaxes(1, 2).reshape(-1, across * width, 3)


def compressed(picture: Pictures, most_bytes: int) -> bytes:
    """PNG for a drawing of few colours, and otherwise JPEG, as coarse as the limit demands."""
    image = Image.fromarray(picture)

    def saved(kind: str, **options: Any) -> bytes:
        image.save(data := io.BytesIO(), kind, **options)
        return data.getvalue()

    if image.getcolors(64) and len(data := saved("PNG")) <= most_bytes:
        return data
    while len(data := saved("JPEG", quality=80, subsampling=0)) > most_bytes:
        scale = 0.95 * (most_bytes / len(data)) ** 0.5
        image = image.resize((int(scale * image.width) + 1, int(scale * image.height) + 1))
    return data
