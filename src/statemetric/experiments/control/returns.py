"""What SAC earns on each method's latents, beside agents that learn end to end."""

import time
from statistics import fmean

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter
from numpy.typing import NDArray
from scipy.ndimage import uniform_filter1d

from statemetric.errors import InputError, check_choice
from statemetric.experiments.base import Claim, Request, Row, Runs, claim
from statemetric.experiments.control.protocol import FitStates, learn
from statemetric.experiments.pixels import probes
from statemetric.experiments.pixels.probes import LATENTS, OURS
from statemetric.learn.method import Method, with_defaults
from statemetric.methods import registry
from statemetric.methods.salient import SalientLinear
from statemetric.report.figures import band, grid
from statemetric.runs.jobs import Job

SOURCE = "statemetric"
QUESTION = "How well does an agent control DeepMind Control from pixels, in 100,000 frames?"
TASKS = ("cup", "reacher", "cartpole", "finger", "cheetah", "walker")
# Returns at 100,000 frames, from the curves in the authors' repositories.
PUBLISHED = {
    "DrQ-v2": (359, 250, 626, 325, 273, 170),  # Yarats et al. 2022
    "MR.Q": (194, 449, 477, 744, 254, 568),  # Fujimoto et al. 2025
    "DrQ": (912, 620, 777, 901, 367, 634),  # Kostrikov et al. 2021
}
STATE, REFIT = "state", "-refit"  # the true state; the ending of a method that is trained again
RETRAINED, RETRAINED_PCA = SalientLinear.name + REFIT, "pca" + REFIT
BASELINES = ("pca", "random", "mrq", "st-dim")  # frozen, as ours is
RIVALS = {RETRAINED: (OURS, RETRAINED_PCA), OURS: BASELINES}
ROWS = (RETRAINED, RETRAINED_PCA, OURS, *BASELINES, STATE)
# The frames at which encoders are trained. Actions are random up to the first.
STATE_FITS, FROZEN_FITS, REFITS, FRAMES = (2000,), (48_000,), (10_000, 24_000, 56_000), 100_000
TEST_EPISODES, ENCODER_UPDATES, QUICK = 10, 1000, 250  # the quick scale is this many times smaller
SMOOTHED = 10  # episodes, in the figure
SOLVED, SOLVED_FROM_STATE = 800, ("cup", "reacher", "cartpole")


def run(
    task: str, method: str, chosen: Method | FitStates | None, scale: str, seed: int, device: str
) -> list[Row]:
    fits = STATE_FITS if chosen is None else REFITS if method.endswith(REFIT) else FROZEN_FITS
    less, start = QUICK if scale == "quick" else 1, time.process_time()
    if isinstance(chosen, Method) and not isinstance(chosen, SalientLinear):
        chosen = with_defaults(chosen, {"steps": ENCODER_UPDATES // less, "latents": LATENTS})
    budget = [n // less for n in fits], FRAMES // less, max(1, TEST_EPISODES // less)
    tested, curve, value = learn(task, chosen, *budget, seed, device)
    row = {"task": task, "method": method, "seed": seed, "return": tested.mean(), "value": value}
    return [row | {"seconds": time.process_time() - start, "_curve": curve}]


def usual_method(name: str) -> Method:
    if name == STATE:
        raise InputError(f"{STATE} is the true state, which has no settings. Leave them out.")
    if name.removesuffix(REFIT) not in registry.METHODS:
        check_choice("method", name, dict.fromkeys([*ROWS, *registry.METHODS]))
    return probes.usual_method(name.removesuffix(REFIT))


def _chosen(given: str | Method) -> Method | None:
    if not isinstance(given, str):
        return registry.method(given)
    return None if given == STATE else usual_method(given)


def jobs(request: Request) -> list[Job]:
    """Seed by seed, so that a run that is stopped has whole tables."""
    given = request.methods or {n: n for n in request.pick((RETRAINED_PCA, STATE), ROWS, ROWS)}
    methods = {name: _chosen(method) for name, method in given.items()}
    baseline_seeds = request.seeds(3, 5)
    return [
        Job(run, request.compute | {"task": task, "method": name, "chosen": chosen, "seed": seed})
        for seed in request.seeds(5, 5)[: request.pick(1, None, None)]
        for name, chosen in methods.items()
        if name not in (RETRAINED_PCA, *BASELINES) or seed in baseline_seeds
        for task in request.choose("task", request.pick(TASKS[2:3], TASKS, TASKS), TASKS)
    ]


def claims(runs: Runs) -> list[Claim]:
    def returns(method: str, **where: object) -> NDArray[np.float64]:
        """Per seed, the mean over the tasks."""
        return runs.where(method=method, **where).by_seed("return")

    methods, found = runs.distinct("method"), []
    if STATE in methods and (tasks := runs.where(task=SOLVED_FROM_STATE).distinct("task")):
        by_task = {task: returns(STATE, task=task) for task in tasks}
        found.append(claim(f"From the true state SAC passes {SOLVED}", None, by_task, above=SOLVED))
    from_pixels = {name: returns(name) for name in methods if name != STATE}
    if from_pixels and {*runs.distinct("task")} == {*TASKS}:
        for peer, figures in PUBLISHED.items():
            text, mean = f"The mean return of the six tasks is above {peer}'s", fmean(figures)
            found.append(claim(text, round(mean), from_pixels, above=mean))
    for name, rivals in RIVALS.items():
        seeds = {n: runs.where(method=n).distinct("seed") for n in rivals if n in methods}
        if name in methods and seeds:
            leads = {n: returns(name, seed=own) - returns(n) for n, own in seeds.items()}
            found.append(claim(f"{name} is above each rival (its lead)", None, leads, above=0))
    return found


def figure(runs: Runs) -> Figure:
    tasks = runs.distinct("task")
    result, axes = grid(-(-len(tasks) // 3), min(3, len(tasks)), sharex=True, sharey=True)
    for task, panel in zip(tasks, axes.flat, strict=False):
        for method in runs.distinct("method"):
            curves = [row["_curve"] for row in runs.where(task=task, method=method)]
            frames, returns = np.reshape(curves, (len(curves), len(curves[0]), 2)).T
            if frames.size:
                band(panel, frames[:, 0], uniform_filter1d(returns, SMOOTHED, 0), method)
        for (peer, figures), marker in zip(PUBLISHED.items(), "vs*", strict=True):
            panel.plot(FRAMES, figures[TASKS.index(task)], "k" + marker, label=peer)
        panel.set(title=task, ylim=(0, 1000))
        panel.xaxis.set_major_formatter(EngFormatter(sep=""))
    result.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside right center", fontsize=8)
    result.supxlabel("frames", fontsize=10)
    result.supylabel(f"training return, as a mean of {SMOOTHED} episodes", fontsize=10)
    return result
