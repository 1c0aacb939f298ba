"""Ada-Triplet ordered by learned behavioural distance, and by time where that is silent.

There is no decoder, which would spend latents on whatever moves, relevant or not. A LayerNorm
stops the one axis that orders most triplets from growing until an agent sees nothing else.
"""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from statemetric.buffers import sampling
from statemetric.buffers.buffer import Buffer
from statemetric.encoders.encoder import Encoder
from statemetric.learn.settings import Settings
from statemetric.methods import critic
from statemetric.methods.base import Batch, Context, Method
from statemetric.methods.triplet import ramped_ada_triplet

SILENT_BELOW = 0.01  # a difference between two distances, as a share of the largest


def _has_steps(buffer: Buffer) -> bool:
    return buffer.actions is not None and buffer.rewards is not None


def _sampler(buffer: Buffer, settings: Settings) -> sampling.Sampler:
    """An anchor, the row after it, and two more: later in its episode, or every other time any."""
    assert settings.window is not None
    in_time = sampling.temporal_triplets(buffer, settings.window)

    def sample(rng: np.random.Generator, size: int) -> NDArray[np.int64]:
        rows = in_time(rng, size)
        rows[1:, 1::2] = rng.integers(len(buffer), size=(2, size // 2))
        return np.vstack([rows[0], rows[0] + 1, rows[1:]])

    return sample


def behavioural_order(
    near: NDArray[np.float64], far: NDArray[np.float64]
) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Which triplets to swap, and which to keep: odd ones have no order in time to fall back on."""
    decided = np.abs(near - far) > SILENT_BELOW
    return decided & (near > far), decided | (np.arange(len(near)) % 2 == 0)


def _terms(batch: Batch) -> dict[str, Tensor]:
    distances = batch.context.distances
    rows, (anchor, _, one, other) = batch.rows, batch.latents
    apart = np.zeros(rows[2:].shape) if distances is None else distances(rows[0], rows[2:])
    swap, keep = (torch.tensor(m, device=anchor.device) for m in behavioural_order(*apart))
    positive, negative = (
        torch.where(swap[:, None], *pair) for pair in ((other, one), (one, other))
    )
    terms = {"triplet": ramped_ada_triplet(batch, anchor[keep], positive[keep], negative[keep])}
    if isinstance(batch.head, critic.Critic):
        terms |= batch.head(batch, batch.head.slow_encoder(batch))
    return terms


def _head(context: Context, encoder: Encoder) -> torch.nn.Module:
    with_values = context.settings.value_weight and _has_steps(context.buffer)
    return critic.Critic(context, encoder) if with_values else torch.nn.Identity()


BISIM_TRIPLET = Method(
    "bisim-triplet",
    "a network that orders triplets by learned behavioural distance, or else by time",
    _sampler,
    _terms,
    critic.DEFAULTS | {"rate": 1e-3},
    variational=False,
    head=_head,
    target="bisimulation",
    metric="learned",
    timed=True,
    normalised=True,
)
