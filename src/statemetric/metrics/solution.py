"""What the solver finds, which is all that aggregation and resampling need of a metric."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from statemetric.mdp.model import MDP


@dataclass(frozen=True, eq=False)
class Solution:
    distances: NDArray[np.float64] = field(repr=False)
    error_bound: float
    classes: NDArray[np.int64] = field(repr=False)
    kind: str
    policy: NDArray[np.float64] | None = field(repr=False)
    c_t: float
    c_r: float
    mdp: MDP
