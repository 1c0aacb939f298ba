"""A smaller MDP from clusters of nearby states (Ferns et al. 2004)."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from statemetric.errors import InputError, check_number
from statemetric.files.archives import write_npz
from statemetric.files.atomic import PathLike
from statemetric.mdp import stored
from statemetric.mdp.model import MDP
from statemetric.mdp.outcomes import Outcomes


class Aggregation(NamedTuple):
    """A smaller MDP whose states are clusters of the original's.

    Attributes:
        mdp: Each state is named after the first member of its cluster.
        state_map: The cluster of each original state.
        value_bound: No state's value differs by more from its cluster's.
    """

    mdp: MDP
    state_map: NDArray[np.int64]
    value_bound: float

    def save(self, path: PathLike, *, force: bool = False) -> None:
        """Write the smaller MDP and `state_map` as an `.npz` file, which `load_mdp` reads.

        Args:
            path: Used exactly as given.
            force: Replace a file of another kind, which is otherwise kept as `NAME.~1~`.
        """
        arrays = {"state_map": self.state_map, "value_bound": self.value_bound}
        arrays |= stored.to_arrays(self.mdp)
        write_npz(path, stored.FORMAT_VERSION, arrays, "aggregation", force=force)


class ValueLost(NamedTuple):
    """The exact cost of an aggregation. The losses are None if the metric has a fixed policy.

    Attributes:
        largest_value: The largest absolute value in the original MDP, for scale.
        value_error: The most that a state's value differs from its cluster's.
        worst_loss: The regret of the smaller MDP's optimal policy, from the worst state.
        start_loss: That regret from the start distribution.
    """

    largest_value: float
    value_error: float
    worst_loss: float | None
    start_loss: float | None


def clusters(distances: NDArray[Any], classes: NDArray[Any], epsilon: float) -> NDArray[np.int64]:
    """Grow each cluster from the first free class, always by the class that widens it least."""
    leaders = np.unique(classes, return_index=True)[1]
    labels, count = np.full(len(leaders), -1), 0
    for seed in range(len(leaders)):
        if labels[seed] >= 0:
            continue
        widths, member = np.zeros(len(leaders)), seed
        while widths[member] <= epsilon:
            labels[member] = count
            widths = np.maximum(widths, distances[leaders[member], leaders])
            widths[labels >= 0] = np.inf
            member = int(widths.argmin())
        count += 1
    return labels[classes]


def check_merging(epsilon: float, gamma: float, c_t: float) -> None:
    check_number("epsilon", epsilon)
    check_number("gamma", gamma, below=1)
    if gamma > c_t:
        raise InputError(
            f"Values under gamma={gamma} are bounded only by a metric with c_t at least that; "
            f"this one has c_t={c_t}."
        )


def averaged(mdp: MDP, labels: NDArray[np.int64], lax: bool) -> MDP:
    """The MDP of the clusters that `labels` gives."""
    _, leaders, sizes = np.unique(labels, return_index=True, return_counts=True)
    # Under the lax metric, members' actions do not correspond, so the first stands for all.
    weights = np.isin(np.arange(mdp.n_states), leaders) if lax else 1 / sizes[labels]
    o = mdp.outcomes
    state, action = np.divmod(o.choice, mdp.n_actions)
    moved = Outcomes.of(
        labels[state] * mdp.n_actions + action,
        labels[o.next_state],
        o.probability * weights[state],
        o.reward,
        o.terminated,
    ).take(weights[state] > 0)
    start = None if mdp.start is None else np.bincount(labels, mdp.start).astype(np.float64)
    return MDP(tuple(mdp.states[leader] for leader in leaders), mdp.actions, moved.merged(), start)
