"""What a `measure` is given, and how its typed result becomes the documented plain data."""

from dataclasses import dataclass, is_dataclass
from typing import Any

from numpy.typing import NDArray

from statemetric.scores.truth import GroundTruth


@dataclass(frozen=True)
class Sample:
    latents: NDArray[Any]  # (samples, units)
    points: NDArray[Any]  # the same, or normalised if their distance is an angle
    truth: GroundTruth
    norm: int = 2
    seed: int = 0


def plain(value: Any) -> Any:
    """Dataclasses as nested dicts. A field that defaults to None appears only if it is set."""
    if hasattr(value, "to_dict"):
        return value.to_dict()
    if is_dataclass(value):
        unset = {name for name, own in value.__dataclass_fields__.items() if own.default is None}
        value = {k: v for k, v in vars(value).items() if v is not None or k not in unset}
    return {key: plain(own) for key, own in value.items()} if isinstance(value, dict) else value
