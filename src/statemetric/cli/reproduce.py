from pathlib import Path
from typing import Annotated, Any

import typer

from statemetric.cli import options
from statemetric.cli.compare import MethodSettings, agent_settings, method_rows
from statemetric.errors import InputError


def command(
    context: typer.Context,
    name: Annotated[
        str | None, typer.Argument(metavar="[NAME]", help="Leave it out to list the experiments.")
    ] = None,
    scale: Annotated[str, typer.Option(help="quick, standard or paper.")] = "standard",
    out: Annotated[Path | None, typer.Option(help="A folder. [default: out/NAME]")] = None,
    env: Annotated[str | None, typer.Option(help="Run it on another tabular environment.")] = None,
    only: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=VALUE", help="Repeat and print just these runs; repeatable."),
    ] = None,
    methods: Annotated[
        str | None,
        typer.Option(metavar="A,B", help="For leaderboard, pixels, control. [default: their own]"),
    ] = None,
    setting: MethodSettings = None,
    seed: options.Seed = 0,
    device: options.Device = "cpu",
    workers: options.Workers = None,
    cluster: options.Cluster = None,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Run an experiment and test its claims. A killed run resumes."""
    from statemetric.experiments import MODULES
    from statemetric.experiments.base import Request
    from statemetric.experiments.reproduce import FORMAT_VERSION, find, repeat, reproduce
    from statemetric.report.claims import summary, tables
    from statemetric.report.exports import as_csv
    from statemetric.report.words import text_table
    from statemetric.runs.jobs import keep_freed_memory

    if name is None:
        if set(context.obj or ()) - {"reproduce", "--json"}:
            raise InputError("Name an experiment, or drop the options to list them all.")
        rows = [[own, find(own).SOURCE, find(own).QUESTION] for own in MODULES]
        listing = {row[0]: {"source": row[1], "question": row[2]} for row in rows}
        table = text_table([["name", "source", "question"], *rows], left=range(3))
        options.emit(as_json, {"experiments": listing}, table)
        return
    keep_freed_memory()
    name, given = name.lower(), None
    if agent_settings(setting)[0]:
        raise InputError("An experiment's agents are fixed. To set an agent, use compare.")
    if methods or setting:
        usual, start = getattr(find(name), "ROWS", ()), getattr(find(name), "usual_method", None)
        named = (key.partition(".")[0].lower() for key in options.key_values(setting))
        given = method_rows(methods, setting, [*dict.fromkeys([*usual, *named])], start)
    request = Request(scale.lower(), seed, env, device, given)
    where: dict[str, Any] = {"workers": workers, "cluster": cluster}
    if only:
        if out or force:
            raise InputError("--only prints its runs and writes nothing. Drop --out and --force.")
        with options.working():
            runs = repeat(name, request, options.key_values(only), **where)
        options.emit(as_json, {"runs": runs}, as_csv(runs, FORMAT_VERSION).rstrip())
        return
    out = out or Path("out", options.file_stem(name))
    with options.working():
        typed = options.command_line(context)
        _, claims = reproduce(name, request, out, force=force, command=typed, **where)
    report = out / "report.html"
    shown = [text_table(table, left={0, 3}) for table in tables(claims)]
    closing = f"{summary(claims, request.scale, env)} The report is {report}".lstrip()
    result = {"report": str(report), "scale": request.scale, "env": env, "claims": claims}
    options.emit(as_json, result, "\n\n".join([*shown, closing]))
