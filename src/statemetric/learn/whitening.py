"""Training a network's first weights in coordinates where its inputs are uncorrelated.

Gradient descent fits the directions of largest variance first, which may be distractors. Here all
directions have the same variance. The network that results is an ordinary one.
"""

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from statemetric.encoders.inputs import Tensors, by_trunk
from statemetric.encoders.model import Network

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
def whiten(network: Network, sample: Tensors) -> None:
    """Only trunks that read vectors, and not very long ones."""
    for name, inputs in by_trunk(sample).items():
        first = next((x for x in network.trunks[name].modules() if isinstance(x, nn.Linear)), None)
        if first is not None and inputs.ndim == 2 and inputs.shape[1] <= MOST_INPUTS:
            parametrize.register_parametrization(first, "weight", _Whitened(inputs))


def fold_whitening(network: Network) -> None:
    """Multiply the change of coordinates into the weights."""
    for layer in list(network.modules()):
        if parametrize.is_parametrized(layer):
            parametrize.remove_parametrizations(layer, "weight")
