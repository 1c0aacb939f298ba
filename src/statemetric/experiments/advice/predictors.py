"""Does the chosen score predict how soon agents learn, where it was not chosen?"""

from dataclasses import replace

import numpy as np
from matplotlib.figure import Figure

from statemetric.agents.observations import Encode
from statemetric.buffers.buffer import Buffer
from statemetric.experiments.advice import agreement, trials, tuning
from statemetric.experiments.advice.truth import SYNTHETIC, synthetic
from statemetric.experiments.base import Claim, Request, Row, Runs, claim, job_grid
from statemetric.experiments.control import returns as control
from statemetric.experiments.pixels.probes import OURS
from statemetric.runs.jobs import Job

SOURCE = "statemetric"
QUESTION = "Does a score from a buffer alone predict how soon agents learn?"
FROZEN = (OURS, *control.BASELINES)  # the methods of `control` that train once, on random steps
GOAL, LEAST, PICKS, MOST_COST = 0.8, 0.4, 0.85, 0.1


def _frozen(scale: str) -> tuple[str, ...]:
    return ("pca",) if scale == "quick" else FROZEN


def control_synthetic(task: str, method: str, scale: str, seed: int, device: str) -> list[Row]:
    def fit(states: Buffer) -> Encode:
        return synthetic(method, np.asarray(states.observations), seed)

    return control.run(task, method, fit, scale, seed, device)


def jobs(request: Request) -> list[Job]:
    """Those of `control` are its own, so that its folder of runs serves this experiment too."""
    seeds, fixed = request.seeds(3, 5)[: request.pick(1, None, None)], request.compute
    theirs = control.jobs(replace(request, methods={n: n for n in _frozen(request.scale)}))
    theirs = [job for job in theirs if job.arguments["seed"] in seeds]
    tasks = dict.fromkeys(job.arguments["task"] for job in theirs)
    worlds = request.pick([], [*trials.HELD_OUT_ENVS], [*trials.HELD_OUT_ENVS])
    return [
        *job_grid(trials.run, fixed, seed=seeds, world=worlds),
        *job_grid(control_synthetic, fixed, seed=seeds, task=tasks, method=SYNTHETIC),
        *theirs,
    ]


def joined(runs: Runs) -> Runs:
    """All runs in one form. In a task of `control`, the final return stands for `learning`."""

    def of_control(row: Row) -> Row:
        scores = {tuning.CHOSEN: row["value"], "learning": row["return"]}
        return row | scores | {"world": row["task"], "kind": "images and continuous actions"}

    return Runs(of_control(row) if row.get("task") else row for row in runs)


def claims(runs: Runs) -> list[Claim]:
    runs, name = joined(runs), tuning.CHOSEN
    overall, picks = (f(runs, name, "learning") for f in (agreement.correlations, agreement.picks))
    each = {
        world: agreement.correlations(runs.where(world=world), name, "learning")
        for world in runs.distinct("world")
    }
    timed = Runs(row for row in runs if row.get("agent_seconds"))
    cost = timed.by_seed(f"{name}_seconds") / timed.by_seed("agent_seconds")
    return [
        claim(f"{name} correlates over {GOAL} with learning", None, overall, above=GOAL),
        claim(f"It correlates over {LEAST} in each environment", None, each, above=LEAST),
        claim(
            f"Its pick ties with the best in over {PICKS:.0%} of cases", None, picks, above=PICKS
        ),
        claim(f"It takes under {MOST_COST} of the agents' time", None, cost, below=MOST_COST),
    ]


def figure(runs: Runs) -> Figure:
    return tuning.figure(joined(runs))
