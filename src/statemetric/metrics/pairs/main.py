"""`pair_distances`, and its result."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from statemetric.errors import InputError, check_number, notice
from statemetric.mdp.model import MDP
from statemetric.mdp.values import under_policy
from statemetric.metrics.metric import state_indices
from statemetric.metrics.pairs.search import PairSearch
from statemetric.metrics.solve import checked_settings

LEAST_MEMORY = 100_000


class PairDistances(NamedTuple):
    """From `pair_distances`. Each exact distance lies between its bounds, rounding included.

    Attributes:
        lower: A lower bound for each pair, in the shape of the pairs.
        upper: An upper bound for each.
    """

    lower: NDArray[np.float64]
    upper: NDArray[np.float64]


def pair_distances(
    mdp: MDP,
    first: Any,
    second: Any,
    tol: float | None = None,
    *,
    c_t: float = 0.9,
    c_r: float | None = None,
    kind: str = "standard",
    policy: Any = None,
    gamma: float | None = None,
    seconds: float | None = 100.0,
    memory: float | None = None,
) -> PairDistances:
    """Bound the distances of chosen pairs of states, in an MDP too large for its whole metric.

    The bounds narrow until they are `tol` apart. If time or memory runs out first they still hold,
    and a notice says how wide they are.

    Args:
        mdp: From `load_mdp` or `MDP.from_arrays`.
        first: A state's name or index, or an array of them.
        second: The same, broadcast against `first`.
        tol: The gap between the bounds at which a pair is done. By default 1e-6 where rewards are
            about 1, and in proportion where they are not.
        c_t: The weight on the distance between next-state distributions, from 0 to below 1.
        c_r: The weight on the difference between rewards; by default `1 - c_t`.
        kind: As for `bisimulation_metric`. For "mico", self-distances are not subtracted.
        policy: For "on-policy" and "mico", as for `bisimulation_metric`.
        gamma: The discount under which `policy="optimal"` is optimal; by default `c_t`.
        seconds: The time for all pairs together, or None for no limit.
        memory: The bytes for the search, beside the MDP's own. By default 1 GB, and never more
            than half of what is free.

    Returns:
        `lower` and `upper`, each with a proven bound for every pair.
    """
    c_t, c_r, goal, policy = checked_settings(mdp, c_t, c_r, tol, kind, policy, gamma)
    if seconds is not None:
        check_number("seconds", seconds, zero=False)
    if memory is not None:
        check_number("memory", memory)
        if memory < LEAST_MEMORY:
            raise InputError(f"memory is in bytes, and {memory:g} are too few. 2 GB is 2e9.")
    ends = [np.arange(mdp.n_states)[state_indices(mdp.states, own)] for own in (first, second)]
    try:
        first, second = np.broadcast_arrays(*ends)
    except ValueError:
        raise InputError(
            f"first has shape {ends[0].shape} and second {ends[1].shape}. "
            "Give one state of each for every pair."
        ) from None
    process = mdp if policy is None else under_policy(mdp, policy)
    search = PairSearch(process, c_t, c_r, goal, kind, seconds or math.inf, memory)
    if tol is not None and search.tol > tol:
        raise InputError(
            f"tol={tol:g} is below what double precision can prove for rewards this large. "
            f"Use tol={2 * search.tol:.0e} or more, or a smaller c_r."
        )
    lower, upper = search.bounds(first.ravel(), second.ravel())
    if wide := int((upper - lower > search.tol).sum()):
        notice(
            f"The budget ended before {wide:,} of {len(lower):,} pairs reached "
            f"tol={search.tol:.2g}. Their bounds hold, and are up to {(upper - lower).max():.2g} "
            "apart. More seconds or memory narrow them."
        )
    return PairDistances(lower.reshape(first.shape), upper.reshape(first.shape))
