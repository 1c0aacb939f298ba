"""What a score that needs no pairs is given. Such a score is a `measure` in a file of its own."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from statemetric.buffers.buffer import Buffer
from statemetric.scores.factors import Factors
from statemetric.scores.references import Indices

Measured = tuple[dict[str, Any], list[str]]  # its entry in the result, and notes


@dataclass(frozen=True)
class Sample:
    latents: NDArray[Any]  # (rows, units)
    states: Indices  # of each row; its own number where they are not known
    factors: Factors = ()
    buffer: Buffer | None = None
    q_star: NDArray[np.float64] | None = None  # (rows, actions)
    seed: int = 0


def changing(latents: NDArray[Any]) -> NDArray[np.bool_]:
    """Per unit, whether it moves by more than rounding."""
    low, high = latents.min(0), latents.max(0)
    return high - low > 4 * np.finfo(latents.dtype).eps * np.maximum(high, -low)
