"""Methods in seven environments, from a buffer of random steps, with one budget."""

import shlex
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

from statemetric.comparison.methods import (
    ORACLE,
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
from statemetric.errors import InputError, check_choice, notice
from statemetric.experiments.base import SCALES, Claim, Request, Row, Runs, claim, verdict
from statemetric.experiments.buffer_only import entry
from statemetric.experiments.buffer_only.environments import ALL_ENVS, ENVS, agent_steps, source_of
from statemetric.experiments.buffer_only.tuning import CHOSEN, OURS, TUNED
from statemetric.files.atomic import PathLike
from statemetric.learn.method import changed
from statemetric.methods import registry
from statemetric.report.figures import COLOURS, as_text, grid
from statemetric.runs.jobs import Job
from statemetric.scores.intervals import INTERVAL, mean_interval
from statemetric.suite.main import benchmark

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
CLEAN, UNCONTROLLABLE, GAME = ("frozenlake", "xysquares"), "beacon", "breakout"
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
    """Run `benchmark` in the leaderboard's environments, with its budgets and tuned settings.

    Args:
        methods: As `compare` takes them. By default, the published ones.
        scale: The budget: "quick", "standard" or "paper".
        seed: The first seed.
        device: Where encoders train: "cpu", "cuda" or "cuda:N".
        workers: The number of local processes. By default, one per core.
        cluster: The address of a Dask scheduler to run on.
        out: A folder for the benchmark's report and for finished trials.
        resume: Also reuse stored trials that involve your own code, which is taken to be unchanged.
        force: Replace another task's results in `out`, and files there that are not ours.

    Returns:
        Per environment and method, best first: the `mean` area under the learning curve, from a
        random policy's (0) to an optimal one's (1), its 99% t `interval`, the `rank`, and the
        methods that it is significantly `ahead_of` and `behind`.
    """
    check_choice("scale", scale, SCALES)
    request = Request(scale, methods=None if methods is None else by_name(methods))
    steps, updates, effort, agents = entry.BUDGETS[scale]
    envs = {
        env: source_of(env)
        | {"methods": {n: _tuned(n, given) for n, given in _table(request, env).items()}}
        | {"agent_steps": agent_steps(env, effort), "exploring_starts": env != GAME}
        for env in ENVS
    }
    how: dict[str, Any] = {"device": device, "workers": workers, "cluster": cluster, "out": out}
    how |= {"steps": steps, "train_steps": updates, "agents": agents, "seed": seed}
    suite = benchmark(envs, seeds=len(_seeds(request)), resume=resume, force=force, **how)
    tables = {}
    for env, comparison in suite.comparisons.items():
        low, high = suite.settings["score_ranges"][env]
        own = {name: m for name, m in comparison.methods.items() if name != ORACLE}
        shares = {
            n: np.subtract(m["learning_by_seed"], low) / (env == GAME or high - low)
            for n, m in own.items()
        }
        unseen = {name: m["unseen_by_seed"] for name, m in own.items() if m["unseen_by_seed"]}
        tables[env] = {name: s._asdict() for name, s in _ranked(shares, unseen).items()}
    return tables


def run(
    world: str,
    method: str,
    compared: ComparedMethod,
    flags: str,
    scale: str,
    seed: int,
    device: str,
) -> list[Row]:
    command = (
        f"statemetric reproduce leaderboard --scale {scale} --seed {seed} --device {device} "
        f"--only seed={seed} --only world={world} {flags}"
    )
    [row] = entry.run(world, method, compared, scale, seed, device)
    return [row | {"command": command}]


def _tuned(name: str, given: MethodLike) -> ComparedMethod:
    """Ours start from their tuned settings."""
    compared = compared_method(name, given)
    if isinstance(compared, Oracle):
        raise InputError("The leaderboard ranks encoders of observations. Leave factors out.")
    if type(compared) is Offline and type(own := compared.method) in registry.METHODS.values():
        return entry.with_tuning(name, given, CHOSEN.get(own.name, {}))
    return compared


def _flags(given: Any) -> str:
    if isinstance(given, str):
        return f"--methods {given}"
    settings = [f"--set={given.name}.{key}={v}" for key, v in sorted(changed(given).items())]
    return shlex.join(["--methods", given.name, *settings])


def _seeds(request: Request) -> range:
    return request.seeds(5, 10)[: request.pick(1, None, None)]


def _table(request: Request, env: str) -> dict[str, MethodLike]:
    if request.methods is not None:
        return dict(request.methods)
    usual = request.pick((*RAW, "acro", OURS[0]), ROWS, ROWS)
    table = by_name(request.choose("method", usual, {*registry.METHODS, *RAW}))
    if env in NOISY and request.scale != "quick":
        table |= {name: registry.method("controllable", **less) for name, less in ABLATIONS.items()}
    return table


def jobs(request: Request) -> list[Job]:
    """Each seed has a buffer of its own."""
    usual = request.pick((CLEAN[0], UNCONTROLLABLE, GAME), (*ENVS,), (*ENVS,))
    return [
        Job(
            run,
            request.compute
            | {"method": name, "compared": _tuned(name, given), "flags": _flags(given)}
            | {"world": env, "seed": seed},
            label=f"{name} in {env}",
        )
        for seed in _seeds(request)
        for env in request.choose("world", usual, ALL_ENVS)
        for name, given in _table(request, env).items()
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
    with_unseen = all(row["unseen"] is not None for seeds in own.values() for row in seeds)
    unseen = {name: seeds.column("unseen") for name, seeds in own.items() if with_unseen}
    return _ranked({name: _learning(seeds) for name, seeds in own.items()}, unseen)


def _ranked(shares: Mapping[str, Any], unseen: Mapping[str, Any]) -> dict[str, Standing]:
    """From one value for each seed."""
    ranking = Ranking.of(*({n: np.c_[v] for n, v in own.items()} for own in (shares, unseen)))
    means = dict(zip(shares, ranking.learning.means.tolist(), strict=True))
    intervals = dict(zip(shares, ranking.learning.intervals(), strict=True))
    ahead = {name: ranking.beaten_by(name) for name in ranking.ranks}
    behind = {name: [other for other in ahead if name in ahead[other]] for name in ahead}
    return {
        name: Standing(means[name], intervals[name], rank, ahead[name], behind[name])
        for name, rank in ranking.ranks.items()
    }


def _claim(text: str, seeds: Runs, holds: bool) -> Claim:
    """The ranking decides it. The figure beside it is the method's own, as in any claim."""
    mean, *interval = (round(value, 6) for value in mean_interval(_learning(seeds)))
    return verdict(text, None, "ours", {"measured": mean, "interval": interval, "holds": holds})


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
        yield _claim(f"{env}: {name} is above or level with every other method", seeds, level)
    if env in NOISY and {*RAW} <= rivals:
        text = f"{env}: {name} is clearly above both raw baselines"
        yield _claim(text, seeds, {*RAW} <= {*own.ahead_of})
    if env == UNCONTROLLABLE and "acro" in rivals:
        yield _claim(f"{env}: {name} is clearly above acro", seeds, "acro" in own.ahead_of)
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
        if "random" in (table := standings(runs, env)):
            text = f"{env} is informative: an untrained network is clearly behind"
            found.append(_claim(text, runs.where(world=env, method="random"), decides(table)))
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
            seeds = _learning(runs.where(world=env, method=name))
            panel.plot(seeds, [row] * len(seeds), "k|", markersize=3, markeredgewidth=0.5)
        unit = " (points)" if isinstance(ENVS[env].source, str) else ""
        panel.set_title(env + unit + ("" if decides(table) else ": uninformative"), fontsize=10)
    for row, name in enumerate(names):
        right = [r.get("nearest") or 0 for r in runs.where(method=name, world=NOISY)]
        axes[-1, -1].barh(row, np.mean(right), color=colours[name])
    axes[-1, -1].set_title("nearest latent is right, with distractors", fontsize=10)
    axes[0, 0].set_yticks(range(len(names)), map(as_text, names))
    axes[0, 0].invert_yaxis()
    result.supxlabel(
        "area under the learning curve, from a random policy (0) to an optimal one (1), with its "
        f"{INTERVAL} and each seed's value",
        fontsize=10,
    )
    return result
