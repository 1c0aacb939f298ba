"""One method in one world with one seed: a row of the leaderboard."""

import json
import time
from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

import numpy as np

import statemetric
from statemetric.comparison import agents
from statemetric.comparison.study import Study
from statemetric.encoders.encoder import Encoder
from statemetric.experiments.base import Row
from statemetric.experiments.buffer_only.worlds import UNSEEN_DISTRACTORS, squares, study_of
from statemetric.mdp.values import optimal_return, policy_return
from statemetric.methods import METHODS
from statemetric.methods.training import train_encoder
from statemetric.scores.scoring import score

# Per scale: steps in the buffer, updates of an encoder, the agents' effort, agents per encoder.
BUDGETS = {"quick": (1000, 2, 0.0, 1), "standard": (40_000, 1000, 1.0, 2)}
BUDGETS["paper"] = (200_000, 10_000, 3.0, 5)
BATCH = 128
START = {"rate": 3e-3, "value_weight": 1}  # for every method, whatever its own defaults
LIBRARIES = ("torch", "numpy", "numba", "gymnasium")


def _with_a_model(study: Study, encoder: Encoder, seeds: range, distracted: bool) -> Row:
    """Returns are exact. Under unseen distractors, neither encoder nor agent trains again."""
    task = study.task
    assert task is not None
    assert task.mdp is not None
    latents = encoder.encode(task.mdp.observations)
    trained = [agents.train_on_table(study, agents.normalised(latents, latents), s) for s in seeds]
    match = score(latents, metric=study.metric, dci=False)["bisimulation"]
    row = {
        "return": np.mean([agent.returns[-1] for agent in trained]),
        "return_while_learning": np.mean([agent.returns for agent in trained]),
        "best_possible": optimal_return(task.mdp, task.episode_steps),
        "match": match["spearman"],
    }
    if distracted:
        returns = []
        for mdp in map(squares, UNSEEN_DISTRACTORS):
            inputs = agents.normalised(encoder.encode(mdp.observations), latents)
            policies = [a.weights.values(inputs).argmax(1) for a in trained if a.weights]
            returns += [policy_return(mdp, policy, task.episode_steps) for policy in policies]
        row["return_unseen"] = np.mean(returns)
    return row


def _without_a_model(study: Study, encoder: Encoder, seed: int) -> Row:
    assert study.task is not None
    sample = encoder.encode(study.held_out.observations)
    returns = agents.train_in_env(study, encoder.encode, sample, seed).returns
    return {
        "return": returns[-1],
        "return_while_learning": np.mean(returns),
        "best_possible": float(study.task.episode_steps),  # CartPole pays 1 a step
    }


def share_of_best(row: Row, key: str) -> float:
    """A return on the scale from a random policy, 0, to the best possible one, 1."""
    return (row[key] - row["random_policy"]) / (row["best_possible"] - row["random_policy"])


def run(
    world: str, method: str, settings: Mapping[str, Any], scale: str, seed: int, device: str
) -> list[Row]:
    rows, updates, effort, count = BUDGETS[scale]
    study, start = study_of(world, rows, effort, seed), time.process_time()
    assert study.task is not None
    exact = study.metric if METHODS[method].metric == "exact" else None
    budget: dict[str, Any] = {"steps": updates, "batch": BATCH}
    encoder = train_encoder(
        study.training, method, seed, device=device, metric=exact, **budget, **{**START, **settings}
    ).cpu()
    seconds = time.process_time() - start
    if study.metric is None:
        measured = _without_a_model(study, encoder, seed)
    else:
        seeds = range(count * seed, count * (seed + 1))
        measured = _with_a_model(study, encoder, seeds, world == "distractor")
    measured["random_policy"] = np.mean(agents.random_returns(study, study.task, seed))
    versions = [f"statemetric {statemetric.__version__}", *(f"{n} {version(n)}" for n in LIBRARIES)]
    return [
        {"world": world, "method": method, "seed": seed}
        | {key: None if value is None else float(value) for key, value in measured.items()}
        | {"training_seconds": seconds, "settings": json.dumps({**budget, **settings})}
        | {"versions": ", ".join(versions)}
    ]
