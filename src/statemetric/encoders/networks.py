"""What networks are built from and run under: an architecture, MLPs, seeds and devices."""

import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from statemetric.errors import InputError
from statemetric.limits import check_memory

Shape = tuple[int, ...]
Module = TypeVar("Module", bound=nn.Module)
MakeNetwork = Callable[[Shape, int], nn.Module]  # from one input's shape and the output size
CUSTOM = "custom"
# One trunk reads every key, and gives the outputs itself.
HEADLESS = ("layer", "linear", "identity", CUSTOM)


@dataclass(frozen=True)
class Architecture:
    """With the observation's parts, all that decides the shape of an encoder."""

    network: str = "small"  # a key of `TRUNKS`, or `CUSTOM`
    latents: int = 9
    width: int = 128
    largest_side: int = 96
    variational: bool = True  # the network gives log-variances after the means
    normalised: bool = False  # the latents go through a LayerNorm
    bottleneck: int = 0  # the head projects to this many features, and an MLP makes latents of them
    centred: bool = False  # the mean frame is subtracted from images
    decodes: bool = False  # it has a decoder, though it is not variational
    flat: bool = False  # one trunk reads all keys of a Dict, as one vector
    frames: tuple[int, ...] = ()  # of each image's stack, if it is described by salient points
    fine: int = 0  # more features of each image's points, that tell nearby positions apart
    linear: int = 0  # more latents, that are a linear map of the vectors' trunk's input
    memory: int = 0  # the units of a GRU between the trunks and the head
    stack: int = 0  # or else, how many steps' features are stacked there

    @property
    def outputs(self) -> int:
        return self.bottleneck or self.latents * (2 if self.variational else 1)


def mlp(*sizes: int) -> list[nn.Module]:
    return with_relus([nn.Linear(a, b) for a, b in pairwise(sizes)])


def with_relus(layers: Sequence[nn.Module]) -> list[nn.Module]:
    return [module for layer in layers for module in (layer, nn.ReLU())][:-1]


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
def seeded(seed: int) -> Iterator[None]:
    """Seeds Python's, NumPy's and torch's global generators for users' code, and restores them."""
    python, numpy = random.getstate(), np.random.get_state()  # noqa: NPY002
    in_use = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
    try:
        with torch.random.fork_rng(in_use):
            random.seed(int(seed))
            np.random.seed(seed % 2**32)  # noqa: NPY002
            torch.default_generator.manual_seed(seed % 2**63)
            if torch.cuda.device_count():  # queued, if no GPU is in use yet
                torch.cuda.manual_seed_all(seed % 2**63)
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)  # noqa: NPY002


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
