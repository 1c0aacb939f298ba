"""The parts of a frame that matter to its latent. Neither way needs gradients, or torch."""

from collections.abc import Callable
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter

from statemetric.buffers.buffer import COLUMNS, Buffer
from statemetric.buffers.observations import columns_of, row_bytes, take
from statemetric.report.frames import Frames, Pictures

STEPS_ACROSS, BYTES_AT_ONCE = 12, 8 << 20
HIGHLIGHT = np.array([255, 110, 0])
Encode = Callable[[Buffer], NDArray[Any]]
Heat = NDArray[np.float64]  # (height, width), from 0 to 1


def occlusion_saliency(encode: Encode, frames: Frames, row: int) -> Heat:
    """How far the latent moves when the background covers a square around each pixel.

    The background keeps the frame close to real ones, which a grey or blurred square would not.
    An encoder with memory sees each frame as the first of an episode.
    """
    part, buffer = frames.part, frames.buffer
    axes = [part.layout.index(axis) for axis in "HW"]
    background = np.moveaxis(frames.background, axes, [0, 1])
    differs = np.moveaxis(frames[[row]][0], axes, [0, 1]) != background
    squares = list(product(*map(_overlapping, part.sides)))

    def latents(covered: list[Any]) -> NDArray[Any]:
        rows = np.full(len(covered), row)
        copies = take(buffer.observations, rows[:1]).repeat(len(rows), 0)
        for image, square in zip(columns_of(copies)[part.key], covered, strict=True):
            np.moveaxis(image, axes, [0, 1])[square] = background[square]
        own = {name: c[rows] for name in COLUMNS if (c := getattr(buffer, name)) is not None}
        own["episode_starts"] = np.ones(len(rows), bool)
        return encode(replace(buffer, observations=copies, **own)).astype(float)

    heat, cover = np.zeros((2, *part.sides))
    for square in squares:
        cover[square] += 1
    squares = [square for square in squares if differs[square].any()]
    size = max(1, BYTES_AT_ONCE // row_bytes(buffer.observations))
    for first in range(0, len(squares), size):
        some = squares[first : first + size]
        found = latents([np.s_[:0, :0], *some])
        for square, moved in zip(some, np.linalg.norm(found[1:] - found[0], axis=1), strict=True):
            heat[square] += moved
    return _scaled(heat / cover)


def _overlapping(side: int) -> list[slice]:
    step = -(-side // STEPS_ACROSS)
    return [slice(start, start + 2 * step) for start in range(0, max(side - step, 1), step)]


def shared_with(frames: Frames, row: int, neighbours: NDArray[np.intp]) -> Heat:
    """Where the frame is more like its neighbours in latent space than like the background."""
    planes = frames.part.as_planes(frames[[row, *neighbours]]).astype(np.float32)
    planes -= frames.part.as_planes(frames.background[None])
    near = max(frames.part.sides) / STEPS_ACROSS / 2  # an object may have moved a little
    frame, others = gaussian_filter([planes[0], planes[1:].mean(0)], near, axes=(2, 3))
    gain = np.abs(frame) - np.abs(frame - others)
    return _scaled(gain.mean(0).clip(0))


def _scaled(heat: Heat) -> Heat:
    heat = np.nan_to_num(heat, posinf=0)
    return heat / (heat.max() or 1)


def highlighted(picture: Pictures, heat: Heat) -> Pictures:
    """The picture in grey, and orange where the heat is."""
    grey, share = picture.mean(2, keepdims=True), 0.7 * heat[..., None]
    return ((1 - share) * (30 + 0.8 * grey) + share * HIGHLIGHT).astype(np.uint8)
