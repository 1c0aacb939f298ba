"""What a loss is given."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor


@dataclass(frozen=True)
class Batch:
    """Sampled steps, as tensors. A sample has `members` rows, such as an anchor and the next.

    Each distinct observation is held once, and so goes through a network once. What the method
    does not need is empty. Everything about a step is about the one that leaves a member.
    """

    inputs: Any  # the distinct observations, as the network reads them
    standardised: Tensor  # the same, as a decoder is to give them back
    index: Tensor  # (members, size): where each member is among the distinct observations
    offsets: Tensor  # (members, size): how many rows after the first member it lies
    actions: Tensor  # (members, size, action_size), one-hot if discrete
    rewards: Tensor  # (members, size), with the buffer's largest scaled to 1
    ends: Tensor  # (members, size): nothing is paid after this step
    absorbing: Tensor  # (members, size): the episode has terminated, so any action stays here
    distances: Tensor  # the metric between the method's `pairs`, at most about 1
    progress: float  # through the run, from 0 to 1
    generator: torch.Generator  # on the CPU, and seeded by the run and the update

    def spread(self, values: Tensor) -> Tensor:
        """From one row per distinct observation to (members, size, …)."""
        if values.is_cuda:  # each of the two has a repeatable gradient on one device only
            return values[self.index]
        return values.index_select(0, self.index.flatten()).unflatten(0, self.index.shape)
