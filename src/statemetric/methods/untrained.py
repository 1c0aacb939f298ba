"""The two controls, which learn nothing."""

from dataclasses import dataclass

from statemetric.encoders.networks import NETWORKS, MakeNetwork
from statemetric.learn.method import Method


@dataclass(frozen=True, kw_only=True)
class Random(Method):
    """An untrained network."""

    name = "random"
    steps: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "steps", 0)

    def idle(self) -> set[str]:
        return super().idle() | {"steps", "batch", "rate", "anneal", "weight_decay"}


@dataclass(frozen=True, kw_only=True)
class Raw(Random):
    """The observation itself."""

    name = "raw"
    networks = ("identity", *NETWORKS)
    network: str | MakeNetwork = "identity"
    standardise: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "network", "identity")

    def idle(self) -> set[str]:
        return super().idle() | {"latents", "network"}
