"""An estimated metric, and its file."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from statemetric.buffers.observations import Rows, as_batch
from statemetric.errors import InputError
from statemetric.files.archives import write_npz
from statemetric.files.atomic import PathLike

FORMAT_VERSION = 1
FACTS = ("kind", "estimator", "c_t", "c_r", "residual", "reward_scale")
PAIRS_AT_ONCE = 1 << 13


class Geometry(Protocol):
    """Observations become points once; distances are then cheap. An unknown one gives NaN."""

    def points(self, observations: Rows) -> NDArray[Any]: ...
    def distance(self, first: NDArray[Any], second: NDArray[Any]) -> NDArray[Any]: ...
    def arrays(self) -> Mapping[str, Any]: ...


@dataclass(frozen=True, eq=False)
class LearnedMetric:
    """An estimate of a behavioural metric, from `learn_metric` or `load_metric`.

    Unlike a `Metric`, it has no error bound.

    Attributes:
        kind: "standard" or "mico".
        estimator: "table" or "network".
        c_t: The weight on the distance between next states.
        c_r: The weight on the difference in reward.
        residual: The relative error of the metric's fixed-point equation on held-out transitions.
    """

    kind: str
    estimator: str
    c_t: float
    c_r: float
    residual: float
    reward_scale: float = field(repr=False)  # the geometry's unit
    geometry: Geometry = field(repr=False)

    def among(
        self, points: NDArray[Any], first: NDArray[np.int64], second: NDArray[np.int64]
    ) -> NDArray[np.float64]:
        """Distances between numbered points of the geometry, for flat lists of numbers."""
        distances = np.empty(len(first))
        for start in range(0, len(first), PAIRS_AT_ONCE):
            part = slice(start, start + PAIRS_AT_ONCE)
            distances[part] = self.geometry.distance(points[first[part]], points[second[part]])
        return self.c_r * self.reward_scale * distances

    def distances(self, observations: Any, others: Any = None) -> NDArray[np.float64]:
        """Estimate the distance between every pair of observations from two batches.

        Args:
            observations: A batch of n observations.
            others: A batch of m observations; by default, `observations` again.

        Returns:
            An (n, m) array.
        """
        rows = self._known(observations)
        columns = rows if others is None else self._known(others)
        found = np.array([self.geometry.distance(row[None], columns) for row in rows], np.float64)
        return self.c_r * self.reward_scale * found

    def _known(self, observations: Any) -> NDArray[Any]:
        points = self.geometry.points(as_batch(observations))
        if (unknown := np.isnan(self.geometry.distance(points, points))).any():
            raise InputError(
                f"Observation {unknown.argmax()} was not in the buffer that this table was learned "
                'from. Collect more, or learn the metric with estimator="network".'
            )
        return points

    def facts(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in FACTS[:-1]}

    def save(self, path: PathLike, *, force: bool = False) -> None:
        """Write an `.npz` file without pickles, which `load_metric` reads.

        Args:
            path: Where to write it. No suffix is added.
            force: Replace a file that is not a learned metric, which is otherwise renamed.
        """
        arrays = {name: getattr(self, name) for name in FACTS} | dict(self.geometry.arrays())
        write_npz(path, FORMAT_VERSION, arrays, "learned metric", force=force)
