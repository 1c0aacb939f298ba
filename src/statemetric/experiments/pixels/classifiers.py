"""AtariARI's probes: a linear classifier for each variable, all trained side by side."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

RATE, LEAST_RATE, BATCH, EPOCHS = 5e-4, 1e-5, 64, 100
SLOW_AFTER, SLOWER, STOP_AFTER = 6, 0.2, 15  # epochs without a better validation accuracy


@torch.no_grad()
def classify(
    latents: NDArray[Any],
    labels: NDArray[np.int64],
    train: NDArray[np.bool_],
    validation: NDArray[np.bool_],
    seed: int,
) -> NDArray[np.int64]:
    """Predict `labels`, (rows, variables), by softmax regression on standardised latents.

    The variables' classes share one weight matrix, since an update is too small to be worth a call
    for each. Each variable keeps a learning rate and a stopping time of its own.
    """
    scaled = (latents - latents[train].mean(0)) / (latents[train].std(0) + 1e-8)
    x = torch.tensor(np.c_[scaled, np.ones(len(scaled))], dtype=torch.float32)
    classes = [np.unique(column[train]) for column in labels.T]
    sizes = [len(own) for own in classes]
    members = torch.eye(len(sizes)).repeat_interleave(
        torch.tensor(sizes), 0
    )  # (classes, variables)
    wanted = torch.from_numpy(np.repeat(labels, sizes, 1) == np.concatenate(classes))
    weight = torch.zeros(x.shape[1], sum(sizes))
    step = torch.zeros_like(weight)  # Adam's, at a rate of 1
    optimiser = torch.optim.Adam([step], 1.0, eps=1e-5, fused=True)

    def predicted(rows: Tensor) -> NDArray[np.int64]:
        logits = zip(classes, (rows @ weight).split(sizes, 1), strict=True)
        return np.column_stack([own[found.argmax(1).numpy()] for own, found in logits])

    rng = np.random.default_rng(seed)
    rates, best, stale = np.full(len(sizes), RATE), np.zeros(len(sizes)), np.zeros(len(sizes))
    for _ in range(EPOCHS):
        rate = members @ torch.tensor(rates, dtype=torch.float32)
        for rows in torch.from_numpy(rng.permutation(np.flatnonzero(train))).split(BATCH):
            odds = (x[rows] @ weight).clamp_(-40, 80).exp_()
            errors = odds.div_(odds @ members @ members.T).sub_(wanted[rows].float())
            step.grad = x[rows].T @ errors.div_(len(rows))
            optimiser.step()
            weight.addcmul_(step, rate)
            step.zero_()
        accuracy = (predicted(x[torch.from_numpy(validation)]) == labels[validation]).mean(0)
        stale, best = np.where(accuracy > best, 0, stale + 1), np.maximum(best, accuracy)
        slow = (stale > 0) & (stale % SLOW_AFTER == 0)
        rates = np.where(slow, np.maximum(SLOWER * rates, LEAST_RATE), rates)
        rates *= stale < STOP_AFTER
        best[rates == 0] = np.inf
        if not rates.any():
            break
    return predicted(x)
