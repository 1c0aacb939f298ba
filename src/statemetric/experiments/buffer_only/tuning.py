"""The leaderboard's settings: four tries per method, in other environments, on another seed."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from statemetric.experiments.base import Claim, Request, Runs
from statemetric.experiments.buffer_only.entry import run, share_of_best, with_tuning
from statemetric.experiments.buffer_only.environments import ALL_ENVS, TUNING_ENVS
from statemetric.report.figures import grid
from statemetric.runs.jobs import Job

SOURCE = "statemetric"
QUESTION = "Which settings does each method take to the leaderboard?"
FIRST_SEED = 101
OURS = ("salient", "controllable")
# Each family of methods is there by at least one member. The others run when named.
BASELINES = (
    *("beta-vae", "beta-tvae", "mico", "self-predictive", "learned-bisim"),
    *("acro", "acdf", "simsr", "mrq", "st-dim"),
)
TUNED = (*BASELINES, *OURS)
TRIED = ("the common start", "a third of the rate", "no whitening", "its own change")
OWN_CHANGE: dict[str, dict[str, Any]] = {
    **{name: {"latents": 32} for name in ("beta-vae", "ada-gvae", "beta-tvae", "ada-tvae")},
    **{name: {"gamma": 0.9} for name in ("dqn", "dqn-bisim")},
    **{name: {"value_weight": 10} for name in ("mico", "dbc", "self-predictive", "simsr")},
    **{name: {"value_weight": 10} for name in ("learned-bisim", "bisim-triplet")},
    **{name: {"latents": 32} for name in ("acro", "acdf")},
    "mrq": {"horizon": 2},
    "st-dim": {"latents": 128},
    **{name: {"rate": 5e-3, "value_weight": 3} for name in OURS},
}
CHOSEN: dict[str, dict[str, Any]] = {
    **{name: OWN_CHANGE[name] for name in ("mico", "self-predictive", "learned-bisim", *OURS)},
    **{name: {"rate": 1e-3} for name in ("beta-tvae", "simsr", "mrq", "st-dim")},
    "beta-vae": {"standardise": True},
}


def tried_settings(method: str) -> list[dict[str, Any]]:
    return [{}, {"rate": 1e-3}, {"standardise": True}, OWN_CHANGE[method]]


def jobs(request: Request) -> list[Job]:
    shared = request.compute | {"seed": FIRST_SEED + request.seed}
    envs = request.choose("world", [*TUNING_ENVS][: request.pick(1, None, None)], ALL_ENVS)
    return [
        Job(run, shared | {"world": env, "method": m, "compared": with_tuning(m, m, settings)})
        for env in envs
        for m in request.choose("method", request.pick(OURS[1:], TUNED, TUNED), OWN_CHANGE)
        for settings in tried_settings(m)
    ]


def merits(runs: Runs, method: str) -> list[float]:
    """Per setting tried, the mean of learning over the environments. A diverged run counts as 0."""
    own = runs.where(method=method)
    shares = [0.0 if row.get("skipped") else share_of_best(row, "learning") for row in own]
    return np.reshape(shares, (-1, len(TRIED))).mean(0).tolist()


def claims(runs: Runs) -> list[Claim]:
    """None, since a winner of its own runs cannot fail."""
    return []


def figure(runs: Runs) -> Figure:
    result, [[panel]] = grid(1, 1, 6.0, 4.4)
    methods = runs.distinct("method")
    table = np.array([merits(runs, method) for method in methods])
    for column, label, marker in zip(table.T, TRIED, "osD^", strict=True):
        panel.plot(column, methods, marker, label=label, alpha=0.8)
    panel.set_xlabel(
        "area under the learning curve, from a random policy (0) to an optimal one (1)"
    )
    panel.invert_yaxis()
    panel.legend(fontsize=8)
    return result
