"""One method in one world with one seed: a row of the leaderboard."""

import json
from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

from statemetric.comparison import rows
from statemetric.comparison.candidates import Candidate, Representation, Skipped, Trained
from statemetric.comparison.task import Task
from statemetric.comparison.trial import run_trial
from statemetric.comparison.yardsticks import model_yardsticks, yardsticks
from statemetric.experiments.base import Row
from statemetric.experiments.buffer_only.measures import measures
from statemetric.experiments.buffer_only.worlds import judge_of, study_of
from statemetric.identity import code_version
from statemetric.learn.method import with_defaults

# Per scale: steps in the buffer, updates of an encoder, the agents' effort, agents per encoder.
BUDGETS = {"quick": (400, 2, 0.0, 1), "standard": (40_000, 1000, 1.0, 4)}
BUDGETS["paper"] = (200_000, 10_000, 3.0, 8)
# For each method that trains, whatever its defaults.
START = {"batch": 128, "rate": 3e-3, "value_weight": 1, "standardise": "whiten"}
LIBRARIES = ("torch", "numpy", "numba", "gymnasium")


def candidate_of(name: str, row: rows.Row, tuned: Mapping[str, Any] | None) -> Candidate:
    """Every method learns offline. `tuned` fills in the options that the user left alone."""
    made = rows.candidate(name, row, can_act=False)
    if type(made) is Trained and made.role is None and tuned is not None:
        return Trained(with_defaults(made.method, {**START, **tuned}))
    return made


def share_of_best(row: Row, key: str) -> float:
    """A return on the scale from a random policy, 0, to the best possible one, 1.

    Where nobody knows the best, it is the return above a random policy's.
    """
    span = row["best_possible"] - row["random_policy"] if row["best_possible"] else 1
    return (row[key] - row["random_policy"]) / span


def _yardsticks(task: Task, effort: float) -> Row:
    """Noise changes neither return, so the model underneath gives them exactly."""
    if task.mdp is None:
        return {
            "random_policy": yardsticks(task, effort, 0)["random_policy"],
            "best_possible": None,
        }
    worst, best = model_yardsticks(task.mdp, task.episode_steps)
    return {"random_policy": worst, "best_possible": best}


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
    encoder = trial.encoder(candidate)
    made = (
        Representation(encoder.encode, "")
        if encoder
        else candidate.make(study, judge, seed, device)
    )
    assert task is not None
    assert not isinstance(made, Skipped)
    row |= {
        "learning": float(trial.curves.mean()),
        "unseen": float(trial.unseen.mean()) if trial.unseen.size else None,
        "return": float(trial.curves[:, -1].mean()),
        **_yardsticks(task, effort),
        **measures(study, made, trial, seed),
    }
    settings = trial.description["info"]["settings"] if trial.description else {}
    versions = [f"statemetric {code_version()}", *(f"{n} {version(n)}" for n in LIBRARIES)]
    agent = {"discount": judge.settings.gamma, "rate": judge.settings.rate}
    return [
        row
        | {"experience": trial.experience, "settings": json.dumps(settings)}
        | {"agent": json.dumps(agent), "versions": ", ".join(versions)}
    ]
