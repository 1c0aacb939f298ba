"""A solved metric, and its file."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from statemetric.errors import InputError
from statemetric.files.archives import check_version, require_keys, write_npz
from statemetric.files.atomic import PathLike
from statemetric.mdp.model import MDP
from statemetric.mdp.stored import damaged, from_stored, stored_array, to_arrays
from statemetric.metrics.aggregation import Aggregation, ValueLost, aggregate, value_lost
from statemetric.metrics.embedding import Embedding, embed

if TYPE_CHECKING:
    from statemetric.metrics.sampling_error import SamplingError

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

    def between(self, first: Any, second: Any) -> NDArray[np.float64]:
        """Distances between states, by name or by row, with MICo's self-distances taken out."""
        own, first, second = self.distances.diagonal(), self._rows(first), self._rows(second)
        return self.distances[first, second] - (own[first] + own[second]) / 2

    def _rows(self, states: Any) -> Any:
        if isinstance(states, tuple) and np.ndim(states) == 1:  # perhaps an observation
            name = str(tuple(np.asarray(states).tolist()))
            states = name if self.states[0].startswith("(") else states
        given = np.asarray(states)
        if isinstance(states, slice) or given.dtype.kind == "b":
            return states
        if given.dtype.kind in "iu":
            rows, known = given, (-len(self.states) <= given) & (given < len(self.states))
        else:
            numbers = {name: row for row, name in enumerate(self.states)}
            rows = np.vectorize(lambda name: numbers.get(str(name), -1), [np.int64])(given)
            known = rows >= 0
        if not known.all():
            raise InputError(
                f"The metric has no state {given[~known].tolist()[0]!r}. Its {len(self.states):,} "
                f'states run from "{self.states[0]}" in row 0 to "{self.states[-1]}".'
            )
        return rows

    def aggregate(self, epsilon: float, *, gamma: float | None = None) -> Aggregation:
        """Merge clusters of diameter at most `epsilon` into the states of a smaller MDP.

        The bound holds for optimal values (the policy's, if the kind has one) under `gamma`,
        which is `c_t` by default and at most.
        """
        return aggregate(self, epsilon, self.c_t if gamma is None else gamma)

    def value_lost(self, aggregation: Aggregation, *, gamma: float | None = None) -> ValueLost:
        """What an aggregation really costs under `gamma`, which is `c_t` by default."""
        if not isinstance(aggregation, Aggregation):
            raise InputError(f"value_lost takes what aggregate gives, not {aggregation!r:.40}.")
        return value_lost(self, aggregation, self.c_t if gamma is None else gamma)

    def sampling_error(self, resamples: int = 19, seed: int = 0) -> "SamplingError":
        """For a model estimated from steps: the largest and the mean error, at 95% confidence.

        It solves the metric again for each resample.
        """
        from statemetric.metrics.sampling_error import sampling_error

        return sampling_error(self, resamples, seed)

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
    mdp, read = from_stored(stored, path), partial(stored_array, stored, path)
    n, positive = mdp.n_states, (0, 1e308)
    distances = read("distances", "finite numbers", (n, n), positive)
    bands = (slice(first, first + 256) for first in range(0, n, 256))
    if not all(np.array_equal(distances[band], distances[:, band].T) for band in bands):
        raise damaged(path, "distances is not symmetric")
    if (kind := str(read("kind", "text", ()))) not in KINDS:
        raise damaged(path, f"kind is {kind!r:.40}")
    by_policy = kind in ("on-policy", "mico")
    return Metric(
        distances,
        float(read("error_bound", "finite numbers", (), positive)),
        read("classes", "whole numbers", (n,), (0, n - 1)),
        kind,
        read("policy", "finite numbers", mdp.rewards.shape, (0, 1)) if by_policy else None,
        float(read("c_t", "finite numbers", (), (0, np.nextafter(1, 0)))),
        float(read("c_r", "finite numbers", (), (np.nextafter(0, 1), 1e308))),
        mdp,
    )
