"""Latents along a buffer's episodes, and the untrained copy that they are held against."""

import copy
import pickle
from collections.abc import Callable
from typing import Any

import cloudpickle
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from statemetric.buffers.buffer import Buffer
from statemetric.buffers.observations import chunks, take
from statemetric.encoders.networks import seeded
from statemetric.errors import InputError


def along_episodes(
    buffer: Any, step: Callable[[NDArray[Any], Any], tuple[Tensor, Any]]
) -> NDArray[np.float32]:
    """Run episodes side by side. `step` takes an observation of each and its last state, or None
    at their start, and gives their latents and the next state."""
    if not isinstance(buffer, Buffer) or buffer.episode_starts is None:
        raise InputError(
            "The network is recurrent, so its latents depend on the episode so far. Give it a "
            "Buffer with episode_starts, such as collect returns."
        )
    waiting, latents = np.flatnonzero(buffer.episode_starts), None
    waiting = waiting[np.argsort(-buffer.steps_left[waiting], kind="stable")]
    most = chunks(buffer.observations, most_rows=256)[0].stop
    while waiting.size:
        # An episode that has ended repeats its last row, so only those of like length run together.
        left = buffer.steps_left[waiting[:most]]
        starts, waiting = np.split(waiting, [np.count_nonzero(2 * left >= left[0])])
        left, state = left[: len(starts)], None
        for t in range(left[0] + 1):
            rows = starts + np.minimum(t, left)
            output, state = step(take(buffer.observations, rows), state)
            own = output.reshape(len(rows), -1).float().cpu().numpy()
            if latents is None:
                latents = np.empty((len(buffer), own.shape[1]), np.float32)
            latents[rows[t <= left]] = own[t <= left]
    assert latents is not None
    return latents


@torch.no_grad()
def untrained(module: nn.Module, seed: int) -> nn.Module:
    """A copy with torch's initial weights. Weights that no layer can draw anew are shuffled."""
    try:
        # Our own bytes. Unlike deepcopy, this takes tensors that a training step left behind.
        twin: nn.Module = pickle.loads(cloudpickle.dumps(module))
    except Exception as error:  # objects refuse to be copied with any kind of error
        raise InputError(f"{type(module).__name__} cannot be copied ({error!s:.80}).") from error
    with seeded(seed):
        for part in twin.modules():
            for weight in part.parameters(recurse=False):
                weight.copy_(weight.flatten()[torch.randperm(weight.numel())].view_as(weight))
            if callable(reset := getattr(part, "reset_parameters", None)):
                reset()
    return twin


def untrained_twin(holder: Any, seed: int, name: str = "module") -> Any:
    """A shallow copy of an agent or of a layer's reader, whose network `name` is untrained."""
    twin = copy.copy(holder)
    vars(twin)[name] = untrained(getattr(holder, name), seed)
    return twin
