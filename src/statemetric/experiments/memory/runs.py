"""The default with memory, beside no memory, frame stacks, an untrained GRU and the true state."""

import time
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure
from numpy.typing import NDArray

from statemetric import sources
from statemetric.agents.choice import Wanted, untuned_agent
from statemetric.agents.observations import Representation
from statemetric.agents.protocol import Problem
from statemetric.buffers.buffer import Buffer
from statemetric.comparison.environment import open_task
from statemetric.encoders.encoder import Encoder
from statemetric.encoders.inputs import by_trunk
from statemetric.encoders.memory import RESETS
from statemetric.experiments.base import Claim, Request, Row, Runs, claim, job_grid, verdict
from statemetric.experiments.memory import tasks
from statemetric.learn.fitting import Fitting, fitting_of
from statemetric.learn.method import completed
from statemetric.methods import registry
from statemetric.methods.training import train_encoder
from statemetric.report.figures import COLOURS, band, grid
from statemetric.runs.jobs import Job
from statemetric.scores.histories import beliefs
from statemetric.scores.intervals import mean_interval

SOURCE = "statemetric"
QUESTION = "Does an encoder with memory recover a hidden state, and do agents learn sooner on it?"
MEMORY = "memory"
STACKS, TRUE_STATE, FILTER = (
    ("frame stack", "frame stack, no actions"),
    "true state",
    "Bayes' filter",
)
CONTROLS: dict[str, tuple[str, Row]] = {
    STACKS[0]: ("frame-stack", {}),
    STACKS[1]: ("frame-stack", {"actions": False}),
    "untrained GRU": ("random", {"memory": True, "latents": 64, "width": 64}),
    "no memory": ("raw", {"standardise": True}),
}
HALLWAY, CUE = "Hallway", "cue"
TIMED = {"update on vectors": (16,), "update on images": (48, 48, 3)}
DATA_STEPS, HALLWAY_DATA_STEPS, AGENT_STEPS = 20_000, 40_000, 10_000
PROBE_STEPS, PROBE_SEED = {HALLWAY: 100_000, CUE: 20_000}, 2**20
EFFORT = {"quick": 0.01, "standard": 1, "paper": 1}
# These suited the frame stack better than `compare`'s settings, on two other tasks.
AGENT = {"n_step": 3, "gamma": 0.9, "rate": 2e-3}


def _encoders(buffer: Buffer, effort: float, seed: int) -> dict[str, Encoder]:
    usual = completed(registry.method("predictive", memory=True))
    trained = train_encoder(buffer, usual, seed, steps=round(effort * usual.steps))
    controls = {n: train_encoder(buffer, kind, seed, **own) for n, (kind, own) in CONTROLS.items()}
    return {MEMORY: trained} | controls


def probed(task: str, scale: str, seed: int) -> list[Row]:
    """How often a linear probe names the hidden state, or the cue when it is needed.

    The probe is fitted on four fifths of fresh episodes, and tested on the others.
    """
    env, steps = (tasks.Cue(), DATA_STEPS) if task == CUE else (tasks.hallway(), HALLWAY_DATA_STEPS)
    effort = EFFORT[scale]
    training = effort * (10 if (task, scale) == (HALLWAY, "paper") else 1)
    encoders = _encoders(sources.collect(env, round(training * steps), seed), training, seed)
    fresh = sources.collect(env, max(1000, round(effort * PROBE_STEPS[task])), seed + PROBE_SEED)
    rows, cut = np.arange(len(fresh)), 4 * len(fresh) // 5
    tested, found = rows > cut + fresh.steps_left[cut], {}
    if task == HALLWAY:
        labels, asked = np.asarray(fresh.states), fresh.steps_left > 0
        train, test = asked & ~tested & (rows % 4 == 0), asked & tested  # neighbours add little
        named = beliefs(sources.load_mdp(env), fresh).argmax(1)
        found[FILTER] = np.mean((named == labels)[test])
    else:
        labels, asked = np.asarray(fresh.factors, int).ravel(), fresh.steps_left == 1
        train, test = asked & ~tested, asked & tested
    latents = {name: encoder.encode(fresh) for name, encoder in encoders.items()}
    latents[TRUE_STATE] = np.eye(labels.max() + 1, dtype=np.float32)[labels]
    for name, z in latents.items():
        found[name] = tasks.probe_accuracy((z[train], labels[train]), (z[test], labels[test]))
    return [{"task": task, "method": m, "seed": seed, "score": float(x)} for m, x in found.items()]


def learned(task: str, scale: str, seed: int) -> list[Row]:
    """The area under the learning curve of `compare`'s DQN, on each frozen representation."""
    env, effort = tasks.popgym_env(task), EFFORT[scale]
    buffer = sources.collect(env, round(effort * DATA_STEPS), seed)
    states = sources.collect(tasks.TrueState(env), min(len(buffer), 2000), seed)
    encoders, rows = _encoders(buffer, effort, seed), []
    encoders[TRUE_STATE] = train_encoder(states, "raw", standardise=True)
    for name, encoder in encoders.items():
        shown, sample = (tasks.TrueState(env), states) if name == TRUE_STATE else (env, buffer)
        own = open_task(shown, None, seed)
        agent = untuned_agent(own, buffer, effort, Wanted(round(effort * AGENT_STEPS), AGENT))
        runs = (4 if scale == "paper" else 1) * (2 if name in (MEMORY, *STACKS) else 1)
        agent = replace(agent, runs=runs)  # more for the methods that the claims compare
        latents = encoder.encode(sample.subset(slice(2000)))
        problem = Problem(own, Representation(encoder.encode, encoder=encoder), latents, seed)
        curve = agent.learn(problem).returns.mean(0)
        scores = {"score": float(curve.mean()), "return": float(curve[-1])}
        drawn = {"_steps": list(agent.eval_steps), "_curve": curve.tolist()}
        rows.append({"task": task, "method": name, "seed": seed} | scores | drawn)
    return rows


def _seconds_per_frame(fitting: Fitting, updates: int) -> float:
    start, frames = time.process_time(), 0
    for _ in range(updates):
        fitting.trainer.update(batch := fitting.batches[fitting.trainer.step])
        inputs: Any = by_trunk(batch.inputs)
        frames += len(inputs.get(RESETS, next(iter(inputs.values()))))
    return (time.process_time() - start) / frames


def timed(task: str, scale: str, seed: int) -> list[Row]:
    """The CPU time of an update per frame that it encodes, in microseconds, sampling included.

    The two take turns. Without memory a sample is two frames, so the batch is half as large.
    """
    quick, rng = scale == "quick", np.random.default_rng(seed)
    n = 200 if quick else 10_000  # of noise, so that few frames of a batch are equal and merged
    frames = rng.integers(256, size=(n, *TIMED[task]), dtype=np.uint8)
    buffer = Buffer(
        frames if frames.ndim > 2 else frames.astype(np.float32),
        episode_starts=np.arange(n) % 40 == 0,
        actions=rng.integers(4, size=n),
        rewards=rng.random(n),
    )
    usual = completed(registry.method("predictive", memory=True, network="small"))
    plain = replace(usual, memory=False, batch=(usual.batch or 0) // 2)
    pair = [fitting_of(buffer, method, seed, torch.device("cpu")) for method in (usual, plain)]
    turns = [[_seconds_per_frame(f, 1 if quick else 4) for f in pair] for _ in range(6)]
    costs = zip((MEMORY, "no memory"), 1e6 * np.median(turns[1:], 0), strict=True)
    return [{"task": task, "method": m, "seed": seed, "score": float(x)} for m, x in costs]


def jobs(request: Request) -> list[Job]:
    fixed, seeds = {"scale": request.scale}, request.seeds(5, 20)
    some = slice(1 if request.scale == "quick" else None)
    return [
        *job_grid(timed, fixed, seed=seeds[some], task=[*TIMED][some]),
        *job_grid(learned, fixed, seed=seeds[some], task=tasks.POPGYM[some]),
        *job_grid(probed, fixed, task=[CUE, HALLWAY], seed=seeds[some]),
    ]


def _scores(runs: Runs, task: str, method: str) -> NDArray[np.float64]:
    return runs.where(task=task, method=method).by_seed("score")


def _count(text: str, count: int, holds: bool) -> Claim:
    return verdict(text, None, "ours", {"measured": count, "interval": None, "holds": holds})


def claims(runs: Runs) -> list[Claim]:
    def lead(task: str, other: str) -> NDArray[np.float64]:
        return _scores(runs, task, MEMORY) - _scores(runs, task, other)

    def cheap(task: str) -> Claim:
        ratio = _scores(runs, task, MEMORY) / _scores(runs, task, "no memory")
        return claim(f"An {task} costs at most twice that without memory", None, ratio, below=2)

    kept, text = _scores(runs, CUE, MEMORY), "agents learn sooner than on the better frame stack"
    sooner = [
        claim(f"{t}: {text}", None, min((lead(t, s) for s in STACKS), key=np.mean), above=0)
        for t in runs.where(task=tasks.POPGYM).distinct("task")
    ]
    gap = lead(HALLWAY, FILTER)
    wins, losses = sum(c["holds"] for c in sooner), sum(c["interval"][1] < 0 for c in sooner)
    return [
        claim("On Hallway a probe is within 5 points of Bayes' filter", None, gap, above=-0.05),
        claim(f"A probe names a cue {tasks.DELAY} steps later, above 95%", None, kept, above=0.95),
        *sooner,
        _count("Agents learn sooner in at least three tasks", wins, wins >= 3),
        _count("Agents learn later in none", losses, losses == 0),
        *map(cheap, runs.where(task=[*TIMED]).distinct("task")),
    ]


def figure(runs: Runs) -> Figure:
    result, axes = grid(2, 4, 3.0, 2.6)
    panels, methods = [panel for row in axes for panel in row], runs.distinct("method")
    names = [HALLWAY, CUE, *runs.where(task=tasks.POPGYM).distinct("task")]
    for task, panel in zip(names, panels, strict=False):
        panel.set_title(task, fontsize=9)
        for place, method in enumerate(runs.where(task=task).distinct("method")):
            own, colour = runs.where(task=task, method=method), COLOURS[methods.index(method)]
            if task in tasks.POPGYM:
                curves = np.array([row["_curve"] for row in own]).T
                band(panel, own[0]["_steps"], list(curves), method, color=colour)
                panel.set(xscale="log", xlabel="steps", ylabel="return")
            else:
                mean, low, _ = mean_interval(own.by_seed("score"))
                panel.bar(place, mean, yerr=mean - low, color=colour, label=method)
                panel.set(xticks=[], ylim=(0, 1.02), ylabel="probe accuracy")
    for panel in panels[len(names) :]:
        panel.set_axis_off()
    panels[-1].legend(*panels[0].get_legend_handles_labels(), loc="center", frameon=False)
    return result
