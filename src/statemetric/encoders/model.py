"""An encoder's network, of named parts: a trunk for each input, any memory, and one head."""

from collections import OrderedDict
from collections.abc import Mapping
from typing import Any, cast

import torch
from torch import Tensor, nn

from statemetric.encoders.inputs import OBSERVATION, VECTORS, Tensors, by_trunk
from statemetric.encoders.memory import PREVIOUS, RESETS, GRUMemory, StackMemory
from statemetric.encoders.migration import rename_layers
from statemetric.encoders.networks import (
    HEADLESS,
    Architecture,
    MakeNetwork,
    Shape,
    initialised,
    mlp,
    seeded,
)
from statemetric.encoders.trunks import Trunk, UserTrunk, trunk_kind
from statemetric.errors import InputError


class Head(nn.Sequential):
    """`projection`, then `to_latents`: an MLP after a bottleneck, and a LayerNorm, if any."""

    projection: nn.Sequential
    to_latents: nn.Sequential

    def __init__(self, a: Architecture, width: int) -> None:
        projection = [] if a.network in HEADLESS and not a.memory else mlp(width, a.outputs)
        rest = mlp(a.bottleneck, a.width, a.width, a.latents) if a.bottleneck else []
        if a.normalised:
            rest.append(nn.LayerNorm(a.latents, elementwise_affine=False))
        super().__init__(
            OrderedDict(projection=nn.Sequential(*projection), to_latents=nn.Sequential(*rest))
        )

    @property
    def output_layer(self) -> nn.Linear:
        return [layer for layer in self.modules() if isinstance(layer, nn.Linear)][-1]


class Network(nn.Module):
    """From preprocessed inputs to latents, followed by log-variances if it is variational.

    With memory the inputs are subsequences end to end: a dict by trunk, with `PREVIOUS`, of
    `previous` numbers a row, and `RESETS`.
    """

    def __init__(
        self,
        a: Architecture,
        shapes: Mapping[str, Shape],
        generator: torch.Generator,
        make: MakeNetwork | None,
        previous: int = 0,
    ) -> None:
        super().__init__()
        if a.network == "paper" and all(len(shape) == 1 for shape in shapes.values()):
            raise InputError("The paper's network reads 64x64 images, not vectors. Use small.")
        if make is None:
            self.trunks = initialised(
                lambda: nn.ModuleDict({k: trunk_kind(a, s)(a, s) for k, s in shapes.items()}),
                generator,
            )
        else:
            with seeded(generator.initial_seed()):  # a user's weights start as their code sets them
                outputs = a.width if a.memory else a.outputs
                trunk = UserTrunk(make(shapes[OBSERVATION], outputs), outputs)
            self.trunks = nn.ModuleDict({OBSERVATION: trunk})
        width = sum(trunk.width for trunk in self.named_trunks().values())
        self.memory: GRUMemory | StackMemory | None = None
        if a.memory:
            self.memory = GRUMemory(width, previous, a.memory, generator)
        elif a.stack:
            self.memory = StackMemory(width, previous, a.stack)
        self.width = width if self.memory is None else self.memory.size  # of the head's input
        self.head = initialised(lambda: Head(a, self.width), generator)
        self.linear: Tensor | None
        self._vectors = VECTORS if VECTORS in shapes else OBSERVATION
        linear = torch.zeros(*shapes[self._vectors], a.linear) if a.linear else None
        self.register_buffer("linear", linear)

    def named_trunks(self) -> dict[str, Trunk]:
        return cast(dict[str, Trunk], dict(self.trunks))

    def embed(self, inputs: Tensors, feature_maps: Mapping[str, Tensor] | None = None) -> Tensor:
        """The trunks' outputs, concatenated. A trunk goes on from its feature map, if given."""
        maps = feature_maps or {}
        # An agent's live network takes a Dict observation whole.
        whole = OBSERVATION in self.trunks and self.memory is None
        each: Any = {OBSERVATION: inputs} if whole else by_trunk(inputs)
        outputs = [
            trunk.dense(maps[name]) if name in maps else trunk(each[name])
            for name, trunk in self.named_trunks().items()
        ]
        return outputs[0] if len(outputs) == 1 else torch.cat(outputs, 1)

    def vectors(self, inputs: Tensors) -> Tensor:
        """The input of the vectors' trunk, which the linear latents read."""
        return by_trunk(inputs)[self._vectors]

    def features(self, inputs: Tensors) -> Tensor:
        """The bottleneck, of which `head.to_latents` makes the latents."""
        return self.head.projection(self._remembered(self.embed(inputs), inputs))

    def forward(self, inputs: Tensors, feature_maps: Mapping[str, Tensor] | None = None) -> Tensor:
        return self.readout(self._remembered(self.embed(inputs, feature_maps), inputs), inputs)

    def _remembered(self, features: Tensor, inputs: Tensors) -> Tensor:
        if self.memory is None:
            return features
        if not isinstance(inputs, dict) or RESETS not in inputs:
            raise InputError(
                "A network with memory reads whole subsequences. Call it on batch.inputs, or use "
                "self.latents(batch); or else leave memory out."
            )
        empty = features.new_zeros(self.width)
        return self.memory.along(features, inputs[PREVIOUS], inputs[RESETS], empty)

    def readout(self, features: Tensor, inputs: Tensors) -> Tensor:
        """The outputs, from the trunks' features or the memory's state."""
        outputs = self.head(features)
        if self.linear is None:
            return outputs
        return torch.cat([outputs, self.vectors(inputs) @ self.linear], 1)

    def _load_from_state_dict(self, state: Any, prefix: str, *rest: Any) -> None:
        rename_layers(state, prefix, self)
        super()._load_from_state_dict(state, prefix, *rest)


class _Decoders(nn.ModuleDict):
    def forward(self, latents: Tensor) -> dict[str, Tensor]:
        return {name: decoder(latents) for name, decoder in self.items()}


def new_decoder(
    a: Architecture, shapes: Mapping[str, Shape], generator: torch.Generator
) -> nn.Module:
    """A network from latents to the trunks' inputs, in the form that `Inputs` gives them."""

    def build() -> nn.Module:
        each = {name: trunk_kind(a, shape).decoder(a, shape) for name, shape in shapes.items()}
        return each[OBSERVATION] if OBSERVATION in each else _Decoders(each)

    return initialised(build, generator)
