"""A layer of an agent's own network, with its gradient, as the network of an encoder."""

from typing import Any

import torch
from torch import Tensor, nn

from statemetric.encoders.encoder import has_forward
from statemetric.encoders.inputs import map_tensors
from statemetric.encoders.layers import Tap, find_layer, hidden_layers
from statemetric.errors import InputError


class LiveLayer(nn.Module):
    """Without a name: what a final linear layer is given, or the output if it ends otherwise.

    An output with an axis for the `actions` is a policy or its values, and is refused. The module
    runs in the precision of its weights, and the result is float32.
    """

    live = True  # an encoder holds it as it is, and not a copy

    def __init__(self, module: nn.Module, layer: str | None, actions: int = 0) -> None:
        super().__init__()
        if not isinstance(module, nn.Module) or next(module.parameters(), None) is None:
            raise InputError(f"network must be a torch module with weights, not {module!r:.60}.")
        if not has_forward(module):
            name, parts = type(module).__name__, ", ".join(dict(module.named_children()))
            raise InputError(f"{name} has no forward. Give one of its parts: {parts}.")
        if layer:
            find_layer(module, layer)
        self.module, self.layer, self.actions = module, layer, actions

    def forward(self, observations: Any) -> Tensor:
        weight = next(self.module.parameters())
        cast = map_tensors(lambda x: x.to(weight) if x.is_floating_point() else x, observations)
        with Tap(self.module, self.layer) as tap, torch.autocast(weight.device.type, enabled=False):
            output = self.module(cast)
        shape = getattr(output, "shape", ())
        if self.layer or (self.layer is None and tap.gave(output)):
            output = tap.value
        elif self.layer is None and len(shape) <= 3 and self.actions in shape[1:]:
            raise InputError(
                "The network gives numbers for each action, but not straight from a linear layer. "
                f"Say with layer= which to train: {', '.join(hidden_layers(self.module))}."
            )
        # A target network is frozen, and needs no gradient.
        trained = torch.is_grad_enabled() and any(p.requires_grad for p in self.parameters())
        if not isinstance(output, Tensor) or (trained and not output.requires_grad):
            raise InputError(
                "That layer gives no single tensor with a gradient. Name another with layer=."
            )
        return output.flatten(1).float()


class WithVariances(nn.Module):
    """The layer as a posterior's means, beside log-variances that a head of ours reads from it."""

    live = True

    def __init__(self, layer: nn.Module, width: int) -> None:
        super().__init__()
        self.layer, self.log_variance = layer, nn.Linear(width, width)

    def forward(self, observations: Any) -> Tensor:
        mean = self.layer(observations)
        return torch.cat([mean, self.log_variance(mean)], 1)
