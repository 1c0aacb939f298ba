"""A GRU along episodes that lie end to end, compiled for the CPU, with its gradient.

torch's own GRU takes some thirty small operations for each time step there, which cost far more
than their arithmetic. The equations, and the order of the gates, are those of `torch.nn.GRU`.
"""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from statemetric.compiling import helper, kernel

Floats = NDArray[np.float32]
ONE, TWO, TWELVE, SIXTY, SATURATED = np.array([1, 2, 12, 60, 18], np.float32)
RESET, UPDATE, NEW, RECURRENCE = range(4)  # the last is the state's share of the candidate


@helper(fastmath={"contract"})
def _sigmoid(x: Any) -> Any:
    """Within 1e-6, by the Padé approximant of exp(x / 8). Unlike a call of exp, it vectorises."""
    y = (SATURATED if x > SATURATED else -SATURATED if x < -SATURATED else x) / np.float32(8)
    even, odd = TWO * SIXTY + TWELVE * y * y, y * (SIXTY + y * y)
    ratio = (even - odd) / (even + odd)
    fourth = (ratio * ratio) * (ratio * ratio)
    return ONE / (ONE + fourth * fourth)


@kernel()
def gru_states(
    drives: Floats, weight: Floats, bias: Floats, resets: NDArray[np.bool_], state: Floats
) -> tuple[Floats, Floats]:
    """The state after each row, and its gates. All episodes advance together, by one product.

    `drives` is (rows, 3 units), the inputs' share of the gates; `weight` is (units, 3 units).
    """
    n, k = len(drives), len(state)
    states, gates = np.empty((n, k), np.float32), np.empty((n, 4, k), np.float32)
    rows, running = np.empty(n, np.int64), 0
    for t in range(n):
        rows[running] = t
        running += t == 0 or resets[t]
    before, products = np.zeros((running, k), np.float32), np.empty((running, 3 * k), np.float32)
    for j in range(k if n and not resets[0] else 0):
        before[0, j] = state[j]
    x, b, sums = drives.reshape(n, 3, k), bias.reshape(3, k), products.reshape(running, 3, k)
    while running:
        np.dot(before[:running], weight, products[:running])
        stepped, running = running, 0
        for i in range(stepped):
            t = rows[i]
            for g in range(NEW):
                for j in range(k):
                    gates[t, g, j] = _sigmoid(x[t, g, j] + sums[i, g, j] + b[g, j])
            for j in range(k):
                gates[t, RECURRENCE, j] = sums[i, NEW, j] + b[NEW, j]
            for j in range(k):
                drive = x[t, NEW, j] + gates[t, RESET, j] * gates[t, RECURRENCE, j]
                gates[t, NEW, j] = TWO * _sigmoid(TWO * drive) - ONE
            for j in range(k):
                new = gates[t, NEW, j]
                states[t, j] = new + gates[t, UPDATE, j] * (before[i, j] - new)
            if t + 1 < n and not resets[t + 1]:
                for j in range(k):
                    before[running, j] = states[t, j]
                rows[running], running = t + 1, running + 1
    return states, gates


@kernel()
def _through_time(
    d_states: Floats, before: Floats, gates: Floats, weight: Floats, resets: NDArray[np.bool_]
) -> tuple[Floats, Floats]:
    """The gradients of the inputs' and of the state's share of the gates."""
    n, k = d_states.shape
    d_drives, d_sums = np.empty((n, 3, k), np.float32), np.empty((n, 3, k), np.float32)
    rows, running = np.empty(n, np.int64), 0
    for t in range(n):
        rows[running] = t
        running += t + 1 == n or resets[t + 1]
    # From the next row: straight through its update gate, and through the weights.
    direct, carried = np.zeros((running, k), np.float32), np.zeros((running, k), np.float32)
    d, passed = np.empty(k, np.float32), np.empty((running, 3, k), np.float32)
    while running:
        stepped, running = running, 0
        for i in range(stepped):
            t = rows[i]
            reset, update, new = gates[t, RESET], gates[t, UPDATE], gates[t, NEW]
            for j in range(k):
                d[j] = d_states[t, j] + direct[i, j] + carried[i, j]
            for j in range(k):
                d_drives[t, NEW, j] = d[j] * (ONE - update[j]) * (ONE - new[j] * new[j])
            for j in range(k):
                slope = update[j] * (ONE - update[j])
                d_drives[t, UPDATE, j] = d[j] * (before[t, j] - new[j]) * slope
            for j in range(k):
                slope = reset[j] * (ONE - reset[j])
                d_drives[t, RESET, j] = d_drives[t, NEW, j] * gates[t, RECURRENCE, j] * slope
            for g in range(3):
                for j in range(k):
                    own = d_drives[t, g, j] * (reset[j] if g == NEW else ONE)
                    passed[running, g, j] = d_sums[t, g, j] = own
            if t and not resets[t]:
                for j in range(k):
                    direct[running, j] = d[j] * update[j]
                rows[running], running = t - 1, running + 1
        if running:
            np.dot(passed[:running].reshape(running, 3 * k), weight, carried[:running])
    return d_drives.reshape(n, 3 * k), d_sums.reshape(n, 3 * k)


def _array(tensor: Tensor) -> NDArray[Any]:
    return tensor.detach().contiguous().numpy()


class CompiledGRU(torch.autograd.Function):
    """`gru_states` on tensors, with `weight` as torch holds it. The first state is a constant."""

    @staticmethod
    def forward(
        ctx: Any, drives: Tensor, weight: Tensor, bias: Tensor, resets: Tensor, state: Tensor
    ) -> Tensor:
        arrays = gru_states(*map(_array, (drives, weight.T, bias, resets, state)))
        states, gates = map(torch.from_numpy, arrays)
        ctx.save_for_backward(states, gates, weight, resets, state)
        return states

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, d_states: Tensor) -> Any:
        states, gates, weight, resets, state = ctx.saved_tensors
        before = torch.cat([state[None], states[:-1]]).masked_fill_(resets[:, None], 0)
        arrays = _through_time(*map(_array, (d_states, before, gates, weight, resets)))
        d_drives, d_sums = map(torch.from_numpy, arrays)
        return d_drives, d_sums.T @ before, d_sums.sum(0), None, None
