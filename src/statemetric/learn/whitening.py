"""Training a network's first weights in coordinates where its inputs are uncorrelated.

Gradient descent fits the loudest directions first, and behind noise those are the noise. Here all
directions are equally loud. The network that results is an ordinary one.
"""

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

FLOOR = 0.03  # of the mean variance: fainter directions are not raised further
MOST_INPUTS = 2048


class _Whitened(nn.Module):
    matrix: Tensor

    def __init__(self, inputs: Tensor) -> None:
        super().__init__()
        variances, axes = torch.linalg.eigh((inputs.T @ inputs).double() / len(inputs))
        variances = variances.clamp(min=0)
        gains = (variances + FLOOR * variances.mean() + 1e-12).rsqrt()
        self.register_buffer("matrix", (axes * gains @ axes.T).float())

    def forward(self, weight: Tensor) -> Tensor:
        return weight @ self.matrix


@torch.no_grad()
def whiten(network: nn.Sequential, sample: Tensor) -> None:
    """Of vectors, in one of our networks. Others, and very long vectors, are left as they are."""
    first = next((layer for layer in network if not isinstance(layer, nn.Flatten)), None)
    if isinstance(first, nn.Linear) and sample.ndim == 2 and sample.shape[1] <= MOST_INPUTS:
        parametrize.register_parametrization(first, "weight", _Whitened(sample))


def settle(network: nn.Module) -> None:
    """Multiply the change of coordinates into the weights."""
    for layer in network.children():
        if type(layer).__base__ is nn.Linear and parametrize.is_parametrized(layer):
            parametrize.remove_parametrizations(layer, "weight")
