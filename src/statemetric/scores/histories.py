"""The belief of each history in a POMDP, by Bayes' filter, and the reference between histories."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from statemetric.buffers.buffer import Buffer, check_buffer
from statemetric.buffers.observations import take
from statemetric.errors import InputError, notice
from statemetric.limits import check_memory
from statemetric.mdp.model import MDP
from statemetric.mdp.values import start_distribution
from statemetric.metrics.beliefs import belief_distances
from statemetric.metrics.metric import Metric
from statemetric.scores.references import ALL_PAIRS_UP_TO_ROWS, Indices, Pairs, Reference

# A transport problem costs the square of a belief's support, so wide beliefs get fewer pairs.
MOST_MASSES, FEWEST_COMPARED = 15_000, 50


def _numbered(name: str, column: Any, count: int) -> Indices:
    if column.size != len(column) or not np.isin(column, np.arange(count)).all():
        raise InputError(
            f"The buffer's {name} are not the POMDP's, which are the numbers 0 to {count - 1}."
        )
    return column.ravel().astype(np.int64)


def _histories(mdp: MDP, buffer: Buffer, symbols: int) -> tuple[Indices, Indices]:
    """Each row's observation, and the action that led to it: -1 at the start of an episode."""
    if buffer.actions is None or buffer.episode_starts is None:
        raise InputError("Bayes' filter needs a buffer with actions and episode boundaries.")
    rows = buffer.observations
    if rows.dtype.names or math.prod(rows.shape) != len(rows):
        raise InputError("The buffer's observations are not the POMDP's, which are single numbers.")
    before, later = np.full(len(buffer), -1), np.flatnonzero(~buffer.episode_starts)
    before[later] = _numbered("actions", buffer.actions[later - 1], mdp.n_actions)
    return _numbered("observations", take(rows, slice(None)), symbols), before


def beliefs(mdp: MDP, buffer: Buffer) -> NDArray[np.float64]:
    """Run Bayes' filter along a buffer's episodes.

    An episode begins with the POMDP's start distribution. Its first observation follows no action,
    and counts as if it followed a random one, as `collect` draws it. Rewards are not observed.

    Args:
        mdp: A POMDP, from `load_mdp` of a `.pomdp` file or of `statemetric/Hallway-v0`.
        buffer: Episodes of that POMDP's observations and actions, each numbered from 0.

    Returns:
        (rows, states): the probability of each state, given the episode up to that row.
    """
    if not isinstance(mdp, MDP) or mdp.emissions is None:
        given = repr(mdp) if isinstance(mdp, MDP) else f"mdp, a {type(mdp).__name__},"
        raise InputError(f"{given} is not a POMDP. Call load_mdp on a .pomdp file.")
    check_buffer(buffer)
    n, n_actions, symbols = mdp.n_states, mdp.n_actions, mdp.emissions.shape[1]
    observations, actions = _histories(mdp, buffer, symbols)
    needed = 8 * n * (len(buffer) + 2 * n_actions * symbols)
    check_memory(needed, f"{len(buffer):,} beliefs over {n:,} states", "Use fewer rows.")
    o = mdp.outcomes
    successors = sparse.csr_array((o.probability, (o.choice, o.next_state)), (n * n_actions, n))
    moves = [successors[action::n_actions].T for action in range(n_actions)]
    likelihoods = mdp.emissions.toarray().reshape(n, n_actions, symbols).T
    first = likelihoods.mean(1) * start_distribution(mdp)
    found = np.empty((len(buffer), n))
    for row, (seen, action) in enumerate(zip(observations.tolist(), actions.tolist(), strict=True)):
        if action < 0:
            joint = first[seen]
        else:
            joint = likelihoods[seen, action] * (moves[action] @ found[row - 1])
        if not (evidence := joint.sum()):
            raise InputError(
                f"The history up to row {row} of the buffer is impossible in the POMDP. Give whole "
                "episodes of that POMDP, from its own start distribution."
            )
        found[row] = joint / evidence
    return found


def beliefs_if_any(mdp: MDP, buffer: Buffer, states: Indices) -> NDArray[np.float64] | None:
    """Where the true `states` are known, latents can be scored without beliefs."""
    try:
        found = beliefs(mdp, buffer)
        if not found[np.arange(len(found)), states].all():
            raise InputError("The buffer's episodes do not follow the POMDP from its own starts.")
    except InputError as error:
        notice(f"{error} The reference belief is left out.")
        return None
    return found


@dataclass(frozen=True)
class Histories:
    beliefs: NDArray[np.float64]  # (samples, states)
    metric: Metric

    def reference(self, most_pairs: int, rng: np.random.Generator) -> Reference:
        """Over all pairs of as many samples as fit. A state may occur with many beliefs, so
        samples with the same state and latent all count."""
        n, support = len(self.beliefs), np.count_nonzero(self.beliefs) / len(self.beliefs)
        affordable = max(int(MOST_MASSES / support), FEWEST_COMPARED)
        most = min(ALL_PAIRS_UP_TO_ROWS, math.isqrt(2 * most_pairs) + 1, affordable)
        rows = np.arange(n) if n <= most else np.sort(rng.choice(n, most, replace=False))
        i, j = np.triu_indices(len(rows), 1)
        distances = belief_distances(self.metric, self.beliefs[rows])[i, j]
        return Reference(Pairs(rows[i], rows[j], n > most), distances, self.metric.error_bound)
