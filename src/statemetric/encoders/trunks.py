"""The kinds of trunk: networks from one preprocessed input to a vector of features.

To add a kind, subclass `Trunk` and enter it in `TRUNKS`.
"""

import copy
import math
from collections import OrderedDict
from contextlib import suppress
from itertools import pairwise
from typing import Any

from torch import Tensor, nn

from statemetric.encoders.networks import Architecture, Shape, mlp, with_relus
from statemetric.errors import InputError

PATCH, CHANNELS = 8, 32  # of `PatchTrunk`


class Trunk(nn.Sequential):
    """Named layers, run in order. A kind is built from `(architecture, input_shape)`.

    A trunk with a feature map has two layers, `feature_map` and `dense`, and sets `channels`.
    """

    channels = 0
    feature_map: nn.Module
    dense: nn.Module

    def __init__(self, width: int, **layers: nn.Module) -> None:
        super().__init__(OrderedDict(layers))
        self.width = width  # of its output

    def cells(self, feature_map: Tensor) -> Tensor:
        """The feature map as (n, positions, channels)."""
        return feature_map.flatten(2).mT

    @staticmethod
    def decoder(a: Architecture, shape: Shape) -> nn.Sequential:
        """A network from latents back to this kind's input."""
        layers = mlp(a.latents, a.width, a.width, math.prod(shape))
        return nn.Sequential(*layers, nn.Unflatten(1, shape))


class IdentityTrunk(Trunk):
    def __init__(self, a: Architecture, shape: Shape) -> None:
        super().__init__(math.prod(shape), flatten=nn.Flatten())


class LayerTrunk(Trunk):
    """A DQN's one hidden layer."""

    linear: nn.Linear

    def __init__(self, a: Architecture, shape: Shape) -> None:
        linear = nn.Linear(math.prod(shape), a.latents)
        super().__init__(a.latents, flatten=nn.Flatten(), linear=linear, relu=nn.ReLU())


class LinearTrunk(Trunk):
    def __init__(self, a: Architecture, shape: Shape) -> None:
        linear = nn.Linear(math.prod(shape), a.latents)
        super().__init__(a.latents, flatten=nn.Flatten(), linear=linear)


class MLPTrunk(Trunk):
    def __init__(self, a: Architecture, shape: Shape) -> None:
        super().__init__(a.width, dense=_dense(math.prod(shape), a.width, a.width))


class ConvTrunk(Trunk):
    """Convolutions of stride 2: two, or as many as bring the image down to 8x8."""

    channels = CHANNELS

    def __init__(self, a: Architecture, shape: Shape) -> None:
        depth = max(2, math.ceil(math.log2(max(shape[1:]) / 8)))
        layers = [nn.Conv2d(shape[0], CHANNELS // 2, 4, 2, padding=1)]
        sizes = pairwise((CHANNELS // 2, *[CHANNELS] * (depth - 1)))
        layers += [nn.Conv2d(i, o, 3, 2, padding=1) for i, o in sizes]
        cells = math.prod(math.ceil(side // 2 / 2 ** (depth - 1)) for side in shape[1:])
        feature_map = nn.Sequential(*with_relus(layers), nn.ReLU())
        super().__init__(a.width, feature_map=feature_map, dense=_dense(cells * CHANNELS, a.width))


class PaperTrunk(Trunk):
    """The convolutional network of Michlo et al. 2022."""

    channels = 64

    def __init__(self, a: Architecture, shape: Shape) -> None:
        if shape[1:] != (64, 64):
            raise InputError(f"The paper's network reads 64x64 images, not {shape}. Use small.")
        layers = [nn.Conv2d(i, o, 4, 2, padding=2) for i, o in pairwise((shape[0], 32, 32, 64, 64))]
        feature_map = nn.Sequential(*with_relus(layers), nn.ReLU())
        super().__init__(256, feature_map=feature_map, dense=_dense(1600, 256))

    @staticmethod
    def decoder(a: Architecture, shape: Shape) -> nn.Sequential:
        channels = pairwise((64, 64, 32, 32, shape[0]))
        body = with_relus([nn.ConvTranspose2d(i, o, 4, 2, padding=1) for i, o in channels])
        dense = mlp(a.latents, 256, 1024)
        return nn.Sequential(*dense, nn.ReLU(), nn.Unflatten(1, (64, 4, 4)), *body)


class PatchTrunk(Trunk):
    """Embeds each 8x8 patch of an image, and merges the patches 2x2 into cells."""

    channels = CHANNELS

    def __init__(self, a: Architecture, shape: Shape) -> None:
        patches = Patches(shape)
        feature_map = nn.Sequential(
            patches,
            *(nn.Linear(patches.pixels, CHANNELS), nn.ReLU(), nn.Flatten(2)),
            *(nn.Linear(4 * CHANNELS, CHANNELS), nn.ReLU()),
        )
        dense = _dense(patches.cells * CHANNELS, a.width)
        super().__init__(a.width, feature_map=feature_map, dense=dense)

    def cells(self, feature_map: Tensor) -> Tensor:
        return feature_map

    @staticmethod
    def decoder(a: Architecture, shape: Shape) -> nn.Sequential:
        patches = Patches(shape, inverse=True)
        return nn.Sequential(
            *mlp(a.latents, a.width, patches.cells * CHANNELS),
            *(nn.ReLU(), nn.Unflatten(1, (patches.cells, CHANNELS))),
            *(nn.Linear(CHANNELS, 4 * CHANNELS), nn.ReLU(), nn.Unflatten(2, (4, CHANNELS))),
            *(nn.Linear(CHANNELS, patches.pixels), patches),
        )


class UserTrunk(Trunk):
    module: nn.Module

    def __init__(self, module: nn.Module, width: int) -> None:
        if not isinstance(module, nn.Module):
            raise InputError(f"network must make a torch module, but made {module!r:.60}.")
        if not getattr(module, "live", False):  # it may hold layers that the user goes on using
            with suppress(RuntimeError, TypeError):  # some modules cannot be copied
                module = copy.deepcopy(module)
        super().__init__(width, module=module)

    def forward(self, input: Any) -> Tensor:
        """Our images lie in memory channels last, where the common `view` would fail."""
        return self.module(input.contiguous() if isinstance(input, Tensor) else input)


# By the `network` setting: the trunk for an image, and the trunk for vectors.
TRUNKS: dict[str, tuple[Any, Any]] = {
    "small": (PatchTrunk, MLPTrunk),
    "conv": (ConvTrunk, MLPTrunk),
    "points": (ConvTrunk, MLPTrunk),  # behind `PointInputs`
    "mlp": (MLPTrunk, MLPTrunk),
    "paper": (PaperTrunk, MLPTrunk),
    "layer": (LayerTrunk, LayerTrunk),
    "linear": (LinearTrunk, LinearTrunk),
    "identity": (IdentityTrunk, IdentityTrunk),
}


def trunk_kind(a: Architecture, shape: Shape) -> Any:
    """A user's network counts as "small", whose decoder it gets."""
    for_images, for_vectors = TRUNKS.get(a.network, TRUNKS["small"])
    return for_vectors if len(shape) == 1 else for_images


def _dense(*sizes: int) -> nn.Sequential:
    return nn.Sequential(nn.Flatten(), *mlp(*sizes), nn.ReLU())


class Patches(nn.Module):
    """Cut images into (n, cells, 4, pixels): patches, in cells of 2x2, padded with zeros.

    A linear layer on patches is a convolution whose stride is its size, and several times faster
    on a CPU than torch's own, above all in the decoder.
    """

    def __init__(self, shape: Shape, inverse: bool = False) -> None:
        super().__init__()
        self.planes, self.height, self.width = shape
        self.down, self.across = -(-self.height // (2 * PATCH)), -(-self.width // (2 * PATCH))
        self.cells, self.pixels, self.inverse = (
            self.down * self.across,
            self.planes * PATCH**2,
            inverse,
        )

    def forward(self, x: Tensor) -> Tensor:
        height, width = 2 * PATCH * self.down, 2 * PATCH * self.across
        if self.inverse:
            x = x.reshape(-1, self.down, self.across, 2, 2, self.planes, PATCH, PATCH)
            x = x.permute(0, 5, 1, 3, 6, 2, 4, 7).reshape(-1, self.planes, height, width)
            return x[..., : self.height, : self.width]
        if (height, width) != (self.height, self.width):
            x = nn.functional.pad(x, (0, width - self.width, 0, height - self.height))
        x = x.reshape(-1, self.planes, self.down, 2, PATCH, self.across, 2, PATCH)
        return x.permute(0, 2, 5, 3, 6, 1, 4, 7).reshape(-1, self.cells, 4, self.pixels)
