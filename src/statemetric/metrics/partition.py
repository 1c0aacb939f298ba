"""The bisimulation partition, by refinement, and the quotient MDP that metrics are solved on."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from statemetric.mdp.model import MDP
from statemetric.metrics.ordering import sweep_order

ROUNDING = 1e-12  # relative


@dataclass(frozen=True)
class Quotient:
    """One state per class. Ending is an ordinary absorbing state here.

    Of two MDPs, the classes of the matrix's `columns` come first, and then those of its rows. Each
    side numbers its successors from its own first class.
    """

    transitions: sparse.csr_array  # (classes * actions, classes); a lacking action has no entries
    rewards: NDArray[np.float64]  # (classes, actions)
    labels: NDArray[np.int64]  # the class of each of the source's states
    # How far any state is from its class's representative: rounding, not quite zero.
    reward_defect: float
    mass_defect: float
    columns: int = 0  # 0 for one MDP, whose classes are both the rows and the columns

    @property
    def rows(self) -> int:
        return len(self.rewards) - self.columns

    def over_pairs(self, counts: NDArray[Any]) -> NDArray[np.int64]:
        """For each row, the sum of the `counts` of the classes that a sweep pairs it with."""
        if self.columns:
            return np.full(self.rows, counts[: self.columns].sum())
        return np.cumsum(counts) - counts


def by_first_appearance(labels: NDArray[Any]) -> NDArray[np.int64]:
    _, first, inverse = np.unique(labels, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first))[inverse]


def _levels(values: NDArray[np.float64]) -> NDArray[np.int64]:
    """One integer per value, the same for values that differ by rounding alone."""
    distinct, inverse = np.unique(values, return_inverse=True)
    apart = np.diff(distinct) > ROUNDING * np.abs(distinct[1:])
    return np.concatenate([[0], np.cumsum(apart)])[inverse]


def _hash(*columns: NDArray[Any]) -> NDArray[np.uint64]:
    """Mix integer columns with the SplitMix64 finaliser. Sums of hashes stand for sets."""
    x = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        x = x + column.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
        x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        x ^= x >> np.uint64(31)
    return x


def _entries(matrix: sparse.csr_array, rows: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """The places of these rows' entries, and where each row starts among them.

    Refinement may take a round per state, and SciPy's own indexing would be most of its time.
    """
    lengths = matrix.indptr[rows + 1] - matrix.indptr[rows]
    starts = np.append(0, np.cumsum(lengths))
    return np.arange(starts[-1]) + np.repeat(matrix.indptr[rows] - starts[:-1], lengths), starts


def _lumped(rows: sparse.csr_array, labels: NDArray[np.int64]) -> sparse.csr_array:
    """The mass that each row puts on each class."""
    lumped = sparse.csr_array((rows.data, labels[rows.indices], rows.indptr), rows.shape, copy=True)
    lumped.sum_duplicates()
    return lumped


def _choices(states: NDArray[Any], n_actions: int) -> NDArray[np.int64]:
    return (states[:, None] * n_actions + np.arange(n_actions)).ravel()


def _choice_hashes(lumped: sparse.csr_array, reward_levels: NDArray[np.int64]) -> NDArray[Any]:
    """Equal for choices with the same reward and mass per class; 0 for a lacking action."""
    running = np.cumsum(np.append(np.uint64(0), _hash(lumped.indices, _levels(lumped.data))))
    hashes = _hash(np.diff(running[lumped.indptr]), reward_levels.ravel())
    return (hashes * (np.diff(lumped.indptr) > 0)).reshape(reward_levels.shape)


def _hashes_of_states(
    transitions: sparse.csr_array,
    states: NDArray[Any],
    labels: NDArray[np.int64],
    reward_levels: NDArray[np.int64],
) -> NDArray[Any]:
    """Of each of their choices."""
    at, starts = _entries(transitions, _choices(states, reward_levels.shape[1]))
    classes, levels = labels[transitions.indices[at]], reward_levels[states]
    if (np.diff(starts) == 1).all():  # there is nothing to add up
        return _hash(classes, levels.ravel()).reshape(levels.shape)
    lumped = sparse.csr_array((transitions.data[at], classes, starts), (levels.size, len(labels)))
    lumped.sum_duplicates()
    return _choice_hashes(lumped, levels)


def _signatures(choices: NDArray[np.uint64], lax: bool) -> NDArray[np.uint64]:
    if not lax:
        return _hash(*choices.T)
    ordered = np.sort(choices)
    ordered[:, 1:] *= ordered[:, 1:] != ordered[:, :-1]  # a set: repeats count once
    return ordered.sum(1)


def _refine(
    transitions: sparse.csr_array, reward_levels: NDArray[np.int64], lax: bool, most_rounds: float
) -> NDArray[np.int64]:
    n, n_actions = reward_levels.shape
    predecessors = transitions.T.tocsr()
    labels, dirty, blocks = np.zeros(n, np.int64), np.arange(n), 1
    # Only a state with a successor that has just moved can differ from the rest of its block.
    while dirty.size and blocks < n:
        if (most_rounds := most_rounds - 1) < 0:
            return np.arange(n)
        signatures = _signatures(_hashes_of_states(transitions, dirty, labels, reward_levels), lax)
        _, first, group, size = np.unique(_hash(labels[dirty], signatures), True, True, True)
        block = labels[dirty[first]]
        # Clean states keep their block's number. Where there are none, its largest part does.
        all_dirty = np.bincount(block, size)[block] == np.bincount(labels)[block]
        by_size = np.argsort(-size, kind="stable")
        largest = by_size[np.unique(block[by_size], return_index=True)[1]]
        moves = np.ones(len(size), bool)
        moves[largest] = ~all_dirty[largest]
        moved = dirty[moves[group]]
        labels[moved] = blocks + (np.cumsum(moves) - 1)[group[moves[group]]]
        blocks += moves.sum()
        dirty = np.unique(predecessors.indices[_entries(predecessors, moved)[0]] // n_actions)
    return labels


def quotient(
    mdp: MDP, lax: bool, most_rounds: float = math.inf, most_swept: float = math.inf
) -> Quotient:
    """Merge bisimilar states. With `lax`, actions are matched by effect, not by name.

    If refinement does not end within `most_rounds`, no states are merged. More classes than
    `most_swept` are not put in the order of a sweep.
    """
    n, n_actions = mdp.rewards.shape
    end = sparse.csr_array(
        (np.ones(n_actions), np.full(n_actions, n), np.arange(n_actions + 1)), (n_actions, n + 1)
    )
    transitions = sparse.vstack([mdp.transitions, end], format="csr")
    rewards = np.vstack([mdp.rewards, np.zeros(n_actions)])
    levels = _levels(rewards.ravel()).reshape(rewards.shape)
    # Neighbours stay together.
    labels = by_first_appearance(_refine(transitions, levels, lax, most_rounds))
    leaders = np.unique(labels, return_index=True)[1]
    lumped = _lumped(transitions, labels)

    # Hashing found the classes; measuring their defects makes the error bound independent of it.
    twin = _choices(leaders[labels], n_actions)
    if lax:
        hashes = _choice_hashes(lumped, levels)
        keys = _hash(np.repeat(labels, n_actions), hashes.ravel())
        _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
        twin = first[inverse]
    reward_defect = np.abs(rewards.ravel() - rewards.ravel()[twin]).max()
    mass_defect = abs(lumped - lumped[twin]).sum(1).max()

    merged = lumped[_choices(leaders, n_actions)][:, : len(leaders)]
    swept = len(leaders) <= most_swept
    order = sweep_order(merged, rewards[leaders]) if swept else np.arange(len(leaders))
    rank = np.argsort(order)
    return Quotient(
        _lumped(merged[_choices(order, n_actions)], rank),
        rewards[leaders[order]],
        rank[labels[:n]],
        float(reward_defect),
        float(mass_defect),
    )


def cross_block(union: Quotient, first: int) -> Quotient:
    """From the quotient of two MDPs side by side: the `first` states as rows, the rest as columns.

    A class that both MDPs reach, such as the absorbing one, stands on both sides.
    """
    n_actions, sides = union.rewards.shape[1], []
    for labels in np.split(union.labels, [first]):
        kept = np.union1d(labels, union.transitions[_choices(labels, n_actions)].indices)
        moves = union.transitions[_choices(kept, n_actions)][:, kept]
        moves.resize(moves.shape[0], len(union.rewards))
        sides.append((moves.sorted_indices(), union.rewards[kept], np.searchsorted(kept, labels)))
    transitions, rewards, places = zip(*sides, strict=True)
    return replace(
        union,
        transitions=sparse.vstack(transitions[::-1], format="csr"),
        rewards=np.vstack(rewards[::-1]),
        labels=np.concatenate(places),
        columns=len(rewards[1]),
    )
