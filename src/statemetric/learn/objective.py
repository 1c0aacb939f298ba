"""An objective: an encoder with a method's heads, from a batch to named loss terms."""

import copy
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from statemetric.encoders.encoder import Encoder
from statemetric.encoders.networks import initialised, mlp
from statemetric.learn.batch import Batch

Terms = dict[str, Tensor]  # each one number, already weighted
TARGET_RATE = 0.05


@dataclass(frozen=True)
class Setup:
    """What an objective is built from."""

    encoder: Encoder
    action_size: int  # the last axis of `batch.actions`; 0 if the method needs no steps
    discrete: bool  # the actions are one-hot
    generator: torch.Generator


class Objective(nn.Module):
    """A method's heads around `self.encoder`. Define `forward(batch)`, which gives named terms.

    Every parameter that takes a gradient is trained. `update_targets` is called after each update.
    """

    def __init__(self, setup: Setup) -> None:
        super().__init__()
        self.encoder = setup.encoder

    def latents(self, batch: Batch) -> Tensor:
        """(members, size, k)."""
        return batch.spread(run(self.encoder.network, batch.inputs)[:, : self.encoder.n_latents])

    def update_targets(self) -> None:
        """Move any weights that trail others."""


class Trailing(nn.Module):
    """A copy of a network that takes no gradient, and follows it from a distance."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = copy.deepcopy(network).requires_grad_(False).eval()

    def train(self, mode: bool = True) -> "Trailing":
        return self

    def forward(self, inputs: Any) -> Tensor:
        return run(self.network, inputs)

    @torch.no_grad()
    def follow(self, network: nn.Module) -> None:
        for behind, ahead in zip(self.parameters(), network.parameters(), strict=True):
            behind.lerp_(ahead, TARGET_RATE)
        for kept, current in zip(self.buffers(), network.buffers(), strict=True):
            kept.copy_(current)


def head(setup: Setup, *sizes: int) -> nn.Sequential:
    return initialised(lambda: nn.Sequential(*mlp(*sizes)), setup.generator)


def run(network: nn.Module, inputs: Any) -> Tensor:
    """Networks alone run in bfloat16, on a GPU that has it: it would round a small angle to 0."""
    on_gpu = isinstance(inputs, Tensor) and inputs.is_cuda
    if not (on_gpu and torch.cuda.is_bf16_supported(including_emulation=False)):
        return network(inputs)
    with torch.autocast("cuda", torch.bfloat16):
        return network(inputs).float()
