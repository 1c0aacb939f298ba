"""Features of an image from its salient points: what kinds of patch there are, and where.

The points are the pixels that stand out most, once the static background is gone. The patch around
each is softly assigned to the atoms of a dictionary (as by Coates and Ng 2012), and each atom sums
up where its points lie by their moments. An object's position is then close to linear in those
moments however small the object is, and no gradient has to find it first. Wide encoders add Fourier
moments, from which a linear map can also pick out a single position.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from statemetric.buffers.observations import Part
from statemetric.encoders.inputs import VECTORS, Columns, Inputs, Tensors
from statemetric.encoders.networks import Architecture, Shape

PATCH, POINTS, ATOMS, SHARPNESS = 5, 512, 192, 20.0
MOMENTS = ((0, 0), (1, 0), (0, 1), (2, 0), (1, 1), (0, 2))  # powers of y and x
PERIODS = (32, 16, 8, 4, 2.5)  # of the Fourier moments, in pixels
GRID = 8  # the side of the coarse copy of a frame that stands beside the moments
FRAME_FEATURES, MOTION_FEATURES, MOST_FINE = 96, 12, 512
THUMBNAIL = 32  # the largest side of the image that a trunk is given
FRAMES_AT_ONCE = 8  # whose assignments fit the processor's cache


class SalientPoints(nn.Module):
    """From a stack of frames, (n, planes, height, width), to `width` features in order of merit.

    Nothing here takes a gradient step; `learn.dictionary` fits the buffers in closed form.
    """

    background: Tensor  # (channels, height, width): the median frame
    contrast: Tensor  # a point of this contrast counts about half
    whitening: Tensor  # of a patch
    atoms: Tensor  # (ATOMS, patch), of length 1
    centre: Tensor  # of the descriptors
    projection: Tensor  # from a descriptor to the features of its frame
    readout: Tensor  # from the features of a stack's frames to the output
    wave_centre: Tensor
    wave_projection: Tensor  # from the newest frame's Fourier moments to the last `fine` features
    corners: Tensor
    offsets: Tensor
    moments: Tensor
    precedence: Tensor  # breaks ties of contrast, which each device and runtime would do its way
    hashing: Tensor  # whole numbers, so that a frame's hash is the same anywhere in a batch
    recent: dict[int, Tensor] | None = None  # the last call's moments by hash, if it keeps them

    def __init__(self, shape: Shape, frames: int, fine: int) -> None:
        super().__init__()
        channels, height, width = self.frame_shape = (shape[0] // frames, *shape[1:])
        self.frames, self.fine = frames, fine
        self.width = FRAME_FEATURES + MOTION_FEATURES * (frames > 1) + fine
        patch, size = channels * PATCH**2, ATOMS * len(MOMENTS) + channels * GRID**2
        moments = _moment_table(height, width, PERIODS if fine else ())
        fitted = {
            "background": self.frame_shape,
            "contrast": (),
            "whitening": (patch, patch),
            "atoms": (ATOMS, patch),
            "centre": (size,),
            "projection": (size, FRAME_FEATURES),
            "readout": (frames * FRAME_FEATURES, self.width - fine),
        }
        if waves := ATOMS * (moments.shape[1] - len(MOMENTS)):
            fitted |= {"wave_centre": (waves,), "wave_projection": (waves, fine)}
        for name, own in fitted.items():
            self.register_buffer(name, torch.zeros(own))
        padded = torch.arange((height + PATCH - 1) * (width + PATCH - 1))
        padded = padded.view(height + PATCH - 1, -1)
        hashing = np.random.default_rng(0).integers(2**63, size=channels * height * width)
        constants = {
            "corners": padded[:height, :width].flatten(),
            "offsets": padded[:PATCH, 0].clone(),
            "moments": moments,
            "precedence": 1 - torch.linspace(0, 2**-25, height * width, dtype=torch.float64),
            "hashing": torch.from_numpy(hashing),
        }
        for name, constant in constants.items():
            self.register_buffer(name, constant, persistent=False)

    def points(self, frames: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The points' patches (n, points, patch), squared contrasts and pixel numbers."""
        margin = PATCH // 2
        image = F.pad(frames - self.background, (margin,) * 4, mode="replicate")
        near = image[..., margin - 1 : 1 - margin, margin - 1 : 1 - margin]
        rows = near[..., :-2, :] + near[..., 1:-1, :] + near[..., 2:, :]
        mean = (rows[..., :-2] + rows[..., 1:-1] + rows[..., 2:]) / 9
        contrasts = (near[..., 1:-1, 1:-1] - mean).square().sum(1).flatten(1)
        count = min(POINTS, contrasts.shape[1] // 2)
        if not torch.compiler.is_exporting():  # a point without contrast has no weight
            count = min(count, max(1, int(contrasts.count_nonzero(1).max())))
        pixels = (contrasts.double() * self.precedence).topk(count, sorted=False).indices
        contrasts = contrasts.gather(1, pixels)
        channels = image.shape[1]  # a patch is gathered in rows, which lie together in memory
        table = image.permute(0, 2, 3, 1).flatten().unfold(0, PATCH * channels, channels)
        firsts = image[0, 0].numel() * torch.arange(frames.shape[0], device=frames.device)
        at = (self.corners[pixels] + firsts[:, None])[..., None] + self.offsets
        return table.index_select(0, at.flatten()).view(*pixels.shape, -1), contrasts, pixels

    def weights(self, contrasts: Tensor) -> Tensor:
        return contrasts / (contrasts + self.contrast.square() + 1e-12)

    def descriptors(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        """Every atom's moments beside a coarse copy of the frame, and its Fourier moments."""
        if torch.compiler.is_exporting():
            moments = self._moments(frames)
        else:  # consecutive stacks share most frames, and many environments repeat theirs
            bits = frames.detach().float().contiguous().view(torch.int32).flatten(1)
            hashes = torch.cat([(some * self.hashing).sum(1) for some in _in_chunks(bits)])
            keys, index = hashes.unique(return_inverse=True)
            rows = torch.arange(len(frames), device=frames.device)
            distinct = frames[rows.new_empty(len(keys)).scatter_(0, index, rows)]
            moments = self._recalled(keys, distinct)[index]
        powers, waves = moments[..., : len(MOMENTS)], moments[..., len(MOMENTS) :]
        coarse = F.adaptive_avg_pool2d(frames, GRID)
        return torch.cat([powers.flatten(1), coarse.flatten(1)], 1), waves.flatten(1)

    def _recalled(self, keys: Tensor, frames: Tensor) -> Tensor:
        """An acting agent's stack has one new frame at each step, so the others are known."""
        if (known := self.recent) is None:
            return torch.cat([self._moments(some) for some in _in_chunks(frames)])
        hashes = keys.tolist()
        if new := [row for row, key in enumerate(hashes) if key not in known]:
            found = (own for some in _in_chunks(frames[new]) for own in self._moments(some))
            known.update(zip((hashes[row] for row in new), found, strict=True))
        self.recent = {key: known[key] for key in hashes}
        return torch.stack([*self.recent.values()])

    def _moments(self, frames: Tensor) -> Tensor:
        patches, contrasts, pixels = self.points(frames)
        codes = F.normalize(patches @ self.whitening, dim=2) @ (SHARPNESS * self.atoms.T)
        sums = (self.moments[pixels] * self.weights(contrasts)[..., None]).mT @ codes.softmax(2)
        # The root keeps an atom with many points from drowning one that marks a small object.
        return (sums / (sums[:, :1] + 0.1).sqrt()).mT

    def forward(self, planes: Tensor) -> Tensor:
        described, waves = self.descriptors(planes.reshape(-1, *self.frame_shape))
        features = (described - self.centre) @ self.projection
        features = features.reshape(-1, len(self.readout)) @ self.readout
        if not self.fine:
            return features
        newest = waves.unflatten(0, (-1, self.frames))[:, -1]
        return torch.cat([features, (newest - self.wave_centre) @ self.wave_projection], 1)


def _in_chunks(frames: Tensor) -> tuple[Tensor, ...]:
    return frames.split(FRAMES_AT_ONCE if frames.is_cpu else 64 * FRAMES_AT_ONCE)


def _moment_table(height: int, width: int, periods: Sequence[float]) -> Tensor:
    """(pixels, moments): the powers of each pixel's position, and then waves along each axis."""
    y, x = torch.cartesian_prod(torch.linspace(-1, 1, height), torch.linspace(-1, 1, width)).T
    phases = [torch.pi * at / p for at in (y * (height - 1), x * (width - 1)) for p in periods]
    waves = [wave(phase) for phase in phases for wave in (torch.sin, torch.cos)]
    return torch.stack([y**i * x**j for i, j in MOMENTS] + waves, 1)


class PointInputs(Inputs):
    """Gives each image's trunk a thumbnail of the newest frame, and the vectors' trunk the rest:
    the observation's own vectors, and then each image's `SalientPoints`.

    A linear network has only the vectors' trunk.
    """

    def __init__(self, parts: Sequence[Part], a: Architecture) -> None:
        super().__init__(parts, a.largest_side, named=True)
        self.n_vectors = self.shapes.pop(VECTORS, (0,))[0]
        self.cameras = {
            name: SalientPoints(shape, count, a.fine)
            for (name, shape), count in zip(self.shapes.items(), a.frames, strict=True)
        }
        for name, camera in self.cameras.items():
            self[name].add_module("points", camera)
            self.shapes[name] = tuple(_thumbnail(torch.zeros(camera.frame_shape)).shape)
            self[name].register_buffer("thumbnail_deviation", torch.ones(()))
        self.shapes = {} if a.network == "linear" else self.shapes
        self.shapes[VECTORS] = (self.n_vectors + sum(c.width for c in self.cameras.values()),)
        self.is_image = False

    def thumbnails(self, name: str, planes: Tensor) -> Tensor:
        background = self.cameras[name].background
        deviation = self[name].get_buffer("thumbnail_deviation")
        return _thumbnail(planes[:, -len(background) :] - background) / deviation

    def forward(self, columns: Columns) -> Tensors:
        inputs, features = {}, [self[VECTORS](columns)] if self.n_vectors else []
        for name, camera in self.cameras.items():
            planes = self[name](columns)
            if name in self.shapes:
                inputs[name] = self.thumbnails(name, planes)
            features.append(camera(planes))
        return inputs | {VECTORS: torch.cat(features, 1)}

    def standardise(self, sample: Columns) -> None:
        """Only the vectors, or a frame would differ from one place in its stack to the next."""
        if self.n_vectors:
            self._each[VECTORS].standardise(sample)


def _thumbnail(frames: Tensor) -> Tensor:
    factors = [-(-side // THUMBNAIL) for side in frames.shape[-2:]]
    return F.avg_pool2d(frames, factors, ceil_mode=True)
