"""How much of the true state a linear probe finds in each method's latents."""

import json
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray
from scipy.spatial.distance import cdist
from sklearn.linear_model import RidgeCV
from sklearn.metrics import r2_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from statemetric.buffers.buffer import Buffer
from statemetric.encoders.encoder import Encoder
from statemetric.experiments.base import Claim, Request, Row, Runs, claim
from statemetric.experiments.pixels.tasks import IDS, LATER_IDS, MAZES, NOISY, TASKS, buffers_of
from statemetric.learn.method import Method, with_defaults
from statemetric.methods import registry
from statemetric.methods.training import train_encoder
from statemetric.report.figures import grid, no_ticks
from statemetric.report.frames import Frames
from statemetric.report.saliency import highlighted, occlusion_saliency
from statemetric.runs.jobs import Job

SOURCE = "statemetric"
QUESTION = "Does the default encoder keep the state of Atari and DeepMind Control, from pixels?"
OURS, CONTROLS, LATENTS = "salient", ("pca", "random"), 80
# Learned baselines get our network, and random shifts where their authors use them.
SHIFTS = {"acro": 2, "mrq": 2, "simsr": 2, "self-predictive": 0, "st-dim": 0, "controllable": 0}
ROWS = (OURS, *CONTROLS, *SHIFTS)
BUDGETS = {"quick": (120, 2), "standard": (12_000, 1000), "paper": (48_000, 4000)}  # steps, updates
MOST_LOST_TO_DISTRACTORS, LEAST_NEAREST = 0.1, 0.9


def run(task: str, method: str, chosen: Method, scale: str, seed: int, device: str) -> list[Row]:
    steps, updates = BUDGETS[scale]
    train, test = buffers_of(task, steps, seed)
    chosen = with_defaults(chosen, {"steps": updates, "latents": LATENTS})
    encoder = train_encoder(train, chosen, seed, device=device)
    latents = encoder.encode(test.observations)
    assert test.factors is not None
    assert test.factor_names is not None
    probe = make_pipeline(StandardScaler(), RidgeCV(np.logspace(-2, 4, 7), alpha_per_target=True))
    predicted = probe.fit(encoder.encode(train.observations).astype(float), train.factors)
    varies = test.factors.std(0) > 1e-9
    r2 = r2_score(test.factors, predicted.predict(latents), multioutput="raw_values").clip(0)
    by_name = {name: round(r2[i], 3) for i, name in enumerate(test.factor_names) if varies[i]}
    row = {"task": task, "method": method, "seed": seed, "r2": float(r2[varies].mean())}
    row |= {"nearest": _nearest(latents, test) if task in MAZES else None}
    row |= {"r2_by_factor": json.dumps(by_name)}
    return [row | ({"_picture": _saliency(encoder, test)} if method == OURS else {})]


def _nearest(latents: NDArray[Any], buffer: Buffer) -> float:
    """How often the nearest latent of another episode has the same true state."""
    assert buffer.factors is not None
    episodes = np.arange(len(buffer)) + buffer.steps_left
    nearest = np.where(episodes[:, None] == episodes, np.inf, cdist(latents, latents)).argmin(1)
    return float((buffer.factors[nearest] == buffer.factors).all(1).mean())


def _saliency(encoder: Encoder, buffer: Buffer) -> list[Any]:
    """A grey frame, and how much the latents depend on each of its pixels."""
    frames, row = Frames.of(buffer), len(buffer) // 2 + 5
    assert frames is not None
    heat = occlusion_saliency(lambda rows: encoder.encode(rows.observations), frames, row)
    return [frames.pictures([row])[0].mean(2).round().tolist(), heat.round(2).tolist()]


def usual_method(name: str) -> Method:
    if name in SHIFTS:
        return registry.method(name, network="points", shift=SHIFTS[name])
    return registry.method(name, **({"network": "conv"} if name == "random" else {}))


def jobs(request: Request) -> list[Job]:
    usual = request.pick((OURS, *CONTROLS), ROWS, ROWS)
    given = request.methods or {name: name for name in usual}
    methods = {
        k: usual_method(m) if isinstance(m, str) else registry.method(m) for k, m in given.items()
    }
    # Unless they are asked for, the learned baselines run on the nine tasks with the first seed.
    everywhere = request.methods or request.only or request.scale == "paper"
    return [
        Job(run, request.compute | {"task": task, "method": name, "chosen": chosen, "seed": seed})
        for seed in request.seeds(3, 5)[: request.pick(1, None, None)]
        for task in request.choose("task", request.pick(MAZES[:1], TASKS, TASKS), TASKS)
        for name, chosen in methods.items()
        if everywhere or name not in SHIFTS or (task in IDS and seed == request.seed)
    ]


def claims(runs: Runs) -> list[Claim]:
    def measured(task: str, method: str = OURS, key: str = "r2") -> NDArray[np.float64]:
        return runs.where(task=task, method=method).by_seed(key)

    found, ran = [], runs.where(method=OURS).distinct("task")
    for task in ran:
        if task in (*IDS, *LATER_IDS) and {*CONTROLS} <= {*runs.distinct("method")}:
            lead = measured(task) - np.max([measured(task, name) for name in CONTROLS], 0)
            text = f"{task}: {OURS} is above PCA and an untrained network (its lead in R²)"
            found.append(claim(text, None, lead, above=0))
        if task in NOISY and (clean := task.removeprefix("noisy-")) in ran:
            text = f"{clean}: distractors cost {OURS} less than {MOST_LOST_TO_DISTRACTORS} of R²"
            lost = measured(clean) - measured(task)
            found.append(claim(text, None, lost, below=MOST_LOST_TO_DISTRACTORS))
        if task in MAZES:
            text = f"{task}: the nearest latent is right over {LEAST_NEAREST:.0%} of the time"
            found.append(claim(text, None, measured(task, key="nearest"), above=LEAST_NEAREST))
    return found


def figure(runs: Runs) -> Figure:
    tasks = runs.distinct("task")
    result, axes = grid(-(-len(tasks) // 6), min(6, len(tasks)), 1.9, 2.2)
    for panel in axes.flat:
        no_ticks(panel)
        panel.spines[:].set_visible(False)
    for task, panel in zip(tasks, axes.flat, strict=False):
        for row in (ours := runs.where(task=task, method=OURS))[:1]:
            frame, heat = map(np.array, row["_picture"])
            panel.imshow(highlighted(frame[..., None], heat))
            panel.set_title(f"{task}\nR² {ours.column('r2').mean():.2f}", fontsize=9)
    result.supxlabel(f"the pixels on which the latents of {OURS} depend most", fontsize=10)
    return result
