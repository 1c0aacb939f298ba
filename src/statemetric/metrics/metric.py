"""A solved metric, and its file."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from statemetric import progress
from statemetric.errors import InputError, check_count
from statemetric.files.archives import check_version, require_keys, write_npz
from statemetric.files.atomic import PathLike
from statemetric.limits import check_memory
from statemetric.mdp.counts import resampled, rewards_differ
from statemetric.mdp.model import MDP
from statemetric.mdp.stored import damaged, from_stored, stored_array, to_arrays
from statemetric.mdp.values import greedy, optimal_values, start_distribution, under_policy
from statemetric.metrics.aggregation import (
    Aggregation,
    ValueLost,
    averaged,
    check_merging,
    clusters,
)
from statemetric.metrics.embedding import Embedding, fit

FORMAT_VERSION = 1
KINDS = ("standard", "lax", "on-policy", "mico")
ROUNDING = 1e-12  # of values, as a share of the largest
LEAST_RESAMPLES = 19  # a twentieth draw exceeds the largest of these one time in twenty
RESAMPLE_ACCURACY = 1e-4  # of each resample's metric, as a share of the most that a distance can be


class SamplingError(NamedTuple):
    """Each is not exceeded with 95% confidence."""

    largest: float  # of any distance
    mean: float  # over all pairs of states


def state_indices(names: tuple[str, ...], states: Any) -> Any:
    """An index into `names`, for states given by name or by index."""
    if isinstance(states, tuple) and np.ndim(states) == 1:  # perhaps an observation
        name = str(tuple(np.asarray(states).tolist()))
        states = name if names[0].startswith("(") else states
    given = np.asarray(states)
    if isinstance(states, slice) or given.dtype.kind == "b":
        return states
    if given.dtype.kind in "iu":
        rows, known = given, (-len(names) <= given) & (given < len(names))
    else:
        numbers = {name: row for row, name in enumerate(names)}
        rows = np.vectorize(lambda name: numbers.get(str(name), -1), [np.int64])(given)
        known = rows >= 0
    if not known.all():
        raise InputError(
            f"The metric has no state {given[~known].tolist()[0]!r}. Its {len(names):,} "
            f'states run from "{names[0]}" at index 0 to "{names[-1]}".'
            + " Give indices as integers, not floats."
            * (given.dtype.kind == "f")
        )
    return rows


@dataclass(frozen=True, eq=False)
class Metric:
    """Distances between an MDP's states, from `bisimulation_metric` or `load_metric`.

    Attributes:
        distances: (states, states).
        error_bound: No distance is further than this from the exact one.
        classes: A number for each state, shared by bisimilar states.
        kind: "standard", "lax", "on-policy" or "mico".
        policy: (states, actions) probabilities for the last two kinds, and otherwise None.
        c_t: The weight on transitions.
        c_r: The weight on rewards.
        mdp: The MDP that was solved.
    """

    distances: NDArray[np.float64] = field(repr=False)
    error_bound: float
    classes: NDArray[np.int64] = field(repr=False)
    kind: str
    policy: NDArray[np.float64] | None = field(repr=False)
    c_t: float
    c_r: float
    mdp: MDP

    @property
    def _process(self) -> MDP:
        return self.mdp if self.policy is None else under_policy(self.mdp, self.policy)

    @property
    def states(self) -> tuple[str, ...]:
        """The states' names, in the order of `distances`."""
        return self.mdp.states

    def between(self, first: Any, second: Any) -> NDArray[np.float64]:
        """Distances between states, with MICo's self-distances subtracted.

        Args:
            first: A state's name or index, or an array of them.
            second: The same, broadcast against `first`.

        Returns:
            A distance for each pair.
        """
        first, second = state_indices(self.states, first), state_indices(self.states, second)
        own = self.distances.diagonal()
        return self.distances[first, second] - (own[first] + own[second]) / 2

    def aggregate(self, epsilon: float, *, gamma: float | None = None) -> Aggregation:
        """Merge nearby states into the states of a smaller MDP.

        Args:
            epsilon: The largest distance within a cluster; 0 loses nothing.
            gamma: The discount of the values that are bounded; `c_t` by default and at most.

        Returns:
            `mdp`, each state's cluster in `state_map`, and a `value_bound` on the change of any
            optimal value (or of the policy's, if the metric has one).
        """
        gamma = self.c_t if gamma is None else gamma
        check_merging(epsilon, gamma, self.c_t)
        labels = clusters(self.distances, self.classes, epsilon)
        bound = (epsilon + self.error_bound) / (self.c_r * (1 - gamma))
        return Aggregation(averaged(self._process, labels, self.kind == "lax"), labels, bound)

    def value_lost(self, aggregation: Aggregation, *, gamma: float | None = None) -> ValueLost:
        """Solve both MDPs to find what an aggregation costs.

        Args:
            aggregation: From this metric's `aggregate`.
            gamma: The discount; by default `c_t`.

        Returns:
            The original's `largest_value`, the largest `value_error`, and the regret of the
            smaller MDP's optimal policy: `worst_loss` from any state, `start_loss` from the start.
        """
        if not isinstance(aggregation, Aggregation):
            raise InputError(f"value_lost takes what aggregate gives, not {aggregation!r:.40}.")
        mdp, (small, state_map, _) = self._process, aggregation
        if state_map.shape != (mdp.n_states,) or small.actions != mdp.actions:
            raise InputError("The aggregation is of another MDP. Use this metric's aggregate.")
        gamma = self.c_t if gamma is None else gamma
        best, coarse = optimal_values(mdp, gamma), optimal_values(small, gamma)
        largest = float(np.abs(best).max())

        def worst(errors: NDArray[np.float64]) -> float:
            return float(errors.max()) if errors.max() > ROUNDING * largest else 0.0

        sizes = largest, worst(np.abs(best - coarse[state_map]))
        if self.policy is not None:
            return ValueLost(*sizes, None, None)
        if self.kind == "lax":  # a cluster's action may mean something else to each member
            actions = greedy(mdp, coarse[state_map], gamma)
        else:
            actions = greedy(small, coarse, gamma)[state_map]
        loss = np.maximum(best - optimal_values(under_policy(mdp, actions), gamma), 0)
        return ValueLost(*sizes, worst(loss), worst(start_distribution(mdp) @ loss))

    def sampling_error(self, resamples: int = 19, seed: int = 0) -> SamplingError:
        """Bootstrap the error of the distances, for an MDP estimated from transitions.

        Args:
            resamples: At least 19. The metric is solved again for each.
            seed: Seeds the resampling.

        Returns:
            Upper 95% confidence bounds on the `largest` and the `mean` error.
        """
        from statemetric.metrics.distances import all_distances  # loads Numba

        check_count("resamples", resamples, LEAST_RESAMPLES)
        check_count("seed", seed, 0)
        mdp, rng, errors = self.mdp, np.random.default_rng(seed), []
        if mdp.visits is None:
            raise InputError("The MDP is not estimated from steps, so it has no sampling error.")
        if not rewards_differ(mdp):
            raise InputError(
                "Every transition has the same reward, so the sampling error is unknown. "
                "Collect more, or use a policy that finds the reward."
            )
        reach = self.c_r * float(np.abs(mdp.outcomes.reward).max()) / (1 - self.c_t)
        tol = max(RESAMPLE_ACCURACY * reach, self.error_bound)
        with progress.task("Resampling the MDP", resamples) as report:
            for done in range(resamples):
                drawn = resampled(mdp, rng)
                gaps = all_distances(drawn, self.c_t, self.c_r, tol, self.kind, self.policy)[0]
                gaps -= self.distances
                errors.append((np.abs(gaps, out=gaps).max(), gaps.mean()))
                del gaps
                report(done + 1)
        rank = math.ceil(0.95 * (resamples + 1) - 1e-9)
        return SamplingError(*np.sort(errors, 0)[rank - 1].tolist())

    def embed(self, k: int) -> Embedding:
        """Place the states so that their Euclidean distances fit the metric.

        Args:
            k: The number of dimensions.

        Returns:
            (states, k) `coordinates`, and their `distortion`: the root of the summed squared
            errors over the summed squared distances.
        """
        check_count("k", k)
        _, leaders, counts = np.unique(self.classes, return_index=True, return_counts=True)
        what = f"Embedding {len(leaders):,} classes"
        check_memory(32 * len(leaders) * (len(leaders) + k), what, "Aggregate the MDP first.")
        points, distortion = fit(self.between(leaders[:, None], leaders), counts.astype(float), k)
        return Embedding(points[self.classes], distortion)

    def save(self, path: PathLike, *, force: bool = False) -> None:
        """Write an `.npz` file, without pickles, which `load_metric` reads.

        Args:
            path: Used exactly as given.
            force: Replace a file of another kind, which is otherwise kept as `NAME.~1~`.
        """
        own = {
            "distances": self.distances,
            "error_bound": self.error_bound,
            "classes": self.classes,
            "kind": self.kind,
            "policy": np.empty((0, 0)) if self.policy is None else self.policy,
            "c_t": self.c_t,
            "c_r": self.c_r,
        }
        write_npz(path, FORMAT_VERSION, own | to_arrays(self.mdp), "metric", force=force)


def stored_metric(stored: Mapping[str, Any], path: PathLike) -> Metric:
    require_keys(path, stored, "distances", "format_version")
    check_version(path, stored["format_version"].tolist(), FORMAT_VERSION)
    mdp, read = from_stored(stored, path), partial(stored_array, stored, path)
    n = mdp.n_states
    distances = read("distances", "finite numbers", (n, n), (0, 1e308))
    bands = (slice(first, first + 256) for first in range(0, n, 256))
    if not all(np.array_equal(distances[band], distances[:, band].T) for band in bands):
        raise damaged(path, "distances is not symmetric")
    error_bound, kind, c_t, c_r = stored_settings(stored, path)
    by_policy = kind in ("on-policy", "mico")
    policy = read("policy", "finite numbers", mdp.rewards.shape, (0, 1)) if by_policy else None
    classes = read("classes", "whole numbers", (n,), (0, n - 1))
    return Metric(distances, error_bound, classes, kind, policy, c_t, c_r, mdp)


def stored_settings(stored: Mapping[str, Any], path: PathLike) -> tuple[float, str, float, float]:
    """The error bound, the kind, `c_t` and `c_r`."""
    read = partial(stored_array, stored, path)
    if (kind := str(read("kind", "text", ()))) not in KINDS:
        raise damaged(path, f"kind is {kind!r:.40}")
    return (
        float(read("error_bound", "finite numbers", (), (0, 1e308))),
        kind,
        float(read("c_t", "finite numbers", (), (0, np.nextafter(1, 0)))),
        float(read("c_r", "finite numbers", (), (np.nextafter(0, 1), 1e308))),
    )
