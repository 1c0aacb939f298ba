"""One method in one environment with one seed: one of the leaderboard's runs."""

import json
from collections.abc import Mapping
from typing import Any

from statemetric.agents.evaluation import Baselines
from statemetric.agents.observations import Representation
from statemetric.comparison.methods import ComparedMethod, MethodLike, Offline, compared_method
from statemetric.comparison.trial import run_trial
from statemetric.experiments.base import Row
from statemetric.experiments.buffer_only.environments import agent_of, plan_of
from statemetric.experiments.buffer_only.measures import measures
from statemetric.identity import code_version, library_versions
from statemetric.learn.method import with_defaults

# Per scale: steps in the buffer, updates of an encoder, the agents' effort, agents per encoder.
BUDGETS = {"quick": (400, 2, 0.0, 1), "standard": (40_000, 1000, 1.0, 4)}
BUDGETS["paper"] = (200_000, 10_000, 3.0, 8)
# For each method that trains, whatever its defaults.
START = {"batch": 128, "rate": 3e-3, "value_weight": 1, "standardise": "whiten"}


def with_tuning(name: str, method: MethodLike, tuned: Mapping[str, Any] | None) -> ComparedMethod:
    """Every method learns offline. `tuned` fills in the settings that the user left open."""
    made = compared_method(name, method)
    if type(made) is Offline and made.method.steps != 0 and tuned is not None:
        return Offline(with_defaults(made.method, {**START, **tuned}))
    return made


def share_of_best(row: Row, key: str) -> float:
    """A return on the scale from a random policy, 0, to the best possible one, 1.

    Where the optimal return is unknown, it is the return above a random policy's.
    """
    span = row["best_possible"] - row["random_policy"] if row["best_possible"] else 1
    return (row[key] - row["random_policy"]) / span


def run(
    world: str, method: str, compared: ComparedMethod, scale: str, seed: int, device: str
) -> list[Row]:
    """One of `compare`'s trials. A method that cannot be trained here gives the reason."""
    steps, updates, effort, agents = BUDGETS[scale]
    plan, agent = plan_of(world, steps, updates, effort, seed), agent_of(world, effort, agents)
    row: Row = {"world": world, "method": method, "seed": seed}
    trial = compared.obstacle(plan, agent) or run_trial(plan, agent, method, compared, seed, device)
    if isinstance(trial, str):
        return [row | {"skipped": trial}]
    encoder, task = trial.encoder(compared.network), plan.task
    made = Representation(encoder.encode) if encoder else compared.make(plan, seed, device)
    assert task is not None
    # Distractors change no return, so the underlying MDP gives the baselines exactly.
    known = (
        Baselines.exact(task.mdp, task.episode_steps) if task.mdp else Baselines.of(task, effort, 0)
    )
    row |= {
        "learning": float(trial.curves.mean()),
        "unseen": float(trial.unseen.mean()) if trial.unseen.size else None,
        "return": float(trial.curves[:, -1].mean()),
        "random_policy": known.random_policy,
        "best_possible": known.optimal_policy,
        **measures(plan, made, trial, seed),
    }
    settings = trial.description["info"]["settings"] if trial.description else {}
    versions = [f"statemetric {code_version()}", *library_versions()]
    tuned = {"discount": agent.settings.gamma, "rate": agent.settings.rate}
    return [
        row
        | {"experience": trial.experience, "settings": json.dumps(settings)}
        | {"agent": json.dumps(tuned), "versions": ", ".join(versions)}
    ]
