"""The two controls, which learn nothing. A field with `init=False` is not a setting."""

from dataclasses import dataclass, field

from statemetric.encoders.networks import MakeNetwork
from statemetric.learn.method import Method, unless_set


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


@dataclass(frozen=True, kw_only=True)
class Raw(Random):
    """The observation itself."""

    name = "raw"
    networks = ("identity",)
    network: str | MakeNetwork = field(default="identity", init=False)
    latents: int = field(default=1, init=False)
    width: int = field(default=1, init=False)
    standardise: bool = unless_set(False)
