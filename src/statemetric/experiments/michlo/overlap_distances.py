"""Fig. 2a: true and perceived distances along a traversal of one factor."""

import numpy as np
from matplotlib.figure import Figure
from scipy.spatial.distance import pdist, squareform

from statemetric.envs.xysquares import draw_squares
from statemetric.experiments.base import Claim, Request, Row, Runs, claim
from statemetric.report.figures import grid, no_ticks
from statemetric.runs.jobs import Job
from statemetric.scores.agreement import stress

SOURCE = "Michlo et al. 2022, Fig. 2a"
QUESTION = "Does pixel distance follow the true distance as the steps grow?"


def run(step_size: int) -> list[Row]:
    factors = np.column_stack([np.arange(8), np.zeros(8, int)])
    frames = draw_squares(factors, step_size).reshape(8, -1) / 255
    true, perceived = pdist(factors, "cityblock"), pdist(frames, "sqeuclidean") / frames.shape[1]
    row: Row = {"step_size": step_size, "seed": 0, "stress": stress(perceived, true)}
    row["distinct_distances"] = len(np.unique(perceived))
    return [
        row | {"_true": squareform(true).tolist(), "_perceived": squareform(perceived).tolist()}
    ]


def jobs(request: Request) -> list[Job]:
    return [Job(run, {"step_size": step_size}, local=True) for step_size in range(1, 9)]


def claims(runs: Runs) -> list[Claim]:
    errors = runs.column("stress")
    return [
        claim(
            "At step size 1 perceived distance is proportional to the true one (stress under 0.01)",
            "almost perfect",
            errors[0],
            below=0.01,
        ),
        claim(
            "The match worsens with every larger step (the least rise in stress)",
            "worsens",
            np.diff(errors).min(),
            above=0,
        ),
        claim(
            "At step size 8 all frames look equally far apart (distinct distances)",
            1,
            runs[-1]["distinct_distances"],
            below=2,
        ),
    ]


def figure(runs: Runs) -> Figure:
    result, axes = grid(2, len(runs), 1.3, 1.45)
    for panels, key, label in zip(
        axes, ("_true", "_perceived"), ("true", "perceived"), strict=True
    ):
        for panel, row in zip(panels, runs, strict=True):
            panel.imshow(row[key], cmap="Blues")
            no_ticks(panel)
        panels[0].set_ylabel(label)
    for panel, row in zip(axes[0], runs, strict=True):
        panel.set_title(f"step {row['step_size']}", fontsize=10)
    return result
