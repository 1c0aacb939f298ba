"""Encoder and decoder networks, picked from the shape of their input."""

import copy
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from statemetric.errors import InputError
from statemetric.limits import check_memory

Shape = tuple[int, ...]
Module = TypeVar("Module", bound=nn.Module)
MakeNetwork = Callable[
    [Shape, int], nn.Module
]  # from the shape of one input and a count of outputs
NETWORKS, CUSTOM = ("small", "mlp", "paper"), "custom"
PATCH, CHANNELS = 8, 32  # the small network reads patches of this side, then merges them 2x2
LOCAL_LAYERS = 6  # its first so many give (n, cells, CHANNELS)


@dataclass(frozen=True)
class Architecture:
    """Besides `NETWORKS`, `network` may be `CUSTOM`, "layer" (a DQN's hidden one) or "identity"."""

    network: str = "small"
    latents: int = 9
    width: int = 128
    largest_side: int = 96
    variational: bool = True  # the network gives log-variances after the means
    normalised: bool = False  # the latents go through a LayerNorm
    bottleneck: int = 0  # the network gives this many features, and an MLP makes latents of them
    centred: bool = False  # images lose their mean frame
    decodes: bool = False  # it has a decoder, though it is not variational

    @property
    def outputs(self) -> int:
        return self.bottleneck or self.latents * (2 if self.variational else 1)


class UsersNetwork(nn.Module):
    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        if not isinstance(module, nn.Module):
            raise InputError(f"network must make a torch module, but made {module!r:.60}.")
        self.module = module
        if not getattr(module, "live", False):  # it may hold a trunk that the user goes on using
            with suppress(RuntimeError, TypeError):  # some modules cannot be copied
                self.module = copy.deepcopy(module)

    def forward(self, inputs: Any) -> Tensor:
        """Our images lie in memory channels last, where the common `view` would fail."""
        return self.module(inputs.contiguous() if isinstance(inputs, Tensor) else inputs)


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
    if architecture.network in ("small", CUSTOM):
        return "mlp" if len(shape) == 1 else "small"
    return architecture.network


def encoder_network(
    architecture: Architecture, shape: Shape, generator: torch.Generator, make: MakeNetwork | None
) -> nn.Sequential:
    """A user's network starts as they build it, from the generator's seed."""
    if make is None:
        network = initialised(lambda: _encoder_layers(architecture, shape), generator)
    else:
        with seeded(generator.initial_seed()):
            network = nn.Sequential(UsersNetwork(make(shape, architecture.outputs)))
    if (a := architecture).bottleneck:
        sizes = a.bottleneck, a.width, a.width, a.latents
        network.extend(initialised(lambda: nn.Sequential(*mlp(*sizes)), generator))
    if architecture.normalised:
        network.append(nn.LayerNorm(architecture.latents, elementwise_affine=False))
    return network


def halves(network: nn.Module) -> tuple[nn.Module, nn.Module]:
    """Of a network with a bottleneck: up to the features, and from there on. They share weights."""
    assert isinstance(network, nn.Sequential)
    last_three = [i for i, layer in enumerate(network) if isinstance(layer, nn.Linear)][-3:]
    return network[: last_three[0]], network[last_three[0] :]


def _encoder_layers(architecture: Architecture, shape: Shape) -> nn.Sequential:
    a, size, outputs = architecture, math.prod(shape), architecture.outputs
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
    count = sum(parameter.numel() for parameter in module.parameters())
    # Training adds a gradient and Adam's two moments to each weight.
    check_memory(16 * count, f"A network of {count:,} weights", "Use fewer latents or less width.")
    module = module.to_empty(device="cpu")
    for parameter in module.parameters():
        if parameter.ndim > 1:
            nn.init.xavier_normal_(parameter, generator=generator)
        else:
            nn.init.zeros_(parameter)
    return module


def check_network(network: nn.Module, inputs: Tensor, outputs: int) -> None:
    try:
        with undisturbed(network):
            found = network(inputs)
    except (RuntimeError, NotImplementedError) as error:
        raise InputError(
            f"Your network fails on inputs of shape {tuple(inputs.shape)}: {error}. "
            "Build it from the input_shape that it is given."
        ) from error
    if not isinstance(found, Tensor) or found.shape != (len(inputs), outputs):
        shown = tuple(found.shape) if isinstance(found, Tensor) else f"a {type(found).__name__}"
        raise InputError(
            f"Your network gives {shown} for {len(inputs)} inputs, not {(len(inputs), outputs)}. "
            "End it in as many outputs as it is asked for; a VAE takes two per latent."
        )


@contextmanager
def seeded(seed: int, device: torch.device | None = None) -> Iterator[None]:
    """For users' code, which draws from torch's global generators. They are put back after."""
    gpus = [device.index or 0] if device and device.type == "cuda" else []
    with torch.random.fork_rng(gpus):
        for generator in (
            torch.default_generator,
            *(torch.cuda.default_generators[g] for g in gpus),
        ):
            generator.manual_seed(seed % 2**63)
        yield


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
