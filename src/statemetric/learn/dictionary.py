"""Fitting `SalientPoints` to a buffer: the background, the dictionary and the projections."""

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import normalize

from statemetric.buffers.blocks import training_part
from statemetric.buffers.buffer import Buffer
from statemetric.buffers.observations import Part, chunks, columns_of, take
from statemetric.buffers.rows import Selected
from statemetric.encoders import points
from statemetric.encoders.points import PointInputs, SalientPoints
from statemetric.learn.slow import slow_directions
from statemetric.learn.subspaces import (
    covariance,
    motion_directions,
    principal_axes,
    state_directions,
)

MOST_ROWS, SAMPLED_FRAMES, SAMPLED_PATCHES = 16_000, 400, 40_000
HALF_WEIGHT = 0.2  # of a typical point's contrast
PATCH_RIDGE, KMEANS_STEPS = 0.1, 10
COARSE_WEIGHT = 0.5  # of the coarse copy of a frame, against the moments
PER_MOTION = 3  # features of the newest frame for each feature of motion, in the output's order


def frames_in(buffer: Buffer, part: Part) -> int:
    """How many frames an image stacks: by its layout, or by planes that move on with each step."""
    if "S" in part.layout:
        return part.shape[part.layout.index("S")] if part.layout.find("C") != 0 else 1
    rows = np.unique(np.linspace(0, max(len(buffer) - 2, 0), 32).astype(int))
    now, then = (
        part.as_planes(columns_of(take(buffer.observations, own))[part.key])
        for own in (rows, np.minimum(rows + 1, len(buffer) - 1))
    )
    moved, planes = (now != then).any((1, 2, 3)), now.shape[1]
    for channels in (c for c in range(1, planes) if planes % c == 0):
        shifted = (now[:, channels:] == then[:, :-channels]).all((1, 2, 3))
        if 2 * (shifted & moved).sum() > moved.sum():
            return planes // channels
    return 1


@torch.no_grad()
def fit_points(inputs: PointInputs, buffer: Buffer, seed: int, slow: bool) -> None:
    """With one seed, every method gets the same points."""
    buffer, generator = training_part(buffer, MOST_ROWS), torch.Generator().manual_seed(seed)
    sample = torch.randperm(len(buffer), generator=generator)[:SAMPLED_FRAMES].sort()[0].numpy()
    for name, camera in inputs.cameras.items():

        def newest(rows: NDArray[np.int64], name: str = name) -> Tensor:
            planes = inputs[name](inputs.checked(take(buffer.observations, rows)))
            return planes[:, -len(inputs.cameras[name].background) :]

        frames = torch.cat([newest(rows) for rows in np.array_split(sample, -(-len(sample) // 16))])
        camera.background.copy_(frames.median(0)[0])
        deviation = inputs.thumbnails(name, frames).square().mean().sqrt()
        inputs[name].get_buffer("thumbnail_deviation").fill_(deviation if deviation > 1e-6 else 1)
        _fit_dictionary(camera, frames, generator)
        _fit_projections(camera, newest, buffer, generator, slow)


def _fit_dictionary(camera: SalientPoints, frames: Tensor, generator: torch.Generator) -> None:
    patches, contrasts, _ = (own.flatten(0, 1) for own in camera.points(frames))
    camera.contrast.fill_(HALF_WEIGHT * contrasts.sum() / (contrasts.sqrt().sum() + 1e-12))
    count = min(SAMPLED_PATCHES, len(patches))
    patches = patches[_draw(camera.weights(contrasts), count, generator)]
    # Each channel loses its mean over the patch, which a smooth distractor would shift.
    area, channels = points.PATCH**2, len(camera.background)
    means = torch.kron(torch.full((area, area), 1 / area), torch.eye(channels))
    centring = (torch.eye(len(means)) - means).to(patches)
    variances, axes = torch.linalg.eigh(covariance(normalize(patches @ centring)))
    gains = (variances.clamp(min=0) + PATCH_RIDGE * variances.mean() + 1e-12).rsqrt()
    camera.whitening.copy_(centring @ (axes * gains))
    camera.atoms.copy_(_spherical_kmeans(normalize(patches @ camera.whitening), generator))


def _draw(weights: Tensor, count: int, generator: torch.Generator) -> Tensor:
    return torch.multinomial(weights.cpu() + 1e-9, count, True, generator=generator)


def _spherical_kmeans(patches: Tensor, generator: torch.Generator) -> Tensor:
    """Seeded as k-means++, so that a rare kind of patch, such as a ball, gets atoms too."""
    some = patches[: SAMPLED_PATCHES // 4]
    seeds, nearest = [], torch.zeros_like(some[:, 0])
    for _ in range(points.ATOMS):
        seeds.append(some[_draw((1 - nearest).relu(), 1, generator)[0]])
        nearest = torch.maximum(nearest, some @ seeds[-1])
    atoms = torch.stack(seeds)
    for _ in range(KMEANS_STEPS):
        atoms = normalize(atoms.index_add(0, (patches @ atoms.T).argmax(1), patches))
    return atoms


def _fit_projections(
    camera: SalientPoints,
    newest: Callable[[NDArray[np.int64]], Tensor],
    buffer: Buffer,
    generator: torch.Generator,
    slow: bool,
) -> None:
    distinct, index = np.unique(buffer.first_alike, return_inverse=True)
    parts = chunks(Selected(buffer.observations, distinct))
    pieces = (camera.descriptors(newest(distinct[part])) for part in parts)
    described, waves = (torch.cat(own)[index] for own in zip(*pieces, strict=True))
    gains = _gains(described.var(0, correction=0))
    mean, directions = (slow_directions if slow else state_directions)(
        described.mul_(gains), buffer, points.FRAME_FEATURES, generator
    )
    camera.centre.copy_(mean / gains)
    camera.projection.copy_(gains[:, None] * directions)
    readout = torch.zeros_like(camera.readout).view(camera.frames, points.FRAME_FEATURES, -1)
    order = torch.arange(camera.width - camera.fine)
    is_motion = (order % (PER_MOTION + 1) == PER_MOTION) & (camera.frames > 1)
    is_motion &= is_motion.cumsum(0) <= points.MOTION_FEATURES
    readout[-1, :, ~is_motion] = torch.eye(points.FRAME_FEATURES).to(readout)
    if camera.frames > 1:
        used = PER_MOTION * points.MOTION_FEATURES
        stacks = ((described - mean) @ directions[:, :used])[_stacked_rows(buffer, camera.frames)]
        found = motion_directions(stacks, buffer, points.MOTION_FEATURES)
        readout[:, :used, is_motion] = found.view(camera.frames, used, -1)
    camera.readout.copy_(readout.flatten(0, 1))
    if camera.fine:
        _fit_waves(camera, waves, generator)


def _fit_waves(camera: SalientPoints, waves: Tensor, generator: torch.Generator) -> None:
    """Their principal components, the first with a variance of 1."""
    gains = _atom_gains(waves.var(0, correction=0))
    scaled = waves.mul_(gains).split(4096)
    mean, axes, variances = principal_axes(lambda: scaled, camera.fine, generator)
    camera.wave_centre.copy_(mean / gains)
    camera.wave_projection.copy_(gains[:, None] * axes * (variances[0].relu() + 1e-6).rsqrt())


def _atom_gains(variances: Tensor) -> Tensor:
    """Halfway to equal variance among the atoms, so that principal components keep rare ones."""
    by_atom = variances.view(points.ATOMS, -1)
    return ((by_atom.mean(1) + 1e-4) ** -0.25).repeat_interleave(by_atom.shape[1])


def _gains(variances: Tensor) -> Tensor:
    moments, coarse = variances.tensor_split([points.ATOMS * len(points.MOMENTS)])
    gains = _atom_gains(moments)
    ratio = ((moments * gains**2).mean() + 1e-12) / (coarse.mean() + 1e-12)
    return torch.cat([gains, (COARSE_WEIGHT * ratio.sqrt()).expand(len(coarse))])


def _stacked_rows(buffer: Buffer, frames: int) -> NDArray[np.int64]:
    """(rows, frames): whose newest frames make up each row's stack."""
    rows = np.arange(len(buffer))
    starts = True if buffer.episode_starts is None else buffer.episode_starts
    first = np.maximum.accumulate(rows * starts)
    return np.maximum(rows[:, None] + np.arange(1 - frames, 1), first[:, None])
