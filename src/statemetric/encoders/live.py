"""A layer of an agent's own network, with its gradient, as the network of an encoder."""

from typing import Any

import torch
from torch import Tensor, nn

from statemetric.encoders.layers import find_layer, hidden_layers
from statemetric.errors import InputError


class LiveLayer(nn.Module):
    """Without a name: what a final linear layer is given, or the output if it ends otherwise.

    An output of one number for each of the `actions` is a policy or its values, and is refused.
    """

    live = True  # an encoder holds it as it is, and not a copy

    def __init__(self, module: nn.Module, layer: str | None, actions: int = 0) -> None:
        super().__init__()
        if not isinstance(module, nn.Module) or next(module.parameters(), None) is None:
            raise InputError(f"network must be a torch module with weights, not {module!r:.60}.")
        if type(module).forward is nn.Module.forward:
            parts = ", ".join(dict(module.named_children()))
            raise InputError(
                f"{type(module).__name__} has no forward. Give one of its parts: {parts}."
            )
        if layer:
            find_layer(module, layer)
        self.module, self.layer, self.actions = module, layer, actions

    def forward(self, observations: Any) -> Tensor:
        seen: list[tuple[Any, Any]] = []

        def keep(_: nn.Module, given: Any, output: Any) -> None:
            # A copy, in case an in-place activation follows.
            seen.append(
                (given[0], output.clone() if self.layer and isinstance(output, Tensor) else output)
            )

        linear = [part for part in self.module.modules() if isinstance(part, nn.Linear)]
        watched = [find_layer(self.module, self.layer)] if self.layer else linear
        hooks = [part.register_forward_hook(keep) for part in watched]
        try:
            output = self.module(observations)
        finally:
            for hook in hooks:
                hook.remove()
        if self.layer:
            output = seen[-1][1] if seen else None
        elif self.layer is None and seen and seen[-1][1] is output:
            output = seen[-1][0]
        elif self.layer is None and getattr(output, "shape", ())[1:] == (self.actions,):
            raise InputError(
                "The network gives one number per action, but not straight from a linear layer. "
                f"Say with layer= which to train: {', '.join(hidden_layers(self.module))}."
            )
        if not isinstance(output, Tensor) or not (output.requires_grad or self._frozen()):
            raise InputError(
                "That layer gives no single tensor with a gradient. Name another with layer=."
            )
        return output.flatten(1)

    def _frozen(self) -> bool:
        """As when it is only looked at, or is a target network."""
        return not torch.is_grad_enabled() or not any(p.requires_grad for p in self.parameters())


class WithVariances(nn.Module):
    """The layer as a posterior's means, beside log-variances that a head of ours reads from it."""

    live = True

    def __init__(self, layer: nn.Module, width: int) -> None:
        super().__init__()
        self.layer, self.log_variance = layer, nn.Linear(width, width)

    def forward(self, observations: Any) -> Tensor:
        mean = self.layer(observations)
        return torch.cat([mean, self.log_variance(mean)], 1)
