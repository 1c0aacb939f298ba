"""Principal component analysis: the baseline that any learned encoder has to beat."""

from dataclasses import dataclass, field

import torch

from statemetric.buffers.blocks import thinned
from statemetric.buffers.buffer import Buffer
from statemetric.buffers.observations import chunks, take
from statemetric.encoders.encoder import Encoder
from statemetric.encoders.inputs import OBSERVATION
from statemetric.encoders.networks import MakeNetwork
from statemetric.learn.method import unless_set
from statemetric.learn.subspaces import principal_axes
from statemetric.methods.untrained import Random

MOST_ROWS = 50_000


@dataclass(frozen=True, kw_only=True)
class PCA(Random):
    """The observations' leading principal components."""

    name = "pca"
    memory_obstacle = "it has no loss to train one by"
    networks = ("linear",)
    network: str | MakeNetwork = field(default="linear", init=False)
    latents: int = unless_set(80)
    width: int = field(default=1, init=False)

    @torch.no_grad()
    def fit_directly(self, encoder: Encoder, buffer: Buffer, generator: torch.Generator) -> None:
        rows, inputs = thinned(buffer, MOST_ROWS).observations, encoder.inputs
        parts = chunks(rows, most_rows=max(1, (1 << 23) // inputs.size))
        mean, axes, _ = principal_axes(
            lambda: (inputs(inputs.checked(take(rows, part))).flatten(1) for part in parts),
            encoder.n_latents,
            generator,
        )
        layer = encoder.trunks[OBSERVATION].get_submodule("linear")
        weight = layer.get_parameter("weight").zero_()
        weight[: axes.shape[1]] = axes.T
        layer.get_parameter("bias").copy_(-weight @ mean)
