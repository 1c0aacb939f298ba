from pathlib import Path
from typing import Annotated

import typer

from statemetric.cli import options


def command(
    context: typer.Context,
    name: Annotated[
        str | None, typer.Argument(metavar="[NAME]", help="Leave it out to list the experiments.")
    ] = None,
    scale: Annotated[str, typer.Option(help="quick, standard or paper.")] = "standard",
    out: Annotated[Path | None, typer.Option(help="A folder. [default: out/NAME]")] = None,
    env: Annotated[str | None, typer.Option(help="Run it on another domain.")] = None,
    only: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=VALUE", help="Repeat and print just these runs; repeatable."),
    ] = None,
    seed: options.Seed = 0,
    device: options.Device = "cpu",
    workers: options.Workers = None,
    cluster: options.Cluster = None,
    as_json: options.Json = False,
) -> None:
    """Run an experiment and test its claims. A killed run resumes."""
    from statemetric.experiments import MODULES
    from statemetric.experiments.base import Request
    from statemetric.experiments.reproduce import as_csv, find, repeat, reproduce
    from statemetric.report.words import number, text_table
    from statemetric.runs.jobs import keep_freed_memory

    if name is None:
        rows = [[e.name, e.source, e.question] for e in map(find, MODULES)]
        listing = {row[0]: {"source": row[1], "question": row[2]} for row in rows}
        options.emit(
            as_json,
            {"experiments": listing},
            text_table([["name", "source", "question"], *rows], left=range(3)),
        )
        return
    keep_freed_memory()
    request = Request(scale.lower(), seed, env, device)
    if only:
        with options.working():
            wanted = options.key_values(only)
            runs = repeat(name.lower(), request, wanted, workers=workers, cluster=cluster)
        options.emit(as_json, {"runs": runs}, as_csv(runs).rstrip())
        return
    out = out or Path("out", options.file_stem(name))
    with options.working():
        claims = reproduce(
            name.lower(),
            request,
            out,
            workers=workers,
            cluster=cluster,
            command=options.command_line(context),
        )
    rows = [
        ["yes" if c["holds"] else "no", number(c["paper"], 3), number(c["measured"], 3), c["claim"]]
        for c in claims
    ]
    table = text_table([["holds", "paper", "measured", "claim"], *rows], left={0, 3})
    report = out / "report.html"
    options.emit(
        as_json, {"report": str(report), "claims": claims}, f"{table}\n\nThe report is {report}"
    )
