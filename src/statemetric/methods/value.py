"""A DQN's hidden layer, with or without the loss of Albers et al. 2021, learned from a buffer."""

import torch
from torch import Tensor

from statemetric.agents.settings import LARGEST_DISTANCE, BisimulationLoss
from statemetric.buffers.buffer import Buffer
from statemetric.buffers.sampling import Sampler
from statemetric.buffers.steps import steps_of
from statemetric.errors import InputError
from statemetric.learn.losses import bisimulation_loss
from statemetric.learn.settings import Settings
from statemetric.methods import critic
from statemetric.methods.base import Batch, Method


def _discrete_steps(buffer: Buffer, settings: Settings) -> Sampler:
    if not steps_of(buffer).n_actions:
        raise InputError("DQN needs discrete actions, one whole number per step.")
    if not settings.value_weight:
        raise InputError("A DQN learns from its values, so value_weight must be above 0.")
    return critic.step_sampler(buffer, settings)


def _temporal_difference(batch: Batch) -> dict[str, Tensor]:
    if not batch.settings.value_weight:
        return {}
    return batch.head(batch, batch.head.slow_encoder(batch))


def _albers_loss(batch: Batch) -> Tensor:
    """Eq. 4 among the batch's rows, divided by their number."""
    assert batch.context.distances is not None
    rows = batch.rows[0]
    distances = torch.from_numpy(
        batch.context.distances(rows[:, None], rows) ** batch.settings.power
    )
    return bisimulation_loss(batch.latents[0], distances, LARGEST_DISTANCE) / len(rows)


def _with_exact_metric(batch: Batch) -> dict[str, Tensor]:
    weight = BisimulationLoss.weight * max(0.0, 1 - batch.progress / BisimulationLoss.until)
    return _temporal_difference(batch) | {"bisimulation": weight * _albers_loss(batch)}


_LAYER = {"network": "layer", "latents": 64, "steps": 5000, "standardise": False}
_LAYER |= {"batch": 64, "rate": 1e-3, "weight_decay": 0.0}
DQN = Method(
    "dqn",
    "the hidden layer of a trained DQN",
    _discrete_steps,
    _temporal_difference,
    _LAYER,
    variational=False,
    head=critic.Critic,
    target="q_star",
)
DQN_BISIM = Method(
    "dqn-bisim",
    "the hidden layer of a DQN that is pulled towards the bisimulation metric",
    _discrete_steps,
    _with_exact_metric,
    _LAYER,
    variational=False,
    head=critic.Critic,
    target="bisimulation",
    metric="exact",
)
LEARNED_BISIM = Method(
    "learned-bisim",
    "a network pulled towards a bisimulation metric that is learned from the buffer",
    critic.step_sampler,
    lambda batch: _temporal_difference(batch) | {"bisimulation": _albers_loss(batch)},
    # Far from a reward, distances shrink like c_t to the steps, and an agent cannot tell states
    # apart. A root of a metric is a metric with the same order and zeros, and it spreads them.
    critic.DEFAULTS | {"power": 0.25, "rate": 1e-3},
    variational=False,
    head=critic.Critic,
    target="bisimulation",
    metric="learned",
)
