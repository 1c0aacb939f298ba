"""What a loss is given."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor


def sent(tensor: Tensor, device: torch.device) -> Tensor:
    """From the host to the device, without waiting for the work that is queued there."""
    return tensor.to(device, non_blocking=True)


@dataclass(frozen=True)
class Batch:
    """`size` samples as tensors. Each has `members` observations, such as `obs` and `next_obs`.

    Without augmentation, equal observations are held once, and so go through a network once. A
    field that the method's `needs` omit is empty. A member's action and reward are those of the
    transition that leaves it.

    Attributes:
        inputs: The distinct observations, as `encoder.network` reads them: a tensor, or a dict by
            trunk name if the encoder has several trunks. With memory it is always a dict, of
            subsequences end to end, which also holds the "previous" actions and the "resets".
        targets: The observations without augmentation, as a decoder should reconstruct them.
        index: (members, size). Each member's position in `inputs`.
        offsets: (members, size). The number of steps from the first member.
        valid: (members, size). False where the sampler masked a member as padding.
        actions: (members, size, action_size). One-hot if they are discrete.
        rewards: (members, size). Divided by the buffer's largest absolute reward.
        ends: (members, size). Whether the transition terminated the episode.
        absorbing: (members, size). Whether the member is a terminal state.
        distances: (size, size). The metric among the first members, at most about 1.
        progress: The share of the updates that is done.
        generator: A CPU generator, seeded by the run and the update.
    """

    inputs: Any
    targets: Any
    index: Tensor
    offsets: Tensor
    valid: Tensor
    actions: Tensor
    rewards: Tensor
    ends: Tensor
    absorbing: Tensor
    distances: Tensor
    progress: float
    generator: torch.Generator

    def spread(self, values: Tensor) -> Tensor:
        """Give each member the value of its observation.

        Args:
            values: One row for each of `inputs`.

        Returns:
            A tensor of shape (members, size, …).
        """
        if values.is_cuda:  # each of the two has a repeatable gradient on one device only
            return values[self.index]
        return values.index_select(0, self.index.flatten()).unflatten(0, self.index.shape)
