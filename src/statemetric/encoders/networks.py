"""Encoder and decoder networks, picked from the shape of their input."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise
from typing import TypeVar

import torch
from torch import Tensor, nn

from statemetric.errors import InputError

Shape = tuple[int, ...]
Module = TypeVar("Module", bound=nn.Module)
NETWORKS = ("small", "mlp", "paper")
PATCH, CHANNELS = 8, 32  # the small network reads patches of this side, then merges them 2x2


@dataclass(frozen=True)
class Architecture:
    """Besides `NETWORKS`, `network` may be "layer" (a DQN's hidden layer) or "identity"."""

    network: str = "small"
    latents: int = 9
    width: int = 128
    largest_side: int = 96
    variational: bool = True  # the network gives log-variances after the means
    normalised: bool = False  # the latents go through a LayerNorm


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


def mlp(*sizes: int) -> list[nn.Module]:
    return _with_relus([nn.Linear(a, b) for a, b in pairwise(sizes)])


def _with_relus(layers: list[nn.Module]) -> list[nn.Module]:
    return [module for layer in layers for module in (layer, nn.ReLU())][:-1]


def _kind(architecture: Architecture, shape: Shape) -> str:
    if architecture.network == "paper" and shape[1:] != (64, 64):
        raise InputError(f"The paper's network reads 64x64 images, not {shape}. Use small or mlp.")
    return "mlp" if architecture.network == "small" and len(shape) == 1 else architecture.network


def encoder_network(architecture: Architecture, shape: Shape) -> nn.Sequential:
    network = _encoder_layers(architecture, shape)
    if architecture.normalised:
        network.append(nn.LayerNorm(architecture.latents, elementwise_affine=False))
    return network


def _encoder_layers(architecture: Architecture, shape: Shape) -> nn.Sequential:
    a, size = architecture, math.prod(shape)
    outputs = a.latents * (2 if a.variational else 1)
    match _kind(a, shape):
        case "identity":
            return nn.Sequential(nn.Flatten())
        case "layer":
            return nn.Sequential(nn.Flatten(), nn.Linear(size, a.latents), nn.ReLU())
        case "mlp":
            return nn.Sequential(nn.Flatten(), *mlp(size, a.width, a.width, outputs))
        case "paper":
            channels = pairwise((shape[0], 32, 32, 64, 64))
            body = _with_relus([nn.Conv2d(i, o, 4, 2, padding=2) for i, o in channels])
            return nn.Sequential(*body, nn.ReLU(), nn.Flatten(), *mlp(1600, 256, outputs))
    patches = Patches(shape)
    return nn.Sequential(
        patches,
        *(nn.Linear(patches.pixels, CHANNELS), nn.ReLU(), nn.Flatten(2)),
        *(nn.Linear(4 * CHANNELS, CHANNELS), nn.ReLU(), nn.Flatten(1)),
        *mlp(patches.cells * CHANNELS, a.width, outputs),
    )


def decoder_network(architecture: Architecture, shape: Shape) -> nn.Sequential:
    a = architecture
    match _kind(a, shape):
        case "mlp":
            head = mlp(a.latents, a.width, a.width, math.prod(shape))
            return nn.Sequential(*head, nn.Unflatten(1, shape))
        case "paper":
            channels = pairwise((64, 64, 32, 32, shape[0]))
            body = _with_relus([nn.ConvTranspose2d(i, o, 4, 2, padding=1) for i, o in channels])
            head = mlp(a.latents, 256, 1024)
            return nn.Sequential(*head, nn.ReLU(), nn.Unflatten(1, (64, 4, 4)), *body)
    patches = Patches(shape, inverse=True)
    return nn.Sequential(
        *mlp(a.latents, a.width, patches.cells * CHANNELS),
        *(nn.ReLU(), nn.Unflatten(1, (patches.cells, CHANNELS)), nn.Linear(CHANNELS, 4 * CHANNELS)),
        *(nn.ReLU(), nn.Unflatten(2, (4, CHANNELS)), nn.Linear(CHANNELS, patches.pixels)),
        patches,
    )


def initialised(build: Callable[[], Module], generator: torch.Generator) -> Module:
    """Xavier-normal weights and zero biases, drawn without touching torch's global generator."""
    with torch.device("meta"):
        module = build()
    module = module.to_empty(device="cpu")
    for parameter in module.parameters():
        if parameter.ndim > 1:
            nn.init.xavier_normal_(parameter, generator=generator)
        else:
            nn.init.zeros_(parameter)
    return module


@contextmanager
def undisturbed(module: nn.Module) -> Iterator[None]:
    """Evaluate, then put back every part's mode and torch's random numbers."""
    modes = [(part, part.training) for part in module.modules()]
    gpus = {p.device for p in module.parameters() if p.is_cuda}
    try:
        with torch.no_grad(), torch.random.fork_rng(gpus):
            module.eval()
            yield
    finally:
        for part, mode in modes:
            part.training = mode


def pick_device(name: str) -> torch.device:
    try:
        device = torch.device(name)
    except RuntimeError:
        device = torch.device("meta")
    if device.type not in ("cpu", "cuda"):
        raise InputError(f"Unknown device {name!r}. Use cpu, cuda or cuda:N.")
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise InputError(f"torch finds no CUDA device {name!r} here. Use cpu, or a CUDA build.")
    return device
