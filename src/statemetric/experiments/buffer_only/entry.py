"""One method in one world with one seed: a row of the leaderboard."""

import json
from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

import numpy as np

from statemetric.agents.senses import Encode, normalised
from statemetric.agents.table import TableDQNs
from statemetric.comparison import rows
from statemetric.comparison.candidates import Candidate, Skipped, Trained
from statemetric.comparison.judge import Judge
from statemetric.comparison.task import Task
from statemetric.comparison.trial import run_trial
from statemetric.comparison.yardsticks import yardsticks
from statemetric.experiments.base import Row
from statemetric.experiments.buffer_only.worlds import (
    UNSEEN_DISTRACTORS,
    judge_of,
    squares,
    study_of,
)
from statemetric.identity import code_version
from statemetric.learn.method import with_defaults
from statemetric.mdp.values import policy_return

# Per scale: steps in the buffer, updates of an encoder, the agents' effort, agents per encoder.
BUDGETS = {"quick": (1000, 2, 0.0, 1), "standard": (40_000, 1000, 1.0, 4)}
BUDGETS["paper"] = (200_000, 10_000, 3.0, 8)
START = {"batch": 128, "rate": 3e-3, "value_weight": 1}  # for each of ours, whatever its defaults
LIBRARIES = ("torch", "numpy", "numba", "gymnasium")


def candidate_of(name: str, row: rows.Row, tuned: Mapping[str, Any] | None) -> Candidate:
    """Every method learns offline. `tuned` fills in the options that the user left alone."""
    made = rows.candidate(name, row, can_act=False)
    if type(made) is Trained and tuned is not None:
        return Trained(with_defaults(made.method, {**START, **tuned}))
    return made


def _under_unseen_distractors(task: Task, judge: Judge, encode: Encode, seed: int) -> float:
    """The final return of the trial's agents; neither they nor the encoder train again."""
    assert task.mdp is not None
    latents = encode(task.mdp.observations)
    inputs = normalised(latents, latents)
    agents = TableDQNs(task.mdp, inputs, task.episode_steps, judge.settings, judge.seeds(seed))
    agents.advance(judge.settings.steps)
    others = (
        (m, normalised(encode(m.observations), latents)) for m in map(squares, UNSEEN_DISTRACTORS)
    )
    policies = agents.greedy()
    returns = [
        policy_return(m, act(seen), task.episode_steps) for m, seen in others for act in policies
    ]
    return float(np.mean(returns))


def share_of_best(row: Row, key: str) -> float:
    """A return on the scale from a random policy, 0, to the best possible one, 1."""
    return (row[key] - row["random_policy"]) / (row["best_possible"] - row["random_policy"])


def run(
    world: str, method: str, candidate: Candidate, scale: str, seed: int, device: str
) -> list[Row]:
    """One of `compare`'s trials. A method that cannot be trained here gives the reason."""
    steps, updates, effort, agents = BUDGETS[scale]
    study, judge = study_of(world, steps, updates, effort, seed), judge_of(world, effort, agents)
    row: Row = {"world": world, "method": method, "seed": seed}
    obstacle, task = candidate.obstacle(study, False), study.task
    trial = Skipped(obstacle) if obstacle else run_trial(study, judge, candidate, seed, device)
    if isinstance(trial, Skipped):
        return [row | {"skipped": trial.reason}]
    assert task is not None
    known = yardsticks(task, effort, seed)
    row |= {
        "learning": float(trial.curves.mean()),
        "unseen": float(trial.unseen.mean()) if trial.unseen.size else None,
        "return": float(trial.curves[:, -1].mean()),
        "random_policy": known["random_policy"],
        "best_possible": known.get("optimal_policy", float(task.episode_steps)),  # CartPole's
        "match": trial.scores.get("bisimulation", {}).get("spearman"),
    }
    if world == "distractor":
        made = trial.encoder(candidate) or candidate.make(study, judge, seed, device)
        assert not isinstance(made, Skipped)
        row["return_unseen"] = _under_unseen_distractors(task, judge, made.encode, seed)
    settings = trial.description["info"]["settings"] if trial.description else {}
    versions = [f"statemetric {code_version()}", *(f"{n} {version(n)}" for n in LIBRARIES)]
    agent = {"discount": judge.settings.gamma, "rate": judge.settings.rate}
    return [
        row
        | {"experience": trial.experience, "settings": json.dumps(settings)}
        | {"agent": json.dumps(agent), "versions": ", ".join(versions)}
    ]
