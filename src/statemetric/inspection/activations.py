"""Read a layer after its activation, where that is a function such as `F.relu` and no module."""

from collections.abc import Callable
from typing import Any

import torch
from numpy.typing import NDArray
from torch import nn
from torch.overrides import TorchFunctionMode

from statemetric.buffers.buffer import Buffer

Read = Callable[[Buffer], NDArray[Any]]
RECTIFIERS = ("relu", "relu6", "leaky_relu", "elu", "selu", "celu", "gelu", "silu", "mish")
ACTIVATIONS = (*RECTIFIERS, "softplus", "hardswish", "hardtanh", "tanh", "sigmoid")


class _Watcher(TorchFunctionMode):
    output: Any = None  # the layer's latest
    activation: Callable[[torch.Tensor], torch.Tensor] | None = None

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if args and args[0] is self.output and func.__name__.rstrip("_") in ACTIVATIONS:
            self.activation = lambda z: func(z, *args[1:], **kwargs)
        return func(*args, **kwargs)


def activated(read: Read, layer: nn.Module, few: Buffer) -> Read:
    """`read`, followed by the activation that the network applies to `layer` on a `few` samples."""
    watcher = _Watcher()
    with layer.register_forward_hook(lambda *call: setattr(watcher, "output", call[2])), watcher:
        read(few)
    if (activation := watcher.activation) is None:
        return read
    return lambda buffer: activation(torch.from_numpy(read(buffer))).numpy()
