"""A solved metric, and its file."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from statemetric.files.archives import check_version, require_keys, write_npz
from statemetric.files.atomic import PathLike
from statemetric.mdp.model import MDP, from_stored, to_arrays
from statemetric.mdp.outcomes import Outcomes
from statemetric.mdp.values import under_policy
from statemetric.metrics.aggregation import Aggregation, aggregate
from statemetric.metrics.embedding import Embedding, embed

FORMAT_VERSION = 1
KINDS = ("standard", "lax", "on-policy", "mico")


@dataclass(frozen=True, eq=False)
class Metric:
    """Distances between an MDP's states, from `bisimulation_metric` or `load_metric`."""

    distances: NDArray[np.float64] = field(repr=False)  # (states, states)
    error_bound: float  # no entry is further than this from the fixed point
    classes: NDArray[np.int64] = field(repr=False)  # bisimilar states share a number
    kind: str
    policy: NDArray[np.float64] | None = field(repr=False)  # (states, actions)
    c_t: float
    c_r: float
    mdp: MDP

    @property
    def states(self) -> tuple[str, ...]:
        return self.mdp.states

    def between(self, first: NDArray[np.int64], second: NDArray[np.int64]) -> NDArray[np.float64]:
        """Distances between states, with MICo's self-distances taken out."""
        own = self.distances.diagonal()
        return self.distances[first, second] - (own[first] + own[second]) / 2

    def aggregate(self, epsilon: float, *, gamma: float | None = None) -> Aggregation:
        """Merge clusters of diameter at most `epsilon` into the states of a smaller MDP.

        The bound holds for optimal values (the policy's, if the kind has one) under `gamma`,
        which is `c_t` by default and at most.
        """
        model = self.mdp if self.policy is None else under_policy(self.mdp, self.policy)
        return aggregate(self, model, epsilon, self.c_t if gamma is None else gamma)

    def embed(self, k: int) -> Embedding:
        """`k` coordinates per state whose Euclidean distances fit the metric."""
        return embed(self, k)

    def save(self, path: PathLike) -> None:
        """Write an `.npz` file, without pickles, at exactly this path."""
        own = {
            "distances": self.distances,
            "error_bound": self.error_bound,
            "classes": self.classes,
            "kind": self.kind,
            "policy": np.empty((0, 0)) if self.policy is None else self.policy,
            "c_t": self.c_t,
            "c_r": self.c_r,
        }
        write_npz(path, FORMAT_VERSION, own | to_arrays(self.mdp))


def stored_metric(stored: Mapping[str, Any], path: PathLike) -> Metric:
    require_keys(path, stored, "distances", "format_version")
    check_version(path, stored["format_version"].tolist(), FORMAT_VERSION)
    require_keys(path, stored, "error_bound", "classes", "kind", "policy", "c_t", "c_r", "states")
    require_keys(path, stored, "actions", *(f"outcome_{name}" for name in Outcomes._fields))
    return Metric(
        stored["distances"],
        float(stored["error_bound"]),
        stored["classes"],
        str(stored["kind"]),
        stored["policy"] if stored["policy"].size else None,
        float(stored["c_t"]),
        float(stored["c_r"]),
        from_stored(stored),
    )
