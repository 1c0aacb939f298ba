"""Every method in six worlds, from a buffer of random steps, with one budget."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from statemetric.comparison.ranking import LEARNED_SHARE
from statemetric.experiments.base import Claim, Experiment, Request, Row, Runs
from statemetric.experiments.buffer_only import entry
from statemetric.experiments.buffer_only.tuning import CHOSEN
from statemetric.experiments.buffer_only.worlds import WORLDS
from statemetric.methods import METHODS
from statemetric.report.figures import COLOURS, grid
from statemetric.runs.jobs import Job
from statemetric.scores.intervals import interquartile_mean, iqm_interval

OURS = ("learned-bisim", "bisim-triplet")
VIEWS = [(world, "return", world) for world in WORLDS]
VIEWS.insert(2, ("distractor", "return_unseen", "unseen distractors"))


def run(
    world: str, method: str, settings: dict[str, Any], scale: str, seed: int, device: str
) -> list[Row]:
    command = (
        f"statemetric reproduce leaderboard --scale {scale} --seed {seed} --device {device} "
        f"--only seed={seed} --only world={world} --only method={method}"
    )
    [row] = entry.run(world, method, entry.START | settings, scale, seed, device)
    return [row | {"command": command}]


def jobs(request: Request) -> list[Job]:
    shared = {"scale": request.scale, "device": request.device}
    return [
        Job(run, shared | {"world": w, "method": m, "settings": CHOSEN.get(m, {}), "seed": seed})
        for seed in request.seeds(5, 10)[: request.pick(1, None, None)]
        for w, world in WORLDS.items()
        for m in request.pick(("dbc", *OURS), (*METHODS,), (*METHODS,))
        if METHODS[m].metric != "exact" or not isinstance(world.source, str)
    ]


def standings(runs: Runs, world: str, key: str = "return") -> dict[str, tuple[float, float, float]]:
    """Per method, the interquartile mean and its interval, as shares of the best possible."""
    found = {}
    for method in runs.where(world=world).distinct("method"):
        shares = [entry.share_of_best(row, key) for row in runs.where(world=world, method=method)]
        found[method] = (float(interquartile_mean(shares)), *iqm_interval(shares))
    return found


def _claim(text: str, values: tuple[float, ...], holds: bool) -> Claim:
    measured, *interval = (round(value, 6) for value in values)
    return {
        "claim": text,
        "paper": None,
        "measured": measured,
        "interval": interval,
        "holds": holds,
    }


def _best_or_tied(runs: Runs, method: str, world: str) -> Claim:
    """A tie does not count for a method that has not learned."""
    table = standings(runs, world)
    best = max(table, key=lambda name: table[name])
    mean, _, high = table[method]
    text = f"{method} is best or tied in {world} (the best interval starts at {table[best][1]:.3f})"
    return _claim(text, table[method], mean > LEARNED_SHARE and high >= table[best][1] - 1e-9)


def claims(runs: Runs) -> list[Claim]:
    """Returns are shares of the best possible. Two methods tie where their intervals overlap."""
    found, unseen = [], standings(runs, "distractor", "return_unseen")
    bar = max(high for name, (_, _, high) in unseen.items() if name not in OURS)
    for method in OURS:
        worlds = [_best_or_tied(runs, method, world) for world in WORLDS]
        count = sum(world["holds"] for world in worlds)
        ahead = f"{method} is ahead of every baseline under unseen distractors (above {bar:.3f})"
        found += [
            *worlds,
            _claim(f"{method} is best or tied in at least five worlds", (count,) * 3, count >= 5),
            _claim(ahead, unseen[method], unseen[method][1] > bar),
        ]
    return found


def figure(runs: Runs) -> Figure:
    result, axes = grid(2, 4, 2.8, 3.2, sharey=True)
    names = runs.distinct("method")
    for (world, key, title), panel in zip(VIEWS, axes.flat, strict=False):
        for name, (mean, low, high) in standings(runs, world, key).items():
            panel.plot([low, high], [names.index(name)] * 2, color=COLOURS[name in OURS])
            panel.plot(mean, names.index(name), "o", color=COLOURS[name in OURS], markersize=4)
        panel.set_title(title, fontsize=10)
    for row, name in enumerate(names):
        matches = np.nan_to_num(runs.where(method=name, world=list(WORLDS)[:-1]).column("match"))
        axes[-1, -1].barh(row, matches.mean(), color=COLOURS[name in OURS])
    axes[-1, -1].set_title("Spearman with the exact metric", fontsize=10)
    axes[0, 0].set_yticks(range(len(names)), names)
    axes[0, 0].invert_yaxis()
    result.supxlabel("return, from a random policy (0) to the best possible (1)", fontsize=10)
    return result


EXPERIMENT = Experiment(
    "leaderboard",
    "statemetric",
    "Which method makes the best encoder from a buffer alone?",
    jobs,
    claims,
    figure,
)
