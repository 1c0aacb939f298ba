"""Everything that can be chosen about training an encoder."""

from dataclasses import dataclass, fields
from typing import Any

from statemetric.errors import InputError, check_choice, check_count, check_number


@dataclass(frozen=True)
class Settings:
    steps: int = 1500
    batch: int | None = None  # 512 where that is cheap, else 64
    rate: float = 3e-3  # Adam's
    anneal: bool = True  # lower the rate to 0 over the second half of the run
    weight_decay: float = 1.0
    latents: int = 9
    network: str = "small"
    width: int = 128
    largest_side: int = 96  # larger images are shrunk by a whole factor
    standardise: bool = True
    layout: str | None = None
    beta: float = 1e-3  # the weight of the KL term
    alpha: float = 100.0  # the weight of the triplet term
    window: int | None = None  # chosen from the buffer unless given
    both_ways: bool = True  # read half of the triplets backwards in time
    omega: float = 0.9  # the final weight of shared units in Eq. 4
    supervised: bool = False  # sample by the true factors, not by time
    ada: str = "equation"  # or "blend", as in the authors' code, or "actions"
    gamma: float = 0.99  # the discount of values and of learned distances
    value_weight: float = 1.0  # the weight of Q-learning, in the methods that learn from reward
    power: float = 1.0  # Albers' loss fits this power of the metric
    dynamics: str = "probabilistic"  # or "deterministic": the latent model of dbc

    def __post_init__(self) -> None:
        check_count("steps", self.steps, 0)
        for name in ("latents", "width", "largest_side"):
            check_count(name, getattr(self, name))
        if self.batch is not None:
            check_count("batch", self.batch)
        if self.window is not None:
            check_count("window", self.window, 2)
        check_number("rate", self.rate, zero=False)
        check_number("power", self.power, zero=False)
        for name in ("weight_decay", "beta", "alpha", "omega", "value_weight"):
            check_number(name, getattr(self, name))
        check_number("gamma", self.gamma, below=1)
        check_choice("ada", self.ada, ("equation", "blend", "actions"))
        check_choice("dynamics", self.dynamics, ("probabilistic", "deterministic"))
        for name in ("anneal", "standardise", "both_ways", "supervised"):
            check_choice(name, getattr(self, name), (True, False))
        if not isinstance(self.layout, str | None):
            raise InputError(f'layout must be text such as "CHW", not {self.layout!r}.')


def settings_from(given: dict[str, Any]) -> Settings:
    for name in given:
        check_choice("setting", name, (field.name for field in fields(Settings)))
    # NumPy's scalars would not survive being saved as JSON.
    return Settings(**{k: v.item() if hasattr(v, "item") else v for k, v in given.items()})
