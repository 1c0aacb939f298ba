"""What is known of a trial's encoder without training an agent on it."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import shortest_path
from scipy.spatial.distance import cdist
from scipy.stats import spearmanr

from statemetric.agents.observations import Representation
from statemetric.buffers.buffer import Buffer
from statemetric.comparison.plan import Plan
from statemetric.comparison.trial import Trial
from statemetric.mdp.model import MDP
from statemetric.scores import references
from statemetric.scores.probes import factor_mean, skill
from statemetric.scores.scoring import score

PAIRS = 50_000
HEALTH = ("effective_rank", "srank", "participation_ratio", "dormant")


def _probed(scores: Mapping[str, Any], *targets: str) -> dict[str, float | None]:
    def one(probe: Any, kind: str) -> float | None:
        return skill(probe, kind) if probe and probe[kind] is not None else None

    kinds = "linear", "nearest"
    return {f"{t}_{k}": one(scores["probes"].get(t), k) for t in targets for k in kinds}


def flat(scores: Mapping[str, Any], truth: bool = False) -> dict[str, float | None]:
    """Those that a buffer alone gives; with `truth`, those that need an MDP or the factors."""
    references = ("bisimulation", "q_star", "factors") if truth else ("temporal", "pixels")
    found = {name: scores.get(name, {}).get("spearman") for name in references}
    if truth:
        return found | _probed(scores, "q_star") | {"factors_linear": factor_mean(scores["probes"])}
    health = {name: scores["health"][name] for name in HEALTH}
    return found | _probed(scores, "reward", "action") | health


def _spearman(first: NDArray[Any], second: NDArray[Any]) -> float | None:
    defined = first.size and np.ptp(first) and np.ptp(second)
    return float(spearmanr(first, second)[0]) if defined else None


def fewest_steps(mdp: MDP) -> NDArray[np.float64]:
    """Between all states, whichever way each step is taken."""
    ends = mdp.outcomes.choice // mdp.n_actions, mdp.outcomes.next_state
    linked = coo_array((np.ones(len(ends[0])), ends), (mdp.n_states,) * 2)
    return shortest_path(linked.tocsr(), directed=False, unweighted=True)


def against_states(latents: NDArray[Any], held_out: Buffer, mdp: MDP) -> dict[str, float | None]:
    """How often the nearest latent is of the same state, and the correlation with path length.

    Observations of one episode share their distractors, so only pairs from two episodes count;
    and for the correlation only states that a path connects.
    """
    states, episodes = np.asarray(held_out.states), np.cumsum(np.asarray(held_out.episode_starts))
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


def against_estimate(latents: NDArray[Any], plan: Plan, seed: int) -> float | None:
    if plan.estimate is None:
        return None
    first, second = np.random.default_rng(seed).integers(len(latents), size=(2, PAIRS))
    found = references.estimated(
        plan.estimate, plan.held_out, references.Pairs(first, second, True)
    )
    return _spearman(references.pair_distances(latents, found.pairs, 2), found.distances)


def measures(plan: Plan, made: Representation, trial: Trial, seed: int) -> dict[str, Any]:
    """On the held-out steps, from the buffer alone; then against the MDP, if there is one."""
    held_out, scores = plan.held_out, trial.scores
    latents = made.latents(held_out)
    if plan.table is not None:  # the trial scored each state once, and no steps
        scores = score(latents, buffer=replace(held_out, states=None), dci=False, seed=seed)
    found = flat(scores) | {"learned_metric": against_estimate(latents, plan, seed)}
    if plan.metric is None or held_out.states is None:
        return found
    truth = flat(trial.scores, truth=True)
    return found | truth | against_states(latents, held_out, plan.metric.mdp)
