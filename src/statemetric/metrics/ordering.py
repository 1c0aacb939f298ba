"""The order in which a sweep visits states. One that follows its successors reads fresh values."""

import heapq

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

MANY_STATES = 1000  # fewer are solved sooner than they are sorted along their edges
MOST_STATES = 100_000  # more are never swept whole


def sweep_order(transitions: sparse.csr_array, rewards: NDArray[np.float64]) -> NDArray[np.int64]:
    """States by their number of steps from an unusual reward, which is how distance spreads."""
    n, n_actions = rewards.shape
    predecessors = transitions.T.tocsr()
    starts, owners = predecessors.indptr.tolist(), (predecessors.indices // n_actions).tolist()
    owner = np.repeat(np.arange(n), np.diff(transitions.indptr[::n_actions]))
    absorbing = np.bincount(owner, transitions.indices != owner, n) == 0
    surprise = np.abs(rewards - np.median(rewards, axis=0))
    unusual = surprise.any(1) & ~absorbing
    first = np.flatnonzero(unusual)
    if MANY_STATES < len(first) < MOST_STATES and (np.diff(transitions.indptr) == 1).all():
        # The action with the more unusual reward is more often the one that decides a distance.
        odds = np.square((surprise + surprise.mean()) / surprise.max())
        shares = (odds / odds.sum(1, keepdims=True)).ravel()
        edges = sparse.csr_array((shares, (owner, transitions.indices)), (n, n))
        first = first[_successors_first(edges[first][:, first])]
    order, seen = first.tolist(), (unusual | absorbing).tolist()
    for state in order:
        for other in owners[starts[state] : starts[state + 1]]:
            if not seen[other]:
                seen[other] = True
                order.append(other)
    parts = np.flatnonzero(absorbing), np.array(order, np.int64), np.flatnonzero(~np.array(seen))
    return np.concatenate(parts)


def _successors_first(edges: sparse.csr_array) -> list[int]:
    """An order in which most weight points backwards: a greedy feedback arc set.

    The last place goes to the state that the remaining ones lead to least, and that leads to them
    most.
    """
    effect = (edges - edges.T / 2).tolil()  # of each row's state on the others' scores
    scores, order = effect.sum(0).tolist(), dict[int, None]()
    waiting = sorted((score, state) for state, score in enumerate(scores))
    while waiting:
        score, state = heapq.heappop(waiting)
        if state not in order and score == scores[state]:
            order[state] = None
            for other, amount in zip(effect.rows[state], effect.data[state], strict=True):
                if other not in order:
                    scores[other] -= amount
                    heapq.heappush(waiting, (scores[other], other))
    return [*reversed(order)]
