"""A solved metric between two MDPs, what it says of them, and its file."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from statemetric.errors import InputError
from statemetric.files.archives import check_version, require_keys, write_npz
from statemetric.files.atomic import PathLike
from statemetric.mdp.model import MDP
from statemetric.mdp.stored import from_stored, stored_array, to_arrays
from statemetric.mdp.union import own_changes, places
from statemetric.mdp.values import optimal_values, under_policy
from statemetric.metrics.aggregation import check_merging
from statemetric.metrics.metric import ROUNDING, state_indices, stored_settings
from statemetric.metrics.transfer import (
    Transfer,
    ValueBounds,
    transferred,
    value_bounds,
    within_rewards,
)

FORMAT_VERSION = 1
SIDES = ("old", "new")


class Changes(NamedTuple):
    """How each state of the new MDP differs from the old state of the same name.

    Attributes:
        source: That old state's index, or the nearest one's where none has the name.
        moved: The distance from `source`.
        nearest: The old state that behaves most like it; `source` where that is as near as any.
        reward: The largest change in the expected reward of one of its actions.
        transition: The largest share of an action's probability that goes elsewhere; 1 for a state
            that only the new MDP has. The lax kind compares each action with the most similar one.
        begins: Whether it moved, and its own rewards or transitions changed. The other states that
            moved only lead to these.
    """

    source: NDArray[np.int64]
    moved: NDArray[np.float64]
    nearest: NDArray[np.int64]
    reward: NDArray[np.float64]
    transition: NDArray[np.float64]
    begins: NDArray[np.bool_]

    def largest_first(self) -> NDArray[np.int64]:
        """The states that moved."""
        return np.argsort(-self.moved, kind="stable")[: np.count_nonzero(self.moved)]


@dataclass(frozen=True, eq=False)
class CrossMetric:
    """Distances between the states of two MDPs, from `cross_metric` or `load_metric`.

    Attributes:
        distances: (old states, new states).
        error_bound: No distance is further than this from the exact one.
        kind: "standard", "lax", "on-policy" or "mico".
        policies: For the last two kinds, each MDP's (states, actions) probabilities; else None.
        c_t: The weight on transitions.
        c_r: The weight on rewards.
        old: The MDP of the rows.
        new: The MDP of the columns.
    """

    distances: NDArray[np.float64] = field(repr=False)
    error_bound: float
    kind: str
    policies: tuple[NDArray[np.float64], ...] | None = field(repr=False)
    c_t: float
    c_r: float
    old: MDP
    new: MDP

    @property
    def _processes(self) -> tuple[MDP, ...]:
        mdps = self.old, self.new
        return tuple(map(under_policy, mdps, self.policies)) if self.policies else mdps

    def between(self, old: Any, new: Any) -> NDArray[np.float64]:
        """Distances from old states to new ones.

        Args:
            old: An old state's name or index, or an array of them.
            new: The same of the new MDP, broadcast against `old`.

        Returns:
            A distance for each pair.
        """
        rows, columns = state_indices(self.old.states, old), state_indices(self.new.states, new)
        return self.distances[rows, columns]

    def changes(self) -> Changes:
        """Find the states whose behaviour moved, and those where the change begins.

        Returns:
            For each new state: how far it `moved` from its `source`, the old state of the same
            name; its `nearest` old state; the change in its own `reward` and `transition`; and
            whether a change `begins` there.
        """
        if self.kind == "mico":
            raise InputError(
                "Under MICo even a state that did not change is far from itself. "
                "Use the on-policy kind to see what changed."
            )
        d, (old, new) = self.distances, self._processes
        least, columns = d.min(0), np.arange(new.n_states)
        nearest, namesakes = (d == least).argmax(0), places(new.states, old.states)
        source = np.where(namesakes < 0, nearest, namesakes)
        moved, (reward, transition) = d[source, columns], own_changes(old, new, self.kind == "lax")
        nearest = np.where(moved <= least + 2 * self.error_bound, source, nearest)
        differs = (reward > ROUNDING * np.abs(new.rewards).max(1)) | (transition > ROUNDING)
        return Changes(source, moved, nearest, reward, transition, differs & (moved > 0))

    def value_bounds(self, *, gamma: float | None = None) -> ValueBounds:
        """Bound the new MDP's optimal values (or its policy's, if it has one) by the old one's.

        Args:
            gamma: The discount; `c_t` by default and at most.

        Returns:
            A proven `lower` and `upper` bound for each new state.
        """
        gamma = self.c_t if gamma is None else gamma
        check_merging(0, gamma, self.c_t)
        old, new = self._processes
        bounds = value_bounds(
            optimal_values(old, gamma), self.distances, self.error_bound, self.c_r
        )
        return within_rewards(bounds, new, gamma)

    def transfer(self, *, gamma: float | None = None) -> Transfer:
        """Make a policy for the new MDP from the old one's, and find what it loses.

        In no state is it worse than copying the old optimal action by name, or from the nearest
        old state.

        Args:
            gamma: The discount; `c_t` by default and at most.

        Returns:
            For each new state: the `policy`'s action, a proven `loss_bound`, the true `loss`, the
            `copy_loss` of the old optimal policy, and the optimal `values`.
        """
        if self.policies:
            raise InputError(
                f"The {self.kind} kind bounds the values of a fixed policy. "
                "Use the standard or lax kind to transfer one."
            )
        bounds, gamma = self.value_bounds(gamma=gamma), self.c_t if gamma is None else gamma
        changes = self.changes()
        return transferred(self.old, self.new, (changes.source, changes.nearest), bounds, gamma)

    def save(self, path: PathLike, *, force: bool = False) -> None:
        """Write an `.npz` file, without pickles, which `load_metric` reads.

        Args:
            path: Used exactly as given.
            force: Replace a file of another kind, which is otherwise kept as `NAME.~1~`.
        """
        arrays = {
            key: vars(self)[key] for key in ("distances", "error_bound", "kind", "c_t", "c_r")
        }
        for side, mdp in zip(SIDES, (self.old, self.new), strict=True):
            arrays |= {f"{side}_{name}": array for name, array in to_arrays(mdp).items()}
        arrays |= zip((f"{side}_policy" for side in SIDES), self.policies or (), strict=False)
        write_npz(path, FORMAT_VERSION, arrays, "cross metric", force=force)


def stored_cross_metric(stored: Mapping[str, Any], path: PathLike) -> CrossMetric:
    require_keys(path, stored, "distances", "format_version")
    check_version(path, stored["format_version"].tolist(), FORMAT_VERSION)
    error_bound, kind, c_t, c_r = stored_settings(stored, path)
    read, mdps, policies = partial(stored_array, stored, path), [], []
    for side in SIDES:
        own = {name[4:]: array for name, array in stored.items() if name.startswith(f"{side}_")}
        mdps.append(from_stored(own, f"{path} (its {side} MDP)"))
        if kind in ("on-policy", "mico"):
            policies.append(
                read(f"{side}_policy", "finite numbers", mdps[-1].rewards.shape, (0, 1))
            )
    distances = read("distances", "finite numbers", tuple(m.n_states for m in mdps), (0, 1e308))
    return CrossMetric(distances, error_bound, kind, tuple(policies) or None, c_t, c_r, *mdps)
