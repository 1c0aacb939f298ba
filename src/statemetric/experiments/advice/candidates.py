"""Every score that is tried as a predictor of learning, on held-out episodes."""

import time
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from statemetric.agents.observations import Representation
from statemetric.comparison.offline import episodes_of
from statemetric.comparison.plan import Plan
from statemetric.experiments.advice.values import MODELS
from statemetric.experiments.base import Row
from statemetric.experiments.buffer_only.measures import against_estimate, flat
from statemetric.scores.episodes import Episodes
from statemetric.scores.evidence import kind_of
from statemetric.scores.scoring import score
from statemetric.scores.values import value_by_episode

FROM_BUFFER = (
    *MODELS,
    *("learned_metric", "reward_linear", "reward_nearest", "action_linear", "action_nearest"),
    *("temporal", "pixels", "effective_rank"),
)
CANDIDATES = (*FROM_BUFFER, "denoising_factor")  # which needs the true state


def _usual(latents: NDArray[Any], plan: Plan, seed: int) -> Row:
    """Those that `score` gives, from the latents of the held-out episodes."""
    bare = replace(plan.held_out, states=None, factors=None, factor_names=None, factor_words=None)
    states = np.unique(np.asarray(plan.held_out.factors), axis=0, return_inverse=True)[1].ravel()
    found = flat(score(latents, buffer=bare, seed=seed))
    found["learned_metric"] = against_estimate(latents, plan, seed)
    found["denoising_factor"] = score(latents, states=states, seed=seed)["denoising_factor"]
    return {name: found[name] for name in CANDIDATES if name in found}


def direct(latents: NDArray[Any], episodes: Episodes) -> Row:
    row: Row = {}
    for name, model in MODELS.items():
        start = time.process_time()
        row[name] = float(np.mean(value_by_episode(latents, episodes, model)))
        row[f"{name}_seconds"] = time.process_time() - start
    return row


def candidates(plan: Plan, made: Representation, seed: int) -> Row:
    episodes = episodes_of(plan.training, plan.held_out, seed)
    latents = made.latents(episodes.buffer)
    usual = _usual(latents[episodes.first_tested :], plan, seed)
    return {"kind": kind_of(episodes)} | usual | direct(latents, episodes)
