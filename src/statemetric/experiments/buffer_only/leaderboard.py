"""Methods in seven environments, from a buffer of random steps, with one budget."""

import shlex
import tempfile
from collections.abc import Iterator
from itertools import starmap
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

from statemetric.comparison.methods import (
    CONTROLS,
    ComparedMethod,
    MethodLike,
    Methods,
    Offline,
    Oracle,
    by_name,
    compared_method,
)
from statemetric.comparison.ranking import Ranking
from statemetric.comparison.verdict import LEARNED_SHARE
from statemetric.errors import InputError, notice
from statemetric.experiments.base import Claim, Request, Row, Runs, claim, verdict
from statemetric.experiments.buffer_only import entry
from statemetric.experiments.buffer_only.environments import ALL_ENVS, ENVS
from statemetric.experiments.buffer_only.tuning import CHOSEN, OURS, TUNED
from statemetric.experiments.reproduce import reproduce
from statemetric.files.atomic import PathLike
from statemetric.learn.method import changed
from statemetric.methods import registry
from statemetric.report.figures import COLOURS, as_text, grid
from statemetric.runs.jobs import Job

SOURCE = "statemetric"
QUESTION = "Which method makes the best encoder from a buffer alone?"
RAW = ("raw", "raw-replay")
ROWS = (*RAW, "random", "pca", *TUNED)
# `controllable` with one term removed, in the environments with distractors.
ABLATIONS: dict[str, dict[str, Any]] = {
    "no-action": {"action_weight": 0},
    "no-motion": {"motion_weight": 0},
    "no-value": {"value_weight": 0},
    "no-spacing": {"spacing": "none"},
}
NOISY = [name for name, spec in ENVS.items() if spec.distractors]
CLEAN, UNCONTROLLABLE = ("frozenlake", "xysquares"), "beacon"
LEAST_NEAREST, LEAST_RANK, MOST_BELOW_RAW = 0.9, 0.8, 0.05


class Standing(NamedTuple):
    """Returns are shares, from a random policy's (0) to the best possible (1).

    In the game, whose optimum is unknown, they are points above a random policy's.
    """

    mean: float
    interval: list[float] | None
    rank: int
    ahead_of: list[str]
    behind: list[str]


def leaderboard(
    methods: Methods | None = None,
    *,
    scale: str = "standard",
    seed: int = 0,
    device: str = "cpu",
    workers: int | None = None,
    cluster: str | None = None,
    out: PathLike | None = None,
    resume: bool = False,
    force: bool = False,
) -> dict[str, dict[str, dict[str, Any]]]:
    """Compare methods in each of the leaderboard's environments.

    Args:
        methods: As `compare` takes them. By default, the published ones.
        scale: The budget: "quick", "standard" or "paper".
        seed: The first seed.
        device: Where encoders train: "cpu", "cuda" or "cuda:N".
        workers: The number of local processes. By default, one per core.
        cluster: The address of a Dask scheduler to run on.
        out: A folder for the report and for finished runs.
        resume: Also reuse stored runs that involve your own code, which is taken to be unchanged.
        force: Replace another experiment's results in `out`, and files there that are not ours.

    Returns:
        Per environment and method, best first: the `mean` area under the learning curve, from a
        random policy's (0) to an optimal one's (1), its `interval`, the `rank`, and the methods
        that it is significantly `ahead_of` and `behind`.
    """
    request = Request(scale, seed, None, device, None if methods is None else by_name(methods))
    with tempfile.TemporaryDirectory() as scratch:
        how: dict[str, Any] = {"workers": workers, "cluster": cluster, "resume": resume}
        runs, _ = reproduce("leaderboard", request, Path(out or scratch), force=force, **how)
    return {w: {name: s._asdict() for name, s in standings(runs, w).items()} for w in ENVS}


def run(
    world: str,
    method: str,
    compared: ComparedMethod,
    flags: str | None,
    scale: str,
    seed: int,
    device: str,
) -> list[Row]:
    command = (
        f"statemetric reproduce leaderboard --scale {scale} --seed {seed} --device {device} "
        f"--only seed={seed} --only world={world} {flags}"
    )
    [row] = entry.run(world, method, compared, scale, seed, device)
    return [row | {"command": flags and command}]


def _arguments(name: str, given: MethodLike) -> dict[str, Any]:
    """Ours start from their tuned settings, and can be named on a command line."""
    compared, flags = compared_method(name, given), None
    if isinstance(compared, Oracle):
        raise InputError("The leaderboard ranks encoders of observations. Leave factors out.")
    if isinstance(given, str) and given in CONTROLS:
        flags = f"--methods {given}"
    elif type(compared) is Offline and type(own := compared.method) in registry.METHODS.values():
        settings = [f"--set={own.name}.{key}={v}" for key, v in sorted(changed(own).items())]
        flags = None if compared.network else shlex.join(["--methods", own.name, *settings])
        compared = entry.with_tuning(name, given, CHOSEN.get(own.name, {}))
    return {"method": name, "compared": compared, "flags": flags}


def _table(request: Request, env: str) -> dict[str, MethodLike]:
    if request.methods is not None:
        return dict(request.methods)
    usual = request.pick((*RAW, "acro", OURS[0]), ROWS, ROWS)
    table = by_name(request.choose("method", usual, {*registry.METHODS, *RAW}))
    if env in NOISY and request.scale != "quick":
        table |= {name: registry.method("controllable", **less) for name, less in ABLATIONS.items()}
    return table


def jobs(request: Request) -> list[Job]:
    return [
        Job(
            run,
            request.compute | row | {"world": env, "seed": seed},
            row["compared"].local,
            f"{row['method']} in {env}",
        )
        for seed in request.seeds(5, 10)[: request.pick(1, None, None)]
        for env in request.choose("world", ENVS, ALL_ENVS)
        for row in starmap(_arguments, _table(request, env).items())
    ]


def _learning(seeds: Runs) -> NDArray[np.float64]:
    return np.array([entry.share_of_best(row, "learning") for row in seeds])


def standings(runs: Runs, env: str) -> dict[str, Standing]:
    """By `compare`'s ranking. A method that failed for any seed is left out."""
    here = runs.where(world=env)
    own = {name: here.where(method=name) for name in here.distinct("method")}
    own = {name: seeds for name, seeds in own.items() if not any(r.get("skipped") for r in seeds)}
    if not own:
        return {}
    shares = {name: _learning(seeds)[:, None] for name, seeds in own.items()}
    with_unseen = all(row["unseen"] is not None for seeds in own.values() for row in seeds)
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
    found = {"measured": round(standing.mean, 6), "interval": interval, "holds": holds}
    return verdict(text, None, "ours", found)


def decides(table: dict[str, Standing]) -> bool:
    """An environment in which an untrained network ties with the best is uninformative."""
    return "random" not in table or bool(table["random"].behind)


def _goals(runs: Runs, name: str, env: str) -> Iterator[Claim]:
    """Those that the table has the methods for. A tie does not count for what has not learned."""
    table, seeds = standings(runs, env), runs.where(world=env, method=name)
    if (own := table.get(name)) is None:
        return
    rivals = {*table} - {name, *ABLATIONS}
    if env in NOISY or name not in OURS:
        level = own.mean > LEARNED_SHARE and not rivals & {*own.behind}
        yield _claim(f"{env}: {name} is above or level with every other method", own, level)
    if env in NOISY and {*RAW} <= rivals:
        text = f"{env}: {name} is clearly above both raw baselines"
        yield _claim(text, own, {*RAW} <= {*own.ahead_of})
    if env == UNCONTROLLABLE and "acro" in rivals:
        yield _claim(f"{env}: {name} is clearly above acro", own, "acro" in own.ahead_of)
    if env in NOISY:
        text = f"{env}: {name}'s nearest latent is right over {LEAST_NEAREST:.0%} of the time"
        yield claim(text, None, seeds.column("nearest"), above=LEAST_NEAREST)
        text = f"{env}: its rank correlation with path length is over {LEAST_RANK}"
        yield claim(text, None, seeds.column("steps_apart"), above=LEAST_RANK)
    if env in CLEAN and "raw" in rivals:
        lead = _learning(seeds) - _learning(runs.where(world=env, method="raw"))
        text = f"{env}: {name} is less than {MOST_BELOW_RAW} below raw (its lead)"
        yield claim(text, None, lead, above=-MOST_BELOW_RAW)


def claims(runs: Runs) -> list[Claim]:
    """About our methods, and any that the user added."""
    for name, env, why in {(r["method"], r["world"], r.get("skipped")): 0 for r in runs}:
        if why:
            notice(f"Left out {name} in {env}: {why}")
    tested = [n for n in runs.distinct("method") if n in OURS or n not in (*ROWS, *ABLATIONS)]
    found = [goal for name in tested for env in ENVS for goal in _goals(runs, name, env)]
    for env in ENVS:
        if untrained := (table := standings(runs, env)).get("random"):
            text = f"{env} is informative: an untrained network is clearly behind"
            found.append(_claim(text, untrained, decides(table)))
    return found


def figure(runs: Runs) -> Figure:
    result, axes = grid(2, 4, 2.8, 3.8, sharey=True)
    names = runs.distinct("method")
    colours = {name: COLOURS[name in OURS or 2 * (name in ABLATIONS)] for name in names}
    for env, panel in zip(ENVS, axes.flat, strict=False):
        for name, own in (table := standings(runs, env)).items():
            colour, row = colours[name], names.index(name)
            panel.plot(own.interval or [own.mean] * 2, [row] * 2, color=colour)
            panel.plot(own.mean, row, "o", color=colour, markersize=4)
        unit = " (points)" if isinstance(ENVS[env].source, str) else ""
        panel.set_title(env + unit + ("" if decides(table) else ": uninformative"), fontsize=10)
    for row, name in enumerate(names):
        right = [r.get("nearest") or 0 for r in runs.where(method=name, world=NOISY)]
        axes[-1, -1].barh(row, np.mean(right), color=colours[name])
    axes[-1, -1].set_title("nearest latent is right, with distractors", fontsize=10)
    axes[0, 0].set_yticks(range(len(names)), map(as_text, names))
    axes[0, 0].invert_yaxis()
    result.supxlabel(
        "area under the learning curve, from a random policy (0) to an optimal one (1)", fontsize=10
    )
    return result
