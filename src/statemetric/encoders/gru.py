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
ONE, TWO = np.float32(1), np.float32(2)


@helper(fastmath={"contract"})
def _add_product(total: Floats, vector: Floats, matrix: Floats) -> None:
    """`total += vector @ matrix`, by four rows at a time, so that `total` is seldom stored."""
    whole = len(vector) - len(vector) % 4
    for i in range(0, whole, 4):
        a, b, c, d = vector[i], vector[i + 1], vector[i + 2], vector[i + 3]
        p, q, r, s = matrix[i], matrix[i + 1], matrix[i + 2], matrix[i + 3]
        for j in range(len(total)):
            total[j] += a * p[j] + b * q[j] + c * r[j] + d * s[j]
    for i in range(whole, len(vector)):
        for j in range(len(total)):
            total[j] += vector[i] * matrix[i, j]


@kernel()
def gru_states(
    drives: Floats, weight: Floats, bias: Floats, resets: NDArray[np.bool_], state: Floats
) -> tuple[Floats, Floats]:
    """The state after each row, and its gates: reset, update, candidate, and that one's recurrence.

    `drives` is (rows, 3 units), the inputs' share of the gates; `weight` is (units, 3 units).
    """
    n, k = len(drives), len(state)
    states, gates = np.empty((n, k), np.float32), np.empty((n, 4, k), np.float32)
    sums, zeros = np.empty(3 * k, np.float32), np.zeros(k, np.float32)
    for t in range(n):
        before = zeros if resets[t] else states[t - 1] if t else state
        for j in range(3 * k):
            sums[j] = bias[j]
        _add_product(sums, before, weight)
        for j in range(k):
            reset = ONE / (ONE + np.exp(-drives[t, j] - sums[j]))
            update = ONE / (ONE + np.exp(-drives[t, k + j] - sums[k + j]))
            gates[t, 0, j], gates[t, 1, j], gates[t, 3, j] = reset, update, sums[2 * k + j]
        for j in range(k):
            drive = drives[t, 2 * k + j] + gates[t, 0, j] * gates[t, 3, j]
            gates[t, 2, j] = new = TWO / (ONE + np.exp(-TWO * drive)) - ONE
            states[t, j] = new + gates[t, 1, j] * (before[j] - new)
    return states, gates


@kernel()
def _through_time(
    d_states: Floats, before: Floats, gates: Floats, weight: Floats, resets: NDArray[np.bool_]
) -> tuple[Floats, Floats]:
    """The gradients of the inputs' and of the state's share of the gates."""
    n, k = d_states.shape
    d_drives, d_sums = np.empty((n, 3 * k), np.float32), np.empty((n, 3 * k), np.float32)
    carried = np.zeros(k, np.float32)
    for t in range(n - 1, -1, -1):
        for j in range(k):
            reset, update, new = gates[t, 0, j], gates[t, 1, j], gates[t, 2, j]
            d = (d_states[t, j] + carried[j]) * (ONE - update)
            d_drives[t, 2 * k + j] = d_new = d * (ONE - new * new)
            d_sums[t, 2 * k + j] = d_new * reset
            d_sums[t, k + j] = d_drives[t, k + j] = d * update * (before[t, j] - new)
            d_sums[t, j] = d_drives[t, j] = d_new * gates[t, 3, j] * reset * (ONE - reset)
            carried[j] = 0 if resets[t] else (d_states[t, j] + carried[j]) * update
        if not resets[t]:
            _add_product(carried, d_sums[t], weight)
    return d_drives, d_sums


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
