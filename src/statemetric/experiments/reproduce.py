"""Run an experiment, and write its results."""

import importlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from statemetric.errors import InputError, check_choice, check_count
from statemetric.experiments import MODULES
from statemetric.experiments.base import SCALES, Claim, Experiment, Request, Row, Runs
from statemetric.files.atomic import atomic_file, check_output, write_json, write_text
from statemetric.files.stamps import kind_of
from statemetric.report.claims import summary, tables
from statemetric.report.exports import as_csv
from statemetric.report.figures import png
from statemetric.report.page import render
from statemetric.runs.folder import TASK, claimed
from statemetric.runs.jobs import Job
from statemetric.runs.stored import run_jobs

FORMAT_VERSION = 1
KIND, RESULTS = "experiment", ("runs.csv", "claims.json", "figure.png", "report.html")
SHARED_RUNS = {"predictors": "control"}  # so the two may use one folder


def find(name: str) -> Experiment:
    check_choice("experiment", name, MODULES)
    return importlib.import_module(f"statemetric.experiments.{MODULES[name]}")


def _jobs(name: str, request: Request) -> Sequence[Job]:
    check_choice("scale", request.scale, SCALES)
    check_count("seed", request.seed, 0)
    if request.methods is not None and name not in ("leaderboard", "pixels", "control"):
        raise InputError(f"{name} has methods of its own. Leave --methods and --set out.")
    jobs = find(name).jobs(request)
    taken = {key for job in jobs for key in job.arguments}
    if request.env is not None and "env" not in taken:
        raise InputError(f"{name} has environments of its own. Leave --env out.")
    if request.device != "cpu" and "device" not in taken:
        raise InputError(f"{name} runs on the CPU only. Leave --device out.")
    if request.seed and "seed" not in taken:
        raise InputError(f"{name} draws no random numbers. Leave --seed out.")
    return jobs


def repeat(name: str, request: Request, only: Mapping[str, Any], **where: Any) -> list[Row]:
    """Run afresh the runs whose arguments have these values, and store nothing."""
    jobs = _jobs(name, replace(request, only=only))
    for key, value in only.items():
        check_choice("argument", key, dict.fromkeys(k for job in jobs for k in job.arguments))
        check_choice(key, str(value), dict.fromkeys(str(job.arguments.get(key)) for job in jobs))
        jobs = [job for job in jobs if str(job.arguments.get(key)) == str(value)]
    rows = (row for rows in run_jobs(jobs, name, **where) for row in rows)
    return [{key: value for key, value in row.items() if key[0] != "_"} for row in rows]


def reproduce(
    name: str,
    request: Request,
    out: Path,
    *,
    workers: int | None = None,
    cluster: str | None = None,
    force: bool = False,
    command: str = "",
) -> tuple[Runs, list[Claim]]:
    """Runs that `out` already holds are not repeated."""
    experiment, jobs = find(name), _jobs(name, request)
    if workers is None and request.scale == "quick":
        workers = 1  # starting processes would take longer than the runs
    ours = force or kind_of(out / TASK) == KIND  # then `claimed` decides
    for result in (TASK, *RESULTS):
        check_output(out / result, KIND, force=ours, inputs=[request.env])
    check_output(out / "runs", folder=True)
    task = {"experiment": SHARED_RUNS.get(name, name), "env": request.env}
    with claimed(out, KIND, task, "runs/*.json", force):
        results = run_jobs(jobs, name, store=out / "runs", workers=workers, cluster=cluster)
        runs = Runs(row for rows in results for row in rows)
        claims = [entry | {"format_version": FORMAT_VERSION} for entry in experiment.claims(runs)]
        figure = png(experiment.figure(runs))
        write_text(out / "runs.csv", as_csv(runs, FORMAT_VERSION))
        write_json(out / "claims.json", claims)
        with atomic_file(out / "figure.png") as file:
            file.write(figure)
        page = render(
            "experiment",
            name=name,
            experiment=experiment,
            request=request,
            summary=summary(claims, request.scale, request.env),
            tables=[(header, rows) for header, *rows in tables(claims)],
            figure=figure,
            runs=len(runs),
            command=command,
        )
        write_text(out / "report.html", page)
    return runs, claims
