"""Encoding a handful of observations at a time, where torch's own overhead is most of the cost."""

import copy
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from statemetric.buffers.observations import Part, leaves, stack
from statemetric.encoders.encoder import Encoder
from statemetric.encoders.gru import gru_states
from statemetric.encoders.inputs import OBSERVATION, Inputs, to_tensors
from statemetric.encoders.memory import GRUMemory
from statemetric.encoders.points import SalientPoints
from statemetric.encoders.trunks import Patches

Floats = NDArray[np.float32]
# From one observation, the action before it and a state, to the latents and the next state. At an
# episode's start the state is None, and the action is not read.
QuickStep = Callable[[Any, Any, Any], tuple[Floats, Any]]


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


def _recalling_frames(encoder: Encoder) -> Encoder:
    """A copy, since what it recalls would be wrong once the original is fitted again."""
    encoder = copy.deepcopy(encoder)
    for module in encoder.modules():
        if isinstance(module, SalientPoints):
            module.recent = {}
    return encoder


def quick_encode(encoder: Encoder) -> Callable[[NDArray[Any]], Floats]:
    """`encode` for a finished encoder on the CPU, without its checks, and in NumPy if it can."""
    [part, *others], k = encoder.inputs.parts, encoder.n_latents
    layers = [x for module in (*encoder.trunks.values(), encoder.head) for x in _layers(module)]
    calls = [_in_numpy(layer) for layer in layers if not isinstance(layer, Patches)]
    shrunk = encoder.inputs.size != math.prod(part.shape)
    if has_points := bool(encoder.architecture.frames):
        encoder = _recalling_frames(encoder)
    if others or part.key or part.categories or shrunk or None in calls or has_points:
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


def _reader(inputs: Inputs) -> Callable[[Any], Floats]:
    """The preprocessing of one observation or action that holds no image: (1, size)."""
    mean, deviation = (buffer.numpy() for buffer in inputs.buffers())
    places, at = [], 0
    for part in inputs.parts:
        size = part.categories or math.prod(part.shape)
        zeros = np.zeros((1, *part.shape))
        places.append(at + (part.codes(zeros)[0] if part.categories else np.arange(size)))
        at += size

    def read(value: Any) -> Floats:
        x, columns = np.zeros(at, np.float32), leaves(value) if inputs.parts[0].key else {"": value}
        for part, place in zip(inputs.parts, places, strict=True):
            if part.categories:
                x[place + np.asarray(columns[part.key], np.int64).ravel()] = 1
            else:
                x[place] = np.ravel(columns[part.key])
        return ((x - mean) / deviation)[None]

    return read


def _torch_step(encoder: Encoder) -> QuickStep:
    def step(observation: Any, action: Any, state: Any) -> tuple[Floats, Any]:
        actions = encoder.previous.any_actions(1, encoder.device)
        if state is not None and actions:
            actions = encoder.previous.checked(stack([action]))
        with torch.no_grad():
            state = encoder.initial_state() if state is None else state
            latents, state = encoder.step(
                encoder.inputs.checked(stack([observation])), actions, state
            )
        return latents[0].cpu().numpy(), state

    return step


def quick_step(encoder: Encoder) -> QuickStep:
    """`step` in one episode, for a finished encoder with memory; in NumPy if it can."""
    if encoder.device.type != "cpu" or any(part.layout for part in encoder.inputs.parts):
        return _torch_step(encoder)
    trunk = [_in_numpy(layer) for layer in _layers(encoder.trunks[OBSERVATION])]
    head, memory = [_in_numpy(layer) for layer in _layers(encoder.head)], encoder.memory
    if None in trunk + head:
        return _torch_step(encoder)
    actions, k, empty = encoder.previous.inputs, encoder.n_latents, encoder.initial_state()[0, 1:]
    read, read_action = _reader(encoder.inputs), _reader(actions) if actions else None
    one, no_reset = np.ones((1, 1), np.float32), np.zeros(1, bool)
    first = np.zeros((1, encoder.previous.size), np.float32)
    weights = [
        w.detach().numpy().T.copy() for w in encoder.network.get_submodule("memory").parameters()
    ]

    def step(observation: Any, action: Any, state: Any) -> tuple[Floats, Any]:
        x, previous = read(observation), [first]
        for call in filter(None, trunk):
            x = call(x)
        if state is None:
            state = empty.numpy()
        else:
            previous = [read_action(action), one] if read_action else [one]
        x = np.concatenate([x, *previous], 1)
        if isinstance(memory, GRUMemory):
            x = gru_states(x @ weights[0] + weights[2], weights[1], weights[3], no_reset, state)[0]
        else:
            x = np.concatenate([state[x.size - 1 :], x[0, :-1]])[None]
        state = x[0]
        for call in filter(None, head):
            x = call(x)
        return x[0, :k], state

    return step
