"""Distances between all states: merge the bisimilar ones, pick an operator, and iterate it."""

import numpy as np
from numpy.typing import NDArray

from statemetric import limits
from statemetric.errors import InputError
from statemetric.mdp.model import MDP
from statemetric.mdp.values import under_policy
from statemetric.metrics.deterministic import best_paths
from statemetric.metrics.fixed_point import iterate
from statemetric.metrics.kantorovich import kantorovich
from statemetric.metrics.lanes import in_threads
from statemetric.metrics.mico import independent
from statemetric.metrics.partition import by_first_appearance, quotient
from statemetric.metrics.transport import EPSILON

TILE = 256
SMALL_STATES = 500  # their working space is not worth counting
WORKING_BYTES = 128e6  # at most, for the rows that a sweep copies and its threads
BYTES_PER_OUTCOME = 100  # for the quotient


def all_distances(
    mdp: MDP, c_t: float, c_r: float, tol: float, kind: str, policy: NDArray[np.float64] | None
) -> tuple[NDArray[np.float64], float, NDArray[np.int64]]:
    """The distances, their error bound, and the classes."""
    spare_bytes = _spare_bytes(mdp, kind)
    process = mdp if policy is None else under_policy(mdp, policy)
    largest_reward = c_r * float(np.abs(process.rewards).max())
    if largest_reward > 1e300 * (1 - c_t):
        raise InputError("The distances would overflow. Use smaller rewards or a smaller c_r.")
    if c_t == 0:  # where each choice leads does not matter, so it must not split classes
        ended = np.ones_like(process.outcomes.terminated)
        process = MDP(process.states, process.actions, process.outcomes._replace(terminated=ended))

    merged = quotient(process, lax=kind == "lax")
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
    return _expanded(triangle, merged.labels), bound, by_first_appearance(merged.labels)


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


def _spare_bytes(mdp: MDP, kind: str) -> float:
    """The memory that shortcuts may take, after refusing a metric that cannot fit at all."""
    states = mdp.n_states
    needed = 8 * states**2 * (3 if kind == "mico" else 1.5)
    what, cure = f"A metric on {states:,} states", "Use a smaller MDP or a larger machine."
    limits.check_memory(needed, what, cure)
    if states > SMALL_STATES:
        needed += min(8 * states**2, WORKING_BYTES) + BYTES_PER_OUTCOME * len(mdp.outcomes.choice)
        limits.check_memory(needed, f"{what}, with its working space,", cure)
    return (limits.available_memory() - needed) / 2
