"""What a method is: a way to sample rows, and a sum of losses on their encodings."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from statemetric.buffers.buffer import Buffer
from statemetric.buffers.sampling import Sampler
from statemetric.learn.encoder import Encoder
from statemetric.learn.settings import Settings


@dataclass(frozen=True)
class Context:
    """What stays the same throughout a run."""

    buffer: Buffer
    settings: Settings
    distances: Callable[[NDArray[np.int64]], NDArray[np.float64]] | None  # the metric among rows


@dataclass(frozen=True)
class Batch:
    """One step's sample. Each distinct observation goes through the network once."""

    context: Context
    encoder: Encoder
    head: Any  # the method's own module
    rows: NDArray[np.int64]  # (members, size)
    inputs: Tensor  # of the distinct observations
    outputs: Tensor  # of the encoder's network, for the distinct observations
    index: Tensor  # (members, size): where each row is among the distinct ones
    progress: float  # from 0 to 1
    generator: torch.Generator

    @property
    def settings(self) -> Settings:
        return self.context.settings

    def spread(self, values: Tensor) -> Tensor:
        """From one row per distinct observation to (members, size, …)."""
        return values.index_select(0, self.index.flatten()).unflatten(0, self.index.shape)

    @property
    def latents(self) -> Tensor:
        return self.spread(self.outputs[:, : self.settings.latents])

    def column(self, values: NDArray[Any] | None, dtype: torch.dtype = torch.float32) -> Tensor:
        """A column of the buffer, for the first member."""
        assert values is not None
        return torch.as_tensor(values[self.rows[0]], dtype=dtype, device=self.inputs.device)


@dataclass(frozen=True)
class Method:
    name: str
    summary: str
    sampler: Callable[[Buffer, Settings], Sampler]
    loss: Callable[[Batch], dict[str, Tensor]] | None  # weighted terms by name; None: untrained
    defaults: Mapping[str, Any] = field(default_factory=dict)
    variational: bool = True
    head: Callable[[Context, Encoder], nn.Module] = lambda context, encoder: nn.Identity()
    target: str | None = None  # the reference that it is trained to match
