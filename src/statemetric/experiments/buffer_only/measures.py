"""What is known of a trial's encoder without training an agent on it."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import shortest_path
from scipy.spatial.distance import cdist
from scipy.stats import spearmanr

from statemetric.buffers.buffer import Buffer
from statemetric.comparison.candidates import Representation
from statemetric.comparison.study import Study
from statemetric.comparison.trial import Trial
from statemetric.mdp.model import MDP
from statemetric.scores import references
from statemetric.scores.rule import flat
from statemetric.scores.scoring import score

PAIRS = 50_000


def _spearman(first: NDArray[Any], second: NDArray[Any]) -> float | None:
    defined = first.size and np.ptp(first) and np.ptp(second)
    return float(spearmanr(first, second)[0]) if defined else None


def fewest_steps(mdp: MDP) -> NDArray[np.float64]:
    """Between all states, whichever way each step is taken."""
    ends = mdp.outcomes.choice // mdp.n_actions, mdp.outcomes.next_state
    linked = coo_array((np.ones(len(ends[0])), ends), (mdp.n_states,) * 2)
    return shortest_path(linked.tocsr(), directed=False, unweighted=True)


def against_states(latents: NDArray[Any], fresh: Buffer, mdp: MDP) -> dict[str, float | None]:
    """How often the nearest latent is of the same state, and the rank correlation with steps apart.

    Rows of one episode share their noise, so only pairs from two episodes count; and for the
    correlation only states that some steps join.
    """
    assert fresh.states is not None
    assert fresh.episode_starts is not None
    states, episodes = fresh.states, fresh.episode_starts.cumsum()
    apart, other = cdist(latents, latents), episodes[:, None] != episodes
    met_again = (other & (states[:, None] == states)).any(1)
    right = states[np.where(other, apart, np.inf).argmin(1)] == states
    steps = fewest_steps(mdp)[np.ix_(states, states)]
    pairs = np.flatnonzero(np.triu(other) & np.isfinite(steps))
    pairs = pairs[:: 1 + len(pairs) // PAIRS]
    return {
        "nearest": float(right[met_again].mean()) if met_again.any() else None,
        "steps_apart": _spearman(apart.flat[pairs], steps.flat[pairs]),
    }


def _against_estimate(latents: NDArray[Any], study: Study, seed: int) -> float | None:
    if study.estimate is None:
        return None
    first, second = np.random.default_rng(seed).integers(len(latents), size=(2, PAIRS))
    found = references.estimated(
        study.estimate, study.held_out, references.Pairs(first, second, True)
    )
    return _spearman(references.pair_distances(latents, found.pairs, 2), found.distances)


def measures(study: Study, made: Representation, trial: Trial, seed: int) -> dict[str, Any]:
    """On the held-out steps, from the buffer alone; then against the model, if there is one."""
    fresh, scores = study.held_out, trial.scores
    latents = made.latents(fresh)
    if study.table is not None:  # the trial scored each state once, and no steps
        scores = score(latents, buffer=replace(fresh, states=None), dci=False, seed=seed)
    found = flat(scores) | {"learned_metric": _against_estimate(latents, study, seed)}
    if study.metric is None or fresh.states is None:
        return found
    truth = flat(trial.scores, truth=True)
    return found | truth | against_states(latents, fresh, study.metric.mdp)
