"""What a method is: a way to sample rows, and a sum of losses on their encodings."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from statemetric.buffers.buffer import Buffer
from statemetric.buffers.sampling import Sampler
from statemetric.buffers.steps import Steps, steps_of
from statemetric.encoders.encoder import Encoder
from statemetric.learn.settings import Settings

Distances = Callable[[NDArray[np.int64], NDArray[np.int64]], NDArray[np.float64]]


@dataclass
class Context:
    """What stays the same throughout a run."""

    buffer: Buffer
    settings: Settings
    distances: Distances | None = None  # the metric between rows, at most about 1

    @cached_property
    def steps(self) -> Steps:
        return steps_of(self.buffer)

    @cached_property
    def rewards(self) -> NDArray[np.float64]:
        return self.steps.rewards / self.steps.reward_scale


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

    @cached_property
    def latents(self) -> Tensor:
        return self.spread(self.outputs[:, : self.settings.latents])

    def column(self, values: NDArray[Any]) -> Tensor:
        """A value per row of the buffer, for the first member."""
        return torch.as_tensor(values[self.rows[0]], dtype=torch.float32, device=self.inputs.device)

    @cached_property
    def rewards(self) -> Tensor:
        """Of the first member's steps, with the buffer's largest scaled to 1."""
        return self.column(self.context.rewards)

    @cached_property
    def actions(self) -> Tensor:
        """Of the first member's steps, one-hot if discrete. An absorbing row takes any action."""
        steps, rows = self.context.steps, self.rows[0]
        others = torch.randint(len(steps.ahead), rows.shape, generator=self.generator).numpy()
        actions = steps.actions[np.where(steps.ahead[rows] == rows, others, rows)]
        codes = actions[:, None] == np.arange(steps.n_actions) if steps.n_actions else actions
        return torch.as_tensor(codes, dtype=torch.float32, device=self.inputs.device)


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
    metric: Literal["exact", "learned"] | None = None  # what `Context.distances` comes from
    timed: bool = False  # it samples within a window of time
    normalised: bool = False  # its latents go through a LayerNorm
