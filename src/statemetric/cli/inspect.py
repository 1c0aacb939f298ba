from pathlib import Path
from typing import Annotated

import typer

from statemetric.cli import options
from statemetric.cli.formats import Format


def command(
    context: typer.Context,
    subjects: Annotated[
        list[str],
        typer.Argument(
            metavar="SUBJECT...",
            help="Saved encoders, hf:NAME, files of latents, or Stable-Baselines3 agents.",
        ),
    ],
    buffer: Annotated[
        str | None, typer.Option(help="The observations that every subject encodes.")
    ] = None,
    format: Format = None,
    layer: Annotated[
        list[str] | None, typer.Option(help="A layer's name, or all; repeatable.")
    ] = None,
    mdp: Annotated[
        str | None,
        typer.Option(metavar="SOURCE", help="A Gymnasium id, or the file of an MDP or a POMDP."),
    ] = None,
    metric: Annotated[Path | None, typer.Option(help="A saved metric, exact or learned.")] = None,
    rows: Annotated[
        int | None, typer.Option(help="Use only this many samples, from the start.")
    ] = None,
    report: Annotated[Path | None, typer.Option(help="Write an HTML page here.")] = None,
    unpickle: Annotated[
        bool, typer.Option("--unpickle", help="Load agents' .zip files, which can run any code.")
    ] = False,
    seed: options.Seed = 0,
    device: options.Device = "cpu",
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Do these encoders, checkpoints or layers collapse, and what do they predict?"""
    from statemetric import sources
    from statemetric.errors import InputError
    from statemetric.files.atomic import check_output
    from statemetric.inspection.main import KIND, inspect
    from statemetric.inspection.names import named
    from statemetric.integrations.saved_agents import unpickle_agent

    if report:
        check_output(report, KIND, force=force, inputs=[*subjects, buffer, mdp, metric])
    if format and buffer is None:
        raise InputError("--format describes --buffer. Give it, or leave --format out.")
    if unpickle and not any(path.lower().endswith(".zip") for path in subjects):
        raise InputError("--unpickle loads agents' .zip files, and none is given. Leave it out.")
    with options.working():
        given = named(subjects)
        for name, path in given.items():
            if unpickle and path.lower().endswith(".zip"):
                given[name] = unpickle_agent(Path(path), device)
        result = inspect(
            given,
            None if buffer is None else sources.load_buffer(buffer, format),
            layer,
            mdp=None if mdp is None else sources.load_mdp(mdp, seed=seed),
            metric=None if metric is None else sources.load_metric(metric),
            rows=rows,
            report=report,
            force=force,
            seed=seed,
            device=device if any(isinstance(own, str) for own in given.values()) else "cpu",
            _command=options.command_line(context),
        )
    options.emit(
        as_json, result.to_dict(), str(result) + f"\nThe report is {report}" * bool(report)
    )
