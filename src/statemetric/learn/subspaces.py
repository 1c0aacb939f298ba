"""Linear directions of a buffer's features, found in closed form."""

from collections.abc import Callable, Iterable

import numpy as np
import torch
from torch import Tensor

from statemetric.buffers.buffer import Buffer
from statemetric.buffers.steps import steps_of

COMPONENTS = 512  # the principal components among which directions are sought
RIDGE = 0.3  # of the mean variance: fainter components are not raised further
MOST_BY_ACTION, MOST_IRREVERSIBLE = 12, 8
POWER_ITERATIONS, OVERSAMPLING = 3, 16


def covariance(first: Tensor, second: Tensor | None = None) -> Tensor:
    """Of the rows of (n, k) arrays with a mean of 0."""
    return first.T @ (first if second is None else second) / max(len(first), 1)


def ridged(matrix: Tensor, ridge: float) -> Tensor:
    return matrix + ridge * torch.eye(len(matrix), device=matrix.device)


def leading(matrix: Tensor, count: int, metric: Tensor | None = None) -> Tensor:
    """The directions v, as columns, with the largest (v' matrix v) / (v' metric v)."""
    if metric is None:
        return torch.linalg.eigh(matrix.double())[1].flip(1)[:, :count].float()
    root = _inverse_root(metric)
    return root @ leading(root.T @ matrix @ root, count)


def _inverse_root(matrix: Tensor) -> Tensor:
    """Upper triangular, so that each whitened column depends on the earlier ones alone."""
    return torch.linalg.cholesky(matrix.double()).inverse().T.float()


def principal_axes(
    chunks: Callable[[], Iterable[Tensor]], count: int, generator: torch.Generator
) -> tuple[Tensor, Tensor, Tensor]:
    """The mean, the leading axes and their variances, of rows that `chunks()` gives in pieces.

    Randomised subspace iteration (Halko et al. 2011), so that memory does not grow with the rows.
    """
    sums = [(len(x), x.sum(0, dtype=torch.float64)) for x in chunks()]
    rows = sum(n for n, _ in sums)
    mean = (sum(total for _, total in sums) / rows).float()  # type: ignore[union-attr]
    product = torch.randn(len(mean), min(count + OVERSAMPLING, len(mean)), generator=generator)
    for _ in range(POWER_ITERATIONS):
        axes = torch.linalg.qr(product.to(mean))[0]
        product = torch.zeros_like(axes)
        for x in chunks():
            product.addmm_((x := x - mean).T, x @ axes, alpha=1 / rows)
    variances, rotation = torch.linalg.eigh((axes.T @ product).double())
    return mean, axes @ rotation.flip(1)[:, :count].float(), variances.flip(0)[:count].float()


def explained(targets: Tensor, context: Tensor, ridge: float = 0.03) -> Tensor:
    """The covariance of what ridge regression on the context predicts of the targets."""
    context = context - context.mean(0)
    cross = covariance(context, targets)
    return cross.T @ torch.linalg.solve(ridged(covariance(context), ridge), cross)


def standard_actions(buffer: Buffer) -> Tensor:
    """(rows, numbers), with no columns if the buffer has no actions."""
    if buffer.actions is None:
        return torch.empty(len(buffer), 0)
    steps = steps_of(buffer, ["actions"])
    codes = np.eye(steps.n_actions)[steps.actions] if steps.n_actions else steps.actions
    actions = torch.tensor(codes, dtype=torch.float32)
    return (actions - actions.mean(0)) / (actions.std(0, correction=0) + 1e-8)


def inner_rows(buffer: Buffer) -> Tensor:
    """The rows whose episode goes on for two steps either way."""
    if buffer.episode_starts is None:
        return torch.empty(0, dtype=torch.int64)
    left = buffer.steps_left
    return torch.from_numpy(np.flatnonzero((left >= 2) & (np.roll(left, 2) == left + 2)))


def state_directions(
    features: Tensor, buffer: Buffer, count: int, generator: torch.Generator
) -> tuple[Tensor, Tensor]:
    """The mean of the rows' features, and `count` uncorrelated directions that hold the state.

    First come those that actions move. Then those whose motion looks different backwards, as a
    ball's does and a random walk's does not. Then those that nearby steps predict best.
    Without transitions they are the principal components.
    """
    mean, axes, variances = principal_axes(lambda: features.split(4096), COMPONENTS, generator)
    floor = RIDGE * features.var(0, correction=0).mean() + 1e-12
    axes = axes * (variances.clamp(min=0) + floor).rsqrt()
    z, t = (features - mean) @ axes, inner_rows(buffer).to(mean.device)
    whole, unit = covariance(z), torch.eye(z.shape[1], device=z.device)
    directions = unit
    if len(t) > 1:
        actions = standard_actions(buffer).to(z)
        now, then, recent = z[t], z[t + 1], torch.cat([actions[t - i] for i in range(3)], 1)
        # The size of a step, padded where whitening has raised a faint component.
        step = ridged(covariance(then - now) + 0.3 * (unit - whole), 0.01)
        effect = explained(then - now, recent)
        moved = leading(effect, min(MOST_BY_ACTION, 2 * actions.shape[1]), step)
        chance = z.shape[1] / len(t)  # what actions would seem to explain of unrelated features
        flow = covariance(then, now) - covariance(now, then)
        # Without actions, only the very next steps show what changes fast, such as a joint.
        lag = 2 if actions.shape[1] else 1
        found = (
            moved[:, (moved.T @ effect @ moved).diagonal() > chance],
            leading(flow @ torch.linalg.solve(step, flow.T), MOST_IRREVERSIBLE, step),
            leading(explained(now, torch.cat([z[t - lag], z[t + lag], recent], 1)), count),
        )
        directions = torch.cat(found, 1)
    directions = torch.nn.functional.normalize(directions[:, :count], dim=0)
    directions = directions @ _inverse_root(ridged(directions.T @ whole @ directions, 1e-3))
    return mean, torch.nn.functional.pad(axes @ directions, (0, count - directions.shape[1]))


def motion_directions(stacks: Tensor, buffer: Buffer, count: int) -> Tensor:
    """What earlier frames add to the newest, such as velocities: (frames x k, count).

    `stacks` is (rows, frames, k), with a mean of 0. Directions are ranked by how well the next
    frame and the last actions bear them out, which the noise in one frame's features cannot do.
    """
    newest, whole, t = stacks[:, -1], stacks.flatten(1), inner_rows(buffer).to(stacks.device)
    fit = torch.linalg.solve(ridged(covariance(newest), 1e-4), covariance(newest, whole))
    residual = torch.eye(whole.shape[1], device=whole.device)
    residual[-newest.shape[1] :] -= fit
    rest = whole @ residual
    if len(t) < 2:
        return residual @ leading(covariance(rest), count)
    now, then, actions = newest[t], newest[t + 1], standard_actions(buffer).to(rest)
    surprise = then - now @ torch.linalg.solve(ridged(covariance(now), 1e-4), covariance(now, then))
    context = torch.cat([surprise, actions[t - 1], actions[t - 2]], 1)
    context = context / (context.std(0) + 1e-6)
    return residual @ leading(explained(rest[t], context), count, ridged(covariance(rest), 0.01))
