"""A DQN's hidden layer, learned from a buffer alone. `compare` lets these methods act instead."""

import numpy as np
import torch
from torch import Tensor, nn

from statemetric.buffers import sampling
from statemetric.buffers.buffer import Buffer
from statemetric.errors import InputError
from statemetric.learn.dqn.settings import LARGEST_DISTANCE, BisimulationLoss
from statemetric.learn.encoder import Encoder
from statemetric.learn.losses import bisimulation_loss
from statemetric.learn.methods.base import Batch, Context, Method
from statemetric.learn.settings import Settings

TARGET_RATE = 0.02


def _transitions(buffer: Buffer, settings: Settings) -> sampling.Sampler:
    if buffer.actions is None or buffer.rewards is None:
        raise InputError("DQN learns from actions and rewards, and the buffer lacks them.")
    if buffer.actions.ndim != 1 or buffer.actions.dtype.kind not in "iu":
        raise InputError("DQN needs discrete actions, one whole number per step.")
    return sampling.consecutive_pairs(buffer)


class _Head(nn.Module):
    """The output layer, and a target network that follows both layers slowly."""

    def __init__(self, context: Context, encoder: Encoder) -> None:
        super().__init__()
        assert context.buffer.actions is not None
        actions = int(context.buffer.actions.max()) + 1
        features, hidden = int(np.prod(encoder.inputs.shape)), context.settings.latents
        self.output = nn.Linear(hidden, actions)
        layers = nn.Flatten(), nn.Linear(features, hidden), nn.ReLU(), nn.Linear(hidden, actions)
        self.target = nn.Sequential(*layers).requires_grad_(False)


def _temporal_difference(batch: Batch) -> dict[str, Tensor]:
    buffer, head = batch.context.buffer, batch.head
    with torch.no_grad():
        online = [*batch.encoder.network.parameters(), *head.output.parameters()]
        for slow, fast in zip(head.target.parameters(), online, strict=True):
            slow.lerp_(fast, TARGET_RATE if batch.progress else 1.0)
        future = batch.spread(head.target(batch.inputs))[1].amax(1)
        if buffer.terminations is not None:
            future = future * (1 - batch.column(buffer.terminations))
        target = batch.column(buffer.rewards) + batch.settings.gamma * future
    q = head.output(batch.latents[0]).gather(1, batch.column(buffer.actions, torch.int64)[:, None])
    return {"temporal_difference": (q[:, 0] - target).square().mean()}


def _with_bisimulation(batch: Batch) -> dict[str, Tensor]:
    assert batch.context.distances is not None
    distances = torch.from_numpy(batch.context.distances(batch.rows[0]))
    weight = BisimulationLoss.weight * max(0.0, 1 - batch.progress / BisimulationLoss.until)
    loss = bisimulation_loss(batch.latents[0], distances, LARGEST_DISTANCE) / len(distances)
    return _temporal_difference(batch) | {"bisimulation": weight * loss}


_DEFAULTS = {"network": "layer", "latents": 64, "steps": 5000, "standardise": False}
_DEFAULTS |= {"batch": 64, "weight_decay": 0.0}
DQN = Method(
    "dqn",
    "the hidden layer of a trained DQN",
    _transitions,
    _temporal_difference,
    _DEFAULTS,
    variational=False,
    head=_Head,
    target="q_star",
)
DQN_BISIM = Method(
    "dqn-bisim",
    "the hidden layer of a DQN that is pulled towards the bisimulation metric",
    _transitions,
    _with_bisimulation,
    _DEFAULTS,
    variational=False,
    head=_Head,
    target="bisimulation",
)
