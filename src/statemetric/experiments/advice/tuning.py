"""Which score to put forward as a predictor of learning: five environments, on another seed."""

from matplotlib.figure import Figure

from statemetric.experiments.advice import agreement, trials
from statemetric.experiments.advice.candidates import CANDIDATES, FROM_BUFFER
from statemetric.experiments.base import Claim, Request, Runs, job_grid
from statemetric.experiments.buffer_only.tuning import FIRST_SEED
from statemetric.report.figures import grid
from statemetric.runs.jobs import Job

SOURCE = "statemetric"
QUESTION = "Which score from a buffer alone is the most promising predictor of learning?"
CHOSEN = "fitted_q_evaluation"


def jobs(request: Request) -> list[Job]:
    usual = [*trials.TUNING_ENVS][: request.pick(1, None, None)]
    fixed = request.compute | {"seed": FIRST_SEED + request.seed}
    return job_grid(trials.run, fixed, world=request.choose("world", usual, trials.TUNING_ENVS))


def best(runs: Runs) -> str:
    return max(FROM_BUFFER, key=lambda name: agreement.correlations(runs, name, "learning").mean())


def claims(runs: Runs) -> list[Claim]:
    """None, since a winner of its own runs cannot fail."""
    return []


def figure(runs: Runs) -> Figure:
    result, [[panel]] = grid(1, 1, 7.0, 4.4)
    for i, world in enumerate(runs.distinct("world")):
        own = runs.where(world=world)
        names = [name for name in CANDIDATES if any(row.get(name) is not None for row in own)]
        means = [agreement.correlations(own, name, "learning").mean() for name in names]
        panel.plot(means, [*map([*CANDIDATES].index, names)], "osD^"[i % 4], label=world, alpha=0.8)
    panel.axvline(0, color="grey", linestyle=":")
    panel.set_xlabel("rank correlation with the area under the learning curve")
    panel.set_yticks(range(len(CANDIDATES)), CANDIDATES)
    panel.invert_yaxis()
    result.legend(loc="outside right center", fontsize=8)
    return result
