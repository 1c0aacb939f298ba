"""From a model to its metric."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from statemetric import limits
from statemetric.errors import InputError, check_choice, check_number
from statemetric.mdp.model import MDP
from statemetric.mdp.values import resolve_policy, under_policy
from statemetric.metrics.deterministic import best_paths
from statemetric.metrics.fixed_point import iterate
from statemetric.metrics.kantorovich import kantorovich
from statemetric.metrics.lanes import in_threads
from statemetric.metrics.metric import KINDS, Metric
from statemetric.metrics.mico import independent
from statemetric.metrics.partition import by_first_appearance, quotient
from statemetric.metrics.transport import EPSILON

TILE = 256


def bisimulation_metric(
    mdp: MDP,
    c_t: float = 0.9,
    c_r: float | None = None,
    tol: float = 1e-6,
    kind: str = "standard",
    policy: Any = None,
    *,
    gamma: float | None = None,
) -> Metric:
    """Distances between all states of a finite model, each proven to be within `tol`.

    `c_t` weighs transitions and `c_r`, by default `1 - c_t`, rewards. `kind` is "standard", "lax",
    "on-policy" or "mico". The last two take a `policy`: "uniform" (the default), "optimal" under
    the discount `gamma` (by default `c_t`), one action per state, or (states, actions) chances.
    """
    if not isinstance(mdp, MDP):
        raise InputError(f"Expected an MDP, not a {type(mdp).__name__}. Call load_mdp on it first.")
    check_choice("kind", kind, KINDS)
    check_number("c_t", c_t, below=1)
    c_t, c_r = float(c_t), 1 - float(c_t) if c_r is None else c_r
    check_number("c_r", c_r, zero=False)
    check_number("tol", tol, zero=False)
    spare_bytes = _spare_bytes(mdp.n_states, kind)
    model = mdp
    if kind in ("on-policy", "mico"):
        chosen = "uniform" if policy is None else policy
        policy = resolve_policy(mdp, chosen, c_t if gamma is None else gamma)
        model = under_policy(mdp, policy)
    elif policy is not None:
        raise InputError(f"The {kind} kind takes no policy. Use the on-policy or mico kind.")
    elif kind == "standard":
        mdp.require_all_actions("the standard metric")
    largest_reward = c_r * float(np.abs(model.rewards).max())
    if largest_reward > 1e300 * (1 - c_t):
        raise InputError("The distances would overflow. Use smaller rewards or a smaller c_r.")
    if c_t == 0:  # where each choice leads does not matter, so it must not split classes
        ended = np.ones_like(model.outcomes.terminated)
        model = MDP(model.states, model.actions, model.outcomes._replace(terminated=ended))

    merged = quotient(model, lax=kind == "lax")
    if kind == "mico":
        operator = independent(merged, c_t, c_r, spare_bytes)
    elif kind != "lax" and merged.transitions.nnz == merged.rewards.size:
        operator = best_paths(merged, c_t, c_r, spare_bytes)
    else:
        operator = kantorovich(merged, c_t, c_r, kind == "lax", spare_bytes)
    absolute = 2 * c_r * merged.reward_defect + 2 * EPSILON * largest_reward
    d, bound = iterate(operator, c_t, tol, (absolute, 2 * merged.mass_defect))

    # Going through the triangle keeps the peak at one and a half matrices.
    del operator
    triangle = np.concatenate([d[i, : i + 1] for i in range(len(d))])
    del d
    distances = _expanded(triangle, merged.labels)
    classes = by_first_appearance(merged.labels)
    return Metric(distances, bound, classes, kind, policy, c_t, float(c_r), mdp)


def _expanded(triangle: NDArray[np.float64], labels: NDArray[np.int64]) -> NDArray[np.float64]:
    """Each row takes what its own row of the triangle holds, and the rest from its mirror image."""
    n, order = len(labels), np.argsort(labels)
    distances, tiles = np.empty((n, n)), [slice(at, at + TILE) for at in range(0, n, TILE)]

    def fill(rows: slice) -> None:
        own = np.zeros(labels.max() + 1)
        for state in order[rows]:  # rising, so that `own` ends in zeros
            width = labels[state] + 1
            own[:width] = triangle[width * (width - 1) // 2 :][:width]
            own.take(labels, out=distances[state], mode="clip")

    def mirror(rows: slice) -> None:
        for columns in tiles[rows.start // TILE :]:
            tile = np.maximum(distances[rows, columns], distances[columns, rows].T)
            distances[rows, columns], distances[columns, rows] = tile, tile.T

    for step in (fill, mirror):
        in_threads(step, tiles, n * n)
    return distances


def _spare_bytes(states: int, kind: str) -> float:
    """The memory that short cuts may take, after refusing a metric that cannot fit at all."""
    needed = 8 * states**2 * (3 if kind == "mico" else 1.5)
    cure = "Use a smaller model or a larger machine."
    limits.check_memory(needed, f"A metric on {states:,} states", cure)
    return (limits.available_memory() - needed) / 2
