"""The controls, which learn nothing. A field with `init=False` is not a setting."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace

from statemetric.encoders.networks import Architecture, MakeNetwork
from statemetric.errors import InputError, check_choice, check_count
from statemetric.learn.method import Method, changed, unless_set

MOST_FRAMES = 1000


@dataclass(frozen=True, kw_only=True)
class Random(Method):
    """An untrained network."""

    name = "random"
    heads_use_width = False
    steps: int = field(default=0, init=False)
    batch: int | None = field(default=None, init=False)
    rate: float = field(default=1.0, init=False)
    shift: int = field(default=0, init=False)
    anneal: bool = field(default=False, init=False)
    weight_decay: float = field(default=0.0, init=False)
    sequence_length: int = field(default=2, init=False)


@dataclass(frozen=True, kw_only=True)
class Raw(Random):
    """The observation itself."""

    name = "raw"
    networks = ("identity",)
    network: str | MakeNetwork = field(default="identity", init=False)
    latents: int = field(default=1, init=False)
    width: int = field(default=1, init=False)
    standardise: bool = unless_set(False)
    memory_size: int = field(default=1, init=False)

    def with_memory(self) -> Method:
        return FrameStack(**changed(self))


@dataclass(frozen=True, kw_only=True)
class FrameStack(Raw):
    """The latest observations side by side, each with the action before it.

    Attributes:
        frames: How many.
        actions: Whether the actions are among them, if the buffer has any.
    """

    name = "frame-stack"
    standardise: bool = unless_set(True)
    memory: bool = True
    frames: int = 4
    actions: bool = True

    def _check(self) -> None:
        super()._check()
        check_count("frames", self.frames)
        check_choice("actions", self.actions, (True, False))
        if self.frames > MOST_FRAMES:
            raise InputError(f"frames is {self.frames:,}; the limit is {MOST_FRAMES:,}.")
        if not self.memory:
            raise InputError("A frame stack is a memory. For single observations, use raw.")

    @property
    def needs(self) -> Collection[str]:
        return {"time"}

    @property
    def reads_actions(self) -> bool:
        return self.actions

    def architecture(self) -> Architecture:
        return replace(super().architecture(), memory=0, stack=self.frames)
