"""An objective: an encoder with a method's heads, from a batch to named loss terms."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import mse_loss

from statemetric.encoders.encoder import Encoder
from statemetric.encoders.inputs import Tensors, by_trunk, map_tensors
from statemetric.encoders.networks import initialised, mlp
from statemetric.learn.batch import Batch

Terms = dict[str, Tensor]  # each one number, already weighted
TARGET_RATE = 0.05


@dataclass(frozen=True)
class Setup:
    """What an objective is built from.

    Attributes:
        encoder: The untrained encoder.
        action_size: The last axis of `batch.actions`; 0 if the method needs no actions or rewards.
        discrete: Whether the actions are one-hot.
        generator: Seeded by the run, for initial weights.
    """

    encoder: Encoder
    action_size: int
    discrete: bool
    generator: torch.Generator


class Objective(nn.Module):
    """A method's heads around `self.encoder`. Define `forward(batch)`, which gives named terms.

    Every parameter that takes a gradient is trained. `update_targets` is called after each update.

    Args:
        setup: What `Method.objective` was given.
    """

    def __init__(self, setup: Setup) -> None:
        super().__init__()
        self.encoder = setup.encoder

    def latents(self, batch: Batch) -> Tensor:
        """Encode a batch, with gradients.

        Args:
            batch: What `forward` was given.

        Returns:
            The members' latents, of shape (members, size, k).
        """
        return batch.spread(run(self.encoder.network, batch.inputs)[:, : self.encoder.n_latents])

    def update_targets(self) -> None:
        """Update any target networks."""


class TargetNetwork(nn.Module):
    """A copy of a network that takes no gradient, and follows it by Polyak averaging."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = copy.deepcopy(network).requires_grad_(False).eval()

    def train(self, mode: bool = True) -> "TargetNetwork":
        return self

    def forward(self, inputs: Any) -> Tensor:
        return run(self.network, inputs)

    @torch.no_grad()
    def follow(self, network: nn.Module) -> None:
        for target, online in zip(self.parameters(), network.parameters(), strict=True):
            target.lerp_(online, TARGET_RATE)
        for kept, current in zip(self.buffers(), network.buffers(), strict=True):
            kept.copy_(current)


def head(setup: Setup, *sizes: int) -> nn.Sequential:
    return initialised(lambda: nn.Sequential(*mlp(*sizes)), setup.generator)


def reconstruction_errors(decoded: Tensors, targets: Tensors) -> Tensor:
    """(n,): the mean squared error. Each trunk counts alike, or pixels would outweigh vectors."""
    pairs = zip(by_trunk(decoded).values(), by_trunk(targets).values(), strict=True)
    errors = [mse_loss(x, y, reduction="none").flatten(1).mean(1) for x, y in pairs]
    return torch.stack(errors).mean(0)


def run(network: Callable[[Any], Any], inputs: Any) -> Any:
    """Networks alone run in bfloat16, on a GPU that has it: it would round a small angle to 0."""
    on_gpu = all(tensor.is_cuda for tensor in by_trunk(inputs).values())
    if not (on_gpu and torch.cuda.is_bf16_supported(including_emulation=False)):
        return network(inputs)
    with torch.autocast("cuda", torch.bfloat16):
        return map_tensors(Tensor.float, network(inputs))
