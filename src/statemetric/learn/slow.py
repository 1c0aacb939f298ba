"""Slow features, for demonstrations in which joint readings stand beside the cameras.

The joints already hold what actions move, so the cameras should add the rest: goals and objects,
which change more slowly than the robot. Those vary only between episodes, of which there are few,
so a policy that is given many features of them memorises its episodes.
"""

import numpy as np
import torch
from torch import Tensor

from statemetric.buffers.blocks import thinned
from statemetric.buffers.buffer import Buffer
from statemetric.buffers.steps import steps_of
from statemetric.learn.subspaces import (
    COMPONENTS,
    covariance,
    explained,
    inner_rows,
    leading,
    principal_axes,
    ridged,
    standard_actions,
)
from statemetric.scores.evidence import has_steps
from statemetric.scores.policy import vectors_of

SAMPLED_ROWS, FEWEST_ROWS, MOST_JOINTS = 2000, 100, 128
PURPOSEFUL, PROPRIOCEPTIVE = 0.1, 0.5  # R² of the action: from the last one; from the vectors
LAG = 1 / 16  # of an episode, so that the frame rate does not matter
FULL_WEIGHT = 2  # so many of a camera's slowest features; the others fade as 1 / rank


def is_demonstration(buffer: Buffer) -> bool:
    """Whether continuous actions follow on from each other, and show in a Dict's vectors."""
    if not buffer.observations.dtype.names or not has_steps(buffer):
        return False
    if len(t := inner_rows(buffer := thinned(buffer, SAMPLED_ROWS))) < FEWEST_ROWS:
        return False
    if (vectors := vectors_of(buffer)) is None or steps_of(buffer, ["actions"]).n_actions:
        return False
    if vectors.shape[1] > min(MOST_JOINTS, len(t) / 8):
        return False
    actions, joints = standard_actions(buffer), torch.tensor(vectors, dtype=torch.float32)
    now = actions[t] - actions[t].mean(0)

    def share(context: Tensor) -> float:
        context = context / (context.std(0) + 1e-8)
        return float(explained(now, context).trace() / (covariance(now).trace() + 1e-8))

    moves = torch.cat([joints[t], joints[t + 1] - joints[t]], 1)
    return share(actions[t - 1]) > PURPOSEFUL and share(moves) > PROPRIOCEPTIVE


def slow_directions(
    features: Tensor, buffer: Buffer, count: int, generator: torch.Generator
) -> tuple[Tensor, Tensor]:
    """The mean, and `count` directions of variance 1, slowest first (Wiskott and Sejnowski 2002).

    Every function of a fixed goal is slow. The ridge puts its position first, which varies most.
    """
    mean, axes, _ = principal_axes(lambda: features.split(4096), COMPONENTS, generator)
    z = (features - mean) @ axes
    lag = max(1, round(LAG / np.mean(buffer.steps_left == 0)))
    later = torch.from_numpy(np.arange(len(buffer)) + np.minimum(buffer.steps_left, lag))
    ridge = float(features.var(0, correction=0).mean()) + 1e-12
    change = ridged(covariance(z[later] - z) / 2, ridge)
    directions = leading(covariance(z), count, change)
    directions = directions / (z @ directions).std(0, correction=0).clamp(min=1e-2)
    return mean, torch.nn.functional.pad(axes @ directions, (0, count - directions.shape[1]))


def mixed(weight: Tensor, ranks: Tensor, generator: torch.Generator) -> Tensor:
    """Latents that fade with their rank, rotated so that standardising each does not undo that.

    The map can be inverted, so a linear probe still finds every feature.
    """
    rotation = torch.linalg.qr(torch.randn(len(ranks), len(ranks), generator=generator))[0]
    return weight @ ((FULL_WEIGHT / (ranks + 1)).clamp(max=1)[:, None] * rotation).to(weight)
