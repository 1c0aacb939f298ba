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
from statemetric.metrics.partition import Quotient, by_first_appearance, cross_block, quotient
from statemetric.metrics.transport import EPSILON

TILE = 256
SMALL_STATES = 500  # their working space is not worth counting
WORKING_BYTES = 128e6  # at most, for the rows that a sweep copies and its threads
BYTES_PER_OUTCOME = 100  # for the quotient


def all_distances(
    mdp: MDP, c_t: float, c_r: float, tol: float, kind: str, policy: NDArray[np.float64] | None
) -> tuple[NDArray[np.float64], float, NDArray[np.int64]]:
    """The distances, their error bound, and the classes."""
    n = mdp.n_states
    spare_bytes = _spare_bytes(mdp, n * n, 24 if kind == "mico" else 12, f"on {n:,} states")
    merged = _merged(mdp if policy is None else under_policy(mdp, policy), c_t, kind)
    d, bound = solved(merged, c_t, c_r, tol, kind, spare_bytes)
    # Going through the triangle keeps the peak at one and a half matrices.
    triangle = np.concatenate([d[i, : i + 1] for i in range(len(d))])
    del d
    return _expanded(triangle, merged.labels), bound, by_first_appearance(merged.labels)


def cross_distances(
    union: MDP, first: int, c_t: float, c_r: float, tol: float, kind: str
) -> tuple[NDArray[np.float64], float]:
    """From the `first` states of two MDPs side by side to the rest, and the error bound."""
    second = union.n_states - first
    what = f"between {first:,} and {second:,} states"
    spare_bytes = _spare_bytes(union, first * second, 24 if kind == "mico" else 16, what)
    merged = _merged(union, c_t, kind)
    block = cross_block(merged, first)
    d, bound = solved(block, c_t, c_r, tol, kind, spare_bytes)
    distances = d[np.ix_(*np.split(block.labels, [first]))]
    if kind != "mico":  # sweeps only come near the 0 between bisimilar states
        for row, label in zip(distances, merged.labels, strict=False):
            row[merged.labels[first:] == label] = 0
    return distances, bound


def _merged(process: MDP, c_t: float, kind: str) -> Quotient:
    if c_t == 0:  # where each choice leads does not matter, so it must not split classes
        ended = np.ones_like(process.outcomes.terminated)
        process = MDP(process.states, process.actions, process.outcomes._replace(terminated=ended))
    return quotient(process, lax=kind == "lax")


def solved(
    q: Quotient, c_t: float, c_r: float, tol: float, kind: str, spare_bytes: float
) -> tuple[NDArray[np.float64], float]:
    largest_reward = c_r * float(np.abs(q.rewards).max())
    if largest_reward > 1e300 * (1 - c_t):
        raise InputError("The distances would overflow. Use smaller rewards or a smaller c_r.")
    if kind == "mico":
        operator = independent(q, c_t, c_r, spare_bytes)
    elif kind != "lax" and q.transitions.nnz == q.rewards.size:
        operator = best_paths(q, c_t, c_r, spare_bytes)
    else:
        operator = kantorovich(q, c_t, c_r, kind == "lax", spare_bytes)
    absolute = 2 * c_r * q.reward_defect + 2 * EPSILON * largest_reward
    return iterate(operator, q.rows, c_t, tol, (absolute, 2 * q.mass_defect))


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


def _spare_bytes(mdp: MDP, pairs: int, pair_bytes: int, size: str) -> float:
    """The memory that shortcuts may take, after refusing a metric that cannot fit at all."""
    needed: float = pairs * pair_bytes
    what = f"A metric {size}"
    cure = "Use a larger machine, or within one MDP use pair_distances (statemetric pairs)."
    limits.check_memory(needed, what, cure)
    if pairs > SMALL_STATES**2:
        needed += min(8 * pairs, WORKING_BYTES) + BYTES_PER_OUTCOME * len(mdp.outcomes.choice)
        limits.check_memory(needed, f"{what}, with its working space,", cure)
    return (limits.available_memory() - needed) / 2
