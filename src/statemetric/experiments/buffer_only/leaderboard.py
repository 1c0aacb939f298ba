"""Every method in six worlds, from a buffer of random steps, with one budget."""

import shlex
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

from statemetric.comparison import rows
from statemetric.comparison.candidates import Candidate, Factors, Trained
from statemetric.comparison.ranking import Ranking
from statemetric.comparison.verdict import LEARNED_SHARE
from statemetric.errors import InputError, notice
from statemetric.experiments.base import Claim, Experiment, Request, Row, Runs
from statemetric.experiments.buffer_only import entry
from statemetric.experiments.buffer_only.tuning import CHOSEN
from statemetric.experiments.buffer_only.worlds import WORLDS
from statemetric.experiments.reproduce import reproduce
from statemetric.files.atomic import PathLike
from statemetric.methods.registry import METHODS, RANKED
from statemetric.report.figures import COLOURS, as_text, grid
from statemetric.runs.jobs import Job

OURS = ("learned-bisim", "bisim-triplet")
VIEWS = [(world, "learning", world) for world in WORLDS]
VIEWS.insert(2, ("distractor", "return_unseen", "unseen distractors"))


class Standing(NamedTuple):
    """Returns are shares, from a random policy's (0) to the best possible (1)."""

    mean: float
    interval: list[float] | None
    rank: int
    ahead_of: list[str]
    behind: list[str]


def leaderboard(
    methods: rows.Methods | None = None,
    *,
    scale: str = "standard",
    seed: int = 0,
    device: str = "cpu",
    workers: int | None = None,
    cluster: str | None = None,
    out: PathLike | None = None,
) -> dict[str, dict[str, dict[str, Any]]]:
    """Run `methods`, as `compare` takes them, in each of the leaderboard's worlds.

    Per world and method, best first: the `mean` of learning as a share of the best possible, its
    `interval`, the `rank`, and the rows that it is clearly `ahead_of` and `behind`. `scale` is
    "quick", "standard" or "paper". With `out`, that folder gets the report, and a run resumes.
    """
    request = Request(scale, seed, None, device, rows.named(methods))
    with tempfile.TemporaryDirectory() as scratch:
        runs, _ = reproduce(
            "leaderboard", request, Path(out or scratch), workers=workers, cluster=cluster
        )
    return {w: {name: s._asdict() for name, s in standings(runs, w).items()} for w in WORLDS}


def run(
    world: str,
    method: str,
    candidate: Candidate,
    flags: str | None,
    scale: str,
    seed: int,
    device: str,
) -> list[Row]:
    command = (
        f"statemetric reproduce leaderboard --scale {scale} --seed {seed} --device {device} "
        f"--only seed={seed} --only world={world} {flags}"
    )
    [row] = entry.run(world, method, candidate, scale, seed, device)
    return [row | {"command": flags and command}]


def _row(name: str, row: rows.Row) -> dict[str, Any]:
    """Ours start from their tuned settings, and can be named on a command line."""
    plain = rows.candidate(name, row, can_act=False)
    if isinstance(plain, Factors):
        raise InputError("The leaderboard ranks encoders of observations. Leave factors out.")
    if type(plain) is not Trained or type(plain.method) not in METHODS.values():
        return {"method": name, "candidate": plain, "flags": None}
    own = plain.method
    settings = [f"--set={own.name}.{key}={getattr(own, key)}" for key in own._named]
    flags = None if plain.network else shlex.join(["--methods", own.name, *settings])
    return {
        "method": name,
        "candidate": entry.candidate_of(name, row, CHOSEN.get(own.name, {})),
        "flags": flags,
    }


def jobs(request: Request) -> list[Job]:
    usual = rows.named(request.pick(("dbc", *OURS), RANKED, RANKED))
    table = [
        _row(*item) for item in (usual if request.methods is None else request.methods).items()
    ]
    shared = {"scale": request.scale, "device": request.device}
    return [
        Job(
            run,
            shared | row | {"world": w, "seed": seed},
            row["candidate"].local,
            f"{row['method']} in {w}",
        )
        for seed in request.seeds(5, 10)[: request.pick(1, None, None)]
        for w in WORLDS
        for row in table
    ]


def standings(runs: Runs, world: str, key: str = "learning") -> dict[str, Standing]:
    """By `compare`'s ranking. A method that failed for any seed is left out."""
    here = runs.where(world=world)
    own = {name: here.where(method=name) for name in here.distinct("method")}
    own = {name: seeds for name, seeds in own.items() if not any(r.get("skipped") for r in seeds)}
    if not own:
        return {}
    shares = {
        name: [[entry.share_of_best(row, key)] for row in seeds] for name, seeds in own.items()
    }
    with_unseen = key == "learning" and not isinstance(WORLDS[world].source, str)
    unseen = {name: seeds.column("unseen")[:, None] for name, seeds in own.items() if with_unseen}
    ranking = Ranking.of(shares, unseen)
    means = dict(zip(own, ranking.learning.means.tolist(), strict=True))
    intervals = dict(zip(own, ranking.learning.intervals(), strict=True))
    ahead = {name: ranking.beaten_by(name) for name in ranking.ranks}
    behind = {name: [other for other in ahead if name in ahead[other]] for name in ahead}
    return {
        name: Standing(means[name], intervals[name], rank, ahead[name], behind[name])
        for name, rank in ranking.ranks.items()
    }


def _claim(text: str, standing: Standing, holds: bool) -> Claim:
    interval = standing.interval and [round(end, 6) for end in standing.interval]
    measured = round(standing.mean, 6)
    return {
        "claim": text,
        "paper": None,
        "measured": measured,
        "interval": interval,
        "holds": holds,
    }


def claims(runs: Runs) -> list[Claim]:
    """About our two methods and the user's. A tie does not count for one that has not learned."""
    for name, world, why in {(r["method"], r["world"], r.get("skipped")): 0 for r in runs}:
        if why:
            notice(f"Left out {name} in {world}: {why}")
    tables, found = {title: standings(runs, world, key) for world, key, title in VIEWS}, []
    for name in (n for n in runs.distinct("method") if n in OURS or n not in RANKED):
        for title, table in tables.items():
            if own := table.get(name):
                holds = own.mean > LEARNED_SHARE and not own.behind
                found.append(_claim(f"{name} is best or tied in {title}", own, holds))
    for title, table in tables.items():
        if untrained := table.get("random"):
            text = (
                f"An untrained network is clearly behind in {title}, so that it decides something"
            )
            found.append(_claim(text, untrained, bool(untrained.behind)))
    return found


def figure(runs: Runs) -> Figure:
    result, axes = grid(2, 4, 2.8, 3.2, sharey=True)
    names = runs.distinct("method")
    for (world, key, title), panel in zip(VIEWS, axes.flat, strict=False):
        for name, own in standings(runs, world, key).items():
            colour, row = COLOURS[name in OURS], names.index(name)
            panel.plot(own.interval or [own.mean] * 2, [row] * 2, color=colour)
            panel.plot(own.mean, row, "o", color=colour, markersize=4)
        panel.set_title(title, fontsize=10)
    for row, name in enumerate(names):
        own_runs = runs.where(method=name, world=list(WORLDS)[:-1])
        axes[-1, -1].barh(
            row, np.mean([r.get("match") or 0 for r in own_runs]), color=COLOURS[name in OURS]
        )
    axes[-1, -1].set_title("Spearman with the exact metric", fontsize=10)
    axes[0, 0].set_yticks(range(len(names)), map(as_text, names))
    axes[0, 0].invert_yaxis()
    result.supxlabel("learning, from a random policy (0) to the best possible (1)", fontsize=10)
    return result


EXPERIMENT = Experiment(
    "leaderboard",
    "statemetric",
    "Which method makes the best encoder from a buffer alone?",
    jobs,
    claims,
    figure,
    takes_methods=True,
)
