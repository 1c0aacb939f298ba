"""Rewrite the manual's generated tables, from the code and the published results.

A block runs from `<!-- generated: NAME ARGUMENT -->` to `<!-- end -->`.
"""

import csv
import json
import re
from itertools import groupby
from pathlib import Path

import typer

from statemetric.cli import app
from statemetric.experiments.advice import agreement
from statemetric.experiments.advice.candidates import CANDIDATES
from statemetric.experiments.advice.predictors import joined
from statemetric.experiments.base import Runs
from statemetric.experiments.buffer_only import tuning
from statemetric.experiments.buffer_only.environments import ENVS
from statemetric.experiments.buffer_only.leaderboard import decides, standings
from statemetric.experiments.control.returns import PUBLISHED, TASKS
from statemetric.experiments.pixels import probes, tasks
from statemetric.experiments.pixels.atariari import f1_by_game
from statemetric.report.claims import tables
from statemetric.report.words import number
from statemetric.scores.evidence import RELIABILITY
from statemetric.scores.intervals import mean_interval

DOCS = Path(__file__).parent
BLOCK = re.compile(r"(<!-- generated: ([^>]*) -->\n).*?(<!-- end -->)", re.DOTALL)


def table(*rows):
    lines = [rows[0], ["---"] * len(rows[0]), *rows[1:]]
    return "\n".join(f"| {' | '.join(cell.replace('|', '/') for cell in row)} |" for row in lines)


def claims(name):
    """The figure, and a table for each group of claims with the same settings."""

    def shown(own):
        [[header, *rows]] = tables(own)
        if settings := [one["setting"] for one in own[0]["settings"]]:
            header, size = [*header[:2], *settings], 1 + len(settings)
            rows = [across(*rows[i : i + size]) for i in range(0, len(rows), size)]
        unstated = all(row[1] == number(None) for row in rows)
        rows = ([row[0], *row[1 + unstated :]] for row in (header, *rows))
        return table(*([cell.replace("*", r"\*") for cell in row] for row in rows))

    def across(claim, *settings):
        cells = [": ".join(filter(None, (verdict, value))) for *_, value, verdict in settings]
        untestable = "" if settings[0][-1] else f" ({claim[-1]})"
        return [claim[0] + untestable, claim[1], *cells]

    def kind(claim):
        return claim["source"] != "paper", [one["setting"] for one in claim["settings"]]

    stored = json.loads((DOCS / "results" / name / "claims.json").read_bytes())
    groups = (list(own) for _, own in groupby(sorted(stored, key=kind), kind))
    return "\n\n".join([f"![{name}](results/{name}/figure.png)", *map(shown, groups)])


def published(name):
    def value(cell):
        try:
            return float(cell) if cell else None
        except ValueError:
            return cell

    text = (DOCS / "results" / name / "runs.csv").read_text()
    return Runs({k: value(v) for k, v in row.items()} for row in csv.DictReader(text.splitlines()))


def leaderboard():
    runs = published("leaderboard")
    columns = {world: standings(runs, world) for world in ENVS}

    def cell(own):
        return "–" if own is None else f"{own.mean:.2f}" if own.behind else f"**{own.mean:.2f}**"

    rows = (
        [f"`{m}`", *(cell(c.get(m)) for c in columns.values())] for m in runs.distinct("method")
    )
    return table(["method", *(w + ("" if decides(c) else " †") for w, c in columns.items())], *rows)


def settings():
    tried = tuning.OWN_CHANGE

    def words(options):
        return ", ".join(f"`{key}={value}`" for key, value in options.items()) or "the start"

    names = published("leaderboard-tuning").distinct("method")
    rows = ([f"`{m}`", words(tried[m]), words(tuning.CHOSEN.get(m, {}))] for m in names)
    return table(["method", "its own change", "chosen"], *rows)


def predictors(name):
    """Each score's rank correlation with learning. A replay is no property of an encoder."""
    runs = Runs(r for r in published(name) if r["world"] and not r.get("skipped"))
    runs = Runs(r for r in runs if r["method"] != "raw-replay")
    worlds = {world: runs.where(world=world) for world in runs.distinct("world")}

    def cell(own, score):
        known = any(row.get(score) is not None for row in own)
        return f"{agreement.correlations(own, score, 'learning').mean():z.2f}" if known else "–"

    scores = [s for s in (*CANDIDATES, "bisimulation", "q_star", "q_star_linear") if s in runs[0]]
    rows = ([f"`{s}`", *(cell(own, s) for own in worlds.values())] for s in scores)
    return table(["score", *worlds], *rows)


def beside_returns(runs, score, baselines):
    """Each method's score and return. `baselines` maps the names of further rows to their cells."""

    def pair(own):
        return f"{own.column(score).mean():z.2f} / {own.column('return').mean():.1f}"

    def of_method(name):
        return lambda r: pair(own) if (own := r.where(method=name)) else "–"

    cells = {f"`{name}`": of_method(name) for name in runs.distinct("method")} | baselines
    cells["rank correlation"] = lambda r: f"{agreement.correlations(r, score, 'return').mean():.2f}"
    worlds = runs.distinct("world")
    rows = ([name, *(cell(runs.where(world=w)) for w in worlds)] for name, cell in cells.items())
    return table(["", *worlds], *rows)


def cloning():
    baselines = {
        "the previous action": lambda r: f"{r.column('previous_action').mean():.2f} / –",
        "the expert": lambda r: f"– / {r.column('expert').mean():.1f}",
    }
    return beside_returns(published("cloning"), "policy", baselines)


def values_in_control():
    return beside_returns(joined(published("predictors")).where(world=TASKS), "value", {})


def reliability():
    rows = (
        [f"`{score}`", kind, str(count), f"{correlation:.2f}", f"{right} of {cases}"]
        for score, kinds in RELIABILITY.items()
        for kind, (count, correlation, right, cases) in kinds.items()
    )
    titles = "environments", "rank correlation", "first choices near the best"
    return table(["score", "data", *titles], *rows)


def control():
    runs = published("control")

    def row(method):
        own = runs.where(method=method)
        returns = [own.where(task=task).column("return").mean() for task in TASKS]
        by_seed, minutes = own.by_seed("return"), f"{own.column('seconds').mean() / 60:.1f}"
        interval = "{1:.0f} to {2:.0f}".format(*mean_interval(by_seed)) if len(by_seed) > 2 else ""
        seeds = " ".join(f"{one:.0f}" for one in by_seed)
        return [f"`{method}`", *cells(returns), interval, seeds, minutes]

    def cells(returns):
        return [*(f"{one:.0f}" for one in returns), f"**{sum(returns) / len(returns):.0f}**"]

    peers = ([peer, *cells(returns), "", "", ""] for peer, returns in PUBLISHED.items())
    header = ["method", *TASKS, "mean", "95% t interval", "each seed's mean", "CPU minutes a run"]
    return table(header, *map(row, runs.distinct("method")), *peers)


def pixels(part):
    """Means over the seeds, with half their range."""
    runs, key = published("pixels"), "nearest" if part == "mazes" else "r2"
    names = {"later": tasks.LATER_IDS, "noisy": tasks.NOISY, "mazes": tasks.MAZES}
    names, methods = [*names.get(part, tasks.IDS)], (*probes.CONTROLS[::-1], probes.OURS)
    if part == "losses":
        runs, methods = runs.where(seed=0), (*probes.SHIFTS, probes.OURS)

    def cell(task, method):
        own = runs.where(task=task, method=method).by_seed(key)
        return f"{own.mean():.2f}" + f" ± {(own.max() - own.min()) / 2:.2f}" * (len(own) > 1)

    rows = [[name, *(cell(name, method) for method in methods)] for name in names]
    means = [["**mean**", *(cell(names, method) for method in methods)]] * (len(names) > 3)
    return table(["task", *(f"`{method}`" for method in methods)], *rows, *means)


def atariari():
    runs = published("atariari")
    rows = (
        [name, *(f"{f1:.2f}" for f1 in (*own, own.mean()))]
        for name, own in f1_by_game(runs).items()
    )
    return table(["probe F1", *runs.distinct("game"), "mean"], *rows)


def memory():
    runs = published("memory")
    methods = runs.distinct("method")

    def cell(task, method):
        own, digits = runs.where(task=task, method=method), 1 if task.startswith("update") else 3
        return f"{own.column('score').mean():.{digits}f}" if own else "–"

    rows = ([task, *(cell(task, m) for m in methods)] for task in runs.distinct("task")[::-1])
    return table(["task", *methods], *rows)


def example(name):
    code = (DOCS.parent / "examples" / f"{name}.py").read_text().partition("\n\n")[2]
    return f"```python\n{code}```"


def commands():
    def row(p):
        flag = p.opts[0] if p.opts[0].startswith("-") else p.name.upper()
        words, _, stated = (p.help or "").partition(" [default: ")
        usual = "" if p.default is None or p.default is False else str(p.default)
        return [f"`{flag}`", "required" if p.required else stated.rstrip("]") or usual, words]

    return "\n\n".join(
        f"## {name}\n\n{c.help}\n\n{table(['', 'default', 'meaning'], *map(row, c.params))}"
        for name, c in typer.main.get_command(app).commands.items()
    )


def refreshed(text):
    def fill(block):
        name, *arguments = block[2].split()
        return f"{block[1]}{globals()[name](*arguments)}\n{block[3]}"

    return BLOCK.sub(fill, text)


if __name__ == "__main__":
    for page in DOCS.glob("*.md"):
        page.write_text(refreshed(page.read_text()))
