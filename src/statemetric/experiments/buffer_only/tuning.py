"""The leaderboard's settings: three candidates for every method, on a seed that is not reported."""

import json
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from statemetric.experiments.base import Claim, Experiment, Request, Runs, claim
from statemetric.experiments.buffer_only.entry import candidate_of, run, share_of_best
from statemetric.report.figures import grid
from statemetric.runs.jobs import Job

FIRST_SEED, WORLDS = 101, ("distractor", "gridworld", "frozenlake", "doorkey")
# Each method tries the common start, a third of its rate, and one change of its own.
OWN_CHANGE: dict[str, dict[str, Any]] = {
    "beta-vae": {"latents": 32},
    "ada-gvae": {"latents": 32},
    "beta-tvae": {"latents": 32},
    "ada-tvae": {"latents": 32},
    "dqn": {"gamma": 0.9},
    "dqn-bisim": {"gamma": 0.9},
    "mico": {"value_weight": 10},
    "dbc": {"value_weight": 10},
    "self-predictive": {"value_weight": 10},
    "learned-bisim": {"value_weight": 10},
    "bisim-triplet": {"value_weight": 10},
}
CHOSEN: dict[str, dict[str, Any]] = {
    **{name: OWN_CHANGE[name] for name in ("beta-vae", "ada-gvae", "mico")},
    **{name: {"rate": 1e-3} for name in ("beta-tvae", "ada-tvae", "dqn", "dqn-bisim", "dbc")},
    **{name: {"rate": 1e-3} for name in ("learned-bisim", "bisim-triplet")},
}


def candidates(method: str) -> list[dict[str, Any]]:
    return [{}, {"rate": 1e-3}, OWN_CHANGE[method]]


def jobs(request: Request) -> list[Job]:
    shared = {"scale": request.scale, "seed": FIRST_SEED + request.seed, "device": request.device}
    return [
        Job(run, shared | {"world": world, "method": m, "candidate": candidate_of(m, m, settings)})
        for world in request.pick(WORLDS[1:2], WORLDS, WORLDS)
        for m in OWN_CHANGE
        for settings in candidates(m)
    ]


def merits(runs: Runs, method: str) -> list[float]:
    """Per candidate, the mean over worlds of the final return and of the return while learning."""
    own = runs.where(method=method)
    final = [row | {"final": row.get("return_unseen", row["return"])} for row in own]
    shares = [[share_of_best(r, key) for key in ("final", "learning")] for r in final]
    return np.reshape(shares, (-1, len(candidates(method)), 2)).mean((0, 2)).tolist()


def claims(runs: Runs) -> list[Claim]:
    found = []
    for method in OWN_CHANGE:
        merit, chosen = merits(runs, method), CHOSEN.get(method, {})
        own = merit.pop(candidates(method).index(chosen))
        text = f"{method} is best with {json.dumps(chosen) if chosen else 'the common start'}"
        found.append(claim(f"{text} (lead over the next)", None, own - max(merit), above=-1e-9))
    return found


def figure(runs: Runs) -> Figure:
    result, [[panel]] = grid(1, 1, 6.0, 3.6)
    table = np.array([merits(runs, method) for method in OWN_CHANGE])
    labels = ("the common start", "a third of the rate", "its own change")
    for column, label, marker in zip(table.T, labels, "osD", strict=True):
        panel.plot(column, list(OWN_CHANGE), marker, label=label, alpha=0.8)
    panel.set_xlabel("return, from a random policy (0) to the best (1)")
    panel.invert_yaxis()
    panel.legend(fontsize=8)
    return result


EXPERIMENT = Experiment(
    "leaderboard-tuning",
    "statemetric",
    "Which settings does each method take to the leaderboard?",
    jobs,
    claims,
    figure,
)
