"""Encoding a handful of observations at a time, where torch's own overhead is most of the cost."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from statemetric.buffers.observations import Part
from statemetric.encoders.encoder import Encoder
from statemetric.encoders.inputs import OBSERVATION, to_tensors
from statemetric.encoders.trunks import Patches

Floats = NDArray[np.float32]


def _layers(module: nn.Module) -> list[nn.Module]:
    """In the order in which they run. A module with a `forward` of its own counts as one."""
    if type(module).forward is nn.Sequential.forward:
        return [layer for child in module.children() for layer in _layers(child)]
    return [module]


def _in_numpy(layer: nn.Module) -> Callable[[Floats], Floats] | None:
    match layer:
        case nn.Flatten(start_dim=kept):
            return lambda x: x.reshape(*x.shape[:kept], -1)
        case nn.ReLU():
            return lambda x: np.maximum(x, 0)
        case nn.Linear():
            weight, bias = layer.weight.detach().numpy().T.copy(), layer.bias.detach().numpy()
            return lambda x: (x.reshape(-1, len(weight)) @ weight + bias).reshape(*x.shape[:-1], -1)
        case nn.LayerNorm(elementwise_affine=False):
            return lambda x: (x - x.mean(1)[:, None]) / np.sqrt(x.var(1) + layer.eps)[:, None]
    return None


def _pixel_index(part: Part, first: nn.Module) -> NDArray[np.int64]:
    """Where each of the first weights' inputs lies in a flat image. Padding is at -1."""
    planes = part.as_planes(np.arange(math.prod(part.shape)).reshape(1, *part.shape))
    if isinstance(first, Patches):
        return first(torch.from_numpy(planes + 1)).numpy()[0] - 1
    return planes[0]


def quick_encode(encoder: Encoder) -> Callable[[NDArray[Any]], Floats]:
    """`encode` for a finished encoder on the CPU, without its checks, and in NumPy if it can."""
    [part, *others], k = encoder.inputs.parts, encoder.n_latents
    layers = [x for module in (*encoder.trunks.values(), encoder.head) for x in _layers(module)]
    calls = [_in_numpy(layer) for layer in layers if not isinstance(layer, Patches)]
    shrunk = encoder.inputs.size != math.prod(part.shape)
    if (
        others
        or part.key
        or part.categories
        or shrunk
        or None in calls
        or encoder.architecture.frames
    ):
        return torch.inference_mode()(lambda batch: encoder(to_tensors(batch)).numpy())
    divisor, scaling = np.float32(part.divisor if part.layout else 1), encoder.inputs[OBSERVATION]
    mean, deviation = (divisor * scaling.get_buffer(name).numpy() for name in ("mean", "deviation"))
    index = _pixel_index(part, layers[0]) if part.layout else None
    if part.layout and mean.ndim:  # from planes to the order in which pixels are stored
        mean = mean.ravel()[np.argsort(_pixel_index(part, nn.Flatten()), axis=None)]

    linear = None if encoder.network.linear is None else encoder.network.linear.numpy()

    def encode(batch: NDArray[Any]) -> Floats:
        x = (batch.reshape(len(batch), -1).astype(np.float32, copy=False) - mean) / deviation
        if index is not None:
            x = np.concatenate([x, np.zeros((len(x), 1), np.float32)], 1).take(index, 1)
        inputs = x
        for call in filter(None, calls):
            x = call(x)
        return x[:, :k] if linear is None else np.concatenate([x, inputs @ linear], 1)

    return encode
