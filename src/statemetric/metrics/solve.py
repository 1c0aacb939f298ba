"""From a tabular MDP to its metric, and from two to the metric between them."""

from typing import Any

from statemetric.errors import InputError, check_choice, check_number, listed
from statemetric.mdp.model import MDP
from statemetric.mdp.union import policy_by_name, side_by_side
from statemetric.mdp.values import resolve_policy, reward_unit, under_policy
from statemetric.metrics.cross import CrossMetric
from statemetric.metrics.distances import all_distances, cross_distances
from statemetric.metrics.metric import KINDS, Metric

DEFAULT_TOL = 1e-6  # of the reward unit
PROVABLE = 1e-12  # a sweep's rounding stays far below this share of the largest distance


def _default_tol(mdp: MDP, c_t: float, c_r: float) -> float:
    """In the unit of the rewards, but no less than can be proven beside the largest of them."""
    weight = c_r / (1 - c_t)
    reach = min(weight * float(abs(mdp.rewards).max()), 1e300)
    floor = reach * min(PROVABLE / (1 - c_t), DEFAULT_TOL)
    return max(DEFAULT_TOL * reward_unit(mdp) * min(weight, 1), floor)


def checked_settings(
    mdp: MDP, c_t: float, c_r: float | None, tol: float | None, kind: str, policy: Any, gamma: Any
) -> tuple[float, float, float, Any]:
    """`c_t`, `c_r`, `tol` and the policy's probabilities, with their defaults filled in."""
    if not isinstance(mdp, MDP):
        raise InputError(f"Expected an MDP, not a {type(mdp).__name__}. Call load_mdp on it first.")
    check_choice("kind", kind, KINDS)
    check_number("c_t", c_t, below=1)
    c_t, c_r = float(c_t), 1 - float(c_t) if c_r is None else c_r
    check_number("c_r", c_r, zero=False)
    tol = _default_tol(mdp, c_t, c_r) if tol is None else tol
    check_number("tol", tol, zero=False)
    if gamma is not None and not (isinstance(policy, str) and policy == "optimal"):
        raise InputError('gamma only defines policy="optimal". The metric\'s own discount is c_t.')
    if kind in ("on-policy", "mico"):
        chosen = "uniform" if policy is None else policy
        policy = resolve_policy(mdp, chosen, c_t if gamma is None else gamma)
    elif policy is not None:
        raise InputError(f"The {kind} kind takes no policy. Use the on-policy or mico kind.")
    elif kind == "standard":
        mdp.require_all_actions("the standard metric")
    return c_t, float(c_r), tol, policy


def bisimulation_metric(
    mdp: MDP,
    c_t: float = 0.9,
    c_r: float | None = None,
    tol: float | None = None,
    kind: str = "standard",
    policy: Any = None,
    *,
    gamma: float | None = None,
) -> Metric:
    """Compute the distances between all states of a tabular MDP, with a proven error bound.

    Args:
        mdp: From `load_mdp` or `MDP.from_arrays`.
        c_t: The weight on the distance between next-state distributions, from 0 to below 1.
        c_r: The weight on the difference between rewards; by default `1 - c_t`.
        tol: The largest error allowed in any distance. By default 1e-6 where rewards are about 1,
            and in proportion where they are not.
        kind: "standard" (Ferns et al. 2004), "lax" (Taylor et al. 2008), "on-policy"
            (Castro 2020) or "mico" (Castro et al. 2021).
        policy: For the last two kinds: "uniform" (the default), "optimal", one action per state,
            or (states, actions) probabilities.
        gamma: The discount under which `policy="optimal"` is optimal; by default `c_t`.

    Returns:
        The distances, their error bound, and the classes of bisimilar states.
    """
    c_t, c_r, tol, policy = checked_settings(mdp, c_t, c_r, tol, kind, policy, gamma)
    solved = all_distances(mdp, c_t, c_r, tol, kind, policy)
    return Metric(*solved, kind, policy, c_t, c_r, mdp)


def cross_metric(
    old: MDP,
    new: MDP,
    c_t: float = 0.9,
    c_r: float | None = None,
    tol: float | None = None,
    kind: str = "standard",
    policy: Any = None,
    *,
    new_policy: Any = None,
    gamma: float | None = None,
) -> CrossMetric:
    """Compute the distance from each state of one MDP to each of another, with a proven bound.

    It is the metric of the two MDPs side by side, of which only this block is solved.

    Args:
        old: The MDP of the rows, from `load_mdp` or `MDP.from_arrays`.
        new: The MDP of the columns. Actions are matched by name.
        c_t: The weight on the distance between next-state distributions, from 0 to below 1.
        c_r: The weight on the difference between rewards; by default `1 - c_t`.
        tol: The largest error allowed in any distance; by default 1e-6 of a typical reward.
        kind: As for `bisimulation_metric`. Only "standard" needs the same actions in both MDPs.
        policy: For "on-policy" and "mico": the old MDP's policy, as for `bisimulation_metric`.
        new_policy: The new MDP's. By default `policy`, with states and actions matched by name;
            "optimal" is each MDP's own optimal policy.
        gamma: The discount under which "optimal" is optimal; by default `c_t`.

    Returns:
        The (old states, new states) distances and their error bound.
    """
    optimal = [isinstance(each, str) and each == "optimal" for each in (policy, new_policy)]
    own_gamma = None if optimal == [False, True] else gamma
    c_t, c_r, _, first = checked_settings(old, c_t, c_r, tol, kind, policy, own_gamma)
    if new_policy is None and isinstance(policy, str | None):
        new_policy, optimal[1] = policy, optimal[0]
    elif new_policy is None and isinstance(new, MDP):
        new_policy = policy_by_name(old, new, first)
    *_, second = checked_settings(
        new, c_t, c_r, tol, kind, new_policy, gamma if optimal[1] else None
    )
    if kind == "standard" and {*old.actions} != {*new.actions}:
        shared = {*old.actions} & {*new.actions}
        own = (
            f"Only the {side} MDP has these actions: {listed(odd, 8)}. "
            for side, mdp in (("old", old), ("new", new))
            if (odd := [name for name in mdp.actions if name not in shared])
        )
        raise InputError(
            f"{''.join(own)}The standard metric matches actions by name. Rename them, or match "
            'them by effect with kind="lax" (--kind lax).'
        )
    union, policies = side_by_side(old, new), None if first is None else (first, second)
    tol = _default_tol(union, c_t, c_r) if tol is None else tol
    if policies:
        union = side_by_side(under_policy(old, first), under_policy(new, second))
    solved = cross_distances(union, old.n_states, c_t, c_r, tol, kind)
    return CrossMetric(*solved, kind, policies, c_t, c_r, old, new)
