"""Many small networks of one shape, which run and learn as one.

At these sizes autograd and an optimiser's loop over tensors cost more than the arithmetic. So the
weights are views of one vector, and backpropagation is written out.
"""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

BETA_1, BETA_2, ADAM_EPSILON, NORM_EPSILON = 0.9, 0.999, 1e-8, 1e-5
# Added to gradients, or a dead unit's moments would decay into subnormal numbers, which are slow.
LEAST_GRADIENT = 1e-16
relu_backward = torch.ops.aten.threshold_backward.default
layer_norm_backward = torch.ops.aten.native_layer_norm_backward.default


class Layer(NamedTuple):
    weight: Tensor  # (networks, inputs, outputs)
    bias: Tensor  # (networks, 1, outputs)


# Per layer: its input and, if that came from a LayerNorm, that one's input, mean and 1 / deviation.
Tape = list[tuple[Tensor, ...]]


def forward(layers: Sequence[Layer], x: Tensor, layer_norm: bool) -> tuple[Tensor, Tape]:
    """From (networks, batch, inputs), through ReLU layers, to (networks, batch, outputs)."""
    tape: Tape = [(x,)]
    for weight, bias in layers[:-1]:
        x = sums = torch.baddbmm(bias, x, weight)
        if layer_norm:
            x, *moments = torch.native_layer_norm(sums, sums.shape[2:], None, None, NORM_EPSILON)
        tape.append((x.relu_(), sums, *moments) if layer_norm else (x.relu_(),))
    return torch.baddbmm(layers[-1].bias, x, layers[-1].weight), tape


class MLPs:
    """One network for each generator, started as torch starts linear layers, under one Adam.

    `extra` holds further parameters for that Adam, whose gradient the caller fills in.
    """

    def __init__(
        self,
        sizes: Sequence[int],
        rngs: Sequence[np.random.Generator],
        device: torch.device,
        extra: int = 0,
    ) -> None:
        self._shapes = [(len(rngs), k, o) for i, o in pairwise(sizes) for k in (i, 1)]
        self._lengths = [math.prod(shape) for shape in self._shapes] + [extra]
        flat = torch.zeros(4, sum(self._lengths), device=device)
        self.weights, self._gradient, self._momentum, self._variance = flat
        self.layers, self.extra = self.views(self.weights)
        self._gradients, self.extra_gradient = self.views(self._gradient)
        self._updates = 0
        for layer, fan_in in zip(self.layers, sizes, strict=False):
            for part in layer:
                drawn = np.array([rng.uniform(-1, 1, part.shape[1:]) for rng in rngs])
                part.copy_(torch.from_numpy(drawn / fan_in**0.5))

    def views(self, flat: Tensor) -> tuple[list[Layer], Tensor]:
        """The layers and the `extra` in a vector that is laid out as `weights` is."""
        *parts, extra = flat.split(self._lengths)
        parts = [part.view(shape) for part, shape in zip(parts, self._shapes, strict=True)]
        return [*map(Layer, parts[::2], parts[1::2])], extra

    def backward(self, error: Tensor, tape: Tape, learn: bool = True) -> Tensor:
        """From the gradient at the outputs to that at the first layer's sums.

        With `learn`, it leaves the weights' gradient for `step`.
        """
        for depth in reversed(range(len(tape))):
            x, *norm = tape[depth]
            if learn:
                torch.bmm(x.mT, error, out=self._gradients[depth].weight)
                torch.sum(error, 1, keepdim=True, out=self._gradients[depth].bias)
            if depth:
                error = relu_backward(torch.bmm(error, self.layers[depth].weight.mT), x, 0)
            if norm:
                sums, *moments = (kept.contiguous() for kept in norm)  # the kernel assumes so
                wanted = None, None, (True, False, False)  # no gain or bias; the input's gradient
                error = layer_norm_backward(error, sums, x.shape[2:], *moments, *wanted)[0]
        return error

    def step(self, rate: float) -> None:
        self._updates += 1
        gradient, unbias = self._gradient.add_(LEAST_GRADIENT), (1 - BETA_2**self._updates) ** 0.5
        self._momentum.lerp_(gradient, 1 - BETA_1)
        self._variance.lerp_(gradient.square_(), 1 - BETA_2)
        root = torch.sqrt(self._variance, out=gradient).add_(ADAM_EPSILON * unbias)
        self.weights.addcdiv_(
            self._momentum, root, value=-rate * unbias / (1 - BETA_1**self._updates)
        )
