"""Encoding a handful of observations at a time, where torch's own overhead is most of the cost."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from statemetric.encoders.encoder import Encoder
from statemetric.encoders.inputs import to_tensors

Floats = NDArray[np.float32]


def _in_numpy(layer: nn.Module) -> Callable[[Floats], Floats] | None:
    match layer:
        case nn.Flatten():
            return lambda x: x
        case nn.ReLU():
            return lambda x: np.maximum(x, 0)
        case nn.Linear():
            weight, bias = layer.weight.detach().numpy().T.copy(), layer.bias.detach().numpy()
            return lambda x: x @ weight + bias
        case nn.LayerNorm(elementwise_affine=False):
            return lambda x: (x - x.mean(1)[:, None]) / np.sqrt(x.var(1) + layer.eps)[:, None]
    return None


def quick_encode(encoder: Encoder) -> Callable[[NDArray[Any]], Floats]:
    """`encode` for a finished encoder on the CPU, without its checks. Vectors skip torch."""
    [part, *others], k = encoder.inputs.parts, encoder.n_latents
    layers = [call for layer in encoder.network if (call := _in_numpy(layer))]
    if others or part.key or part.layout or part.categories or len(layers) < len(encoder.network):
        return torch.inference_mode()(lambda batch: encoder(to_tensors(batch)).numpy())
    mean, deviation = encoder.inputs.mean.numpy(), encoder.inputs.deviation.numpy()

    def encode(batch: NDArray[Any]) -> Floats:
        x = (batch.reshape(len(batch), -1).astype(np.float32, copy=False) - mean) / deviation
        for layer in layers:
            x = layer(x)
        return x[:, :k]

    return encode
