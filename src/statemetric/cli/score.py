from pathlib import Path
from typing import Annotated, Any

import typer

from statemetric.cli import options
from statemetric.cli.formats import Format

KIND = "score report"


def command(
    context: typer.Context,
    latents: Annotated[
        Path, typer.Argument(metavar="LATENTS", help=".npy, .npz, safetensors, CSV or TSV.")
    ],
    mdp: Annotated[
        str | None,
        typer.Option(metavar="SOURCE", help="A Gymnasium id, or the file of an MDP or a POMDP."),
    ] = None,
    metric: Annotated[
        Path | None, typer.Option(help="A saved metric; a learned one needs --buffer.")
    ] = None,
    states: Annotated[
        Path | None, typer.Option(help="Each sample's state, by number or name.")
    ] = None,
    factors: Annotated[
        Path | None, typer.Option(help="Each sample's true factors: numbers or categories.")
    ] = None,
    buffer: Annotated[str | None, typer.Option(help="The observations that were encoded.")] = None,
    format: Format = None,
    report: Annotated[Path | None, typer.Option(help="Write an HTML page here.")] = None,
    norm: Annotated[str, typer.Option(help="The latent distance: l2 or l1.")] = "l2",
    horizon: Annotated[int, typer.Option(help="Steps of reward in the reward reference.")] = 1,
    window: Annotated[
        int, typer.Option(help="The most steps apart in the temporal reference.")
    ] = 32,
    dci: Annotated[bool, typer.Option(help="Compute DCI: a few seconds per factor.")] = True,
    c_t: Annotated[
        float | None, typer.Option(help="The metric's weight on transitions. [default: 0.9]")
    ] = None,
    gamma: options.Gamma = None,
    layout: options.ModelLayout = None,
    unseen: options.Unseen = None,
    env_arg: options.EnvArgs = None,
    seed: options.Seed = 0,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Score latents: their rank, what they predict, and how their distances follow references."""
    from statemetric import sources
    from statemetric.errors import InputError, notice
    from statemetric.files.atomic import check_output, write_html
    from statemetric.files.matrices import read_labels, read_matrix
    from statemetric.report.score import score_page, score_text
    from statemetric.scores.inputs import as_table
    from statemetric.scores.pairing import Table, paired
    from statemetric.scores.scoring import check_used, scored
    from statemetric.sources.factors import load_factors

    if report:
        inputs = [latents, mdp, metric, states, factors, buffer]
        check_output(report, KIND, force=force, inputs=inputs)
    elif force:
        raise InputError("--force only lets --report replace a file. Give that, or leave it out.")
    if format and buffer is None:
        raise InputError("--format describes --buffer. Give it, or leave --format out.")
    if mdp is None and (env_arg or layout or unseen):
        raise InputError("--env-arg, --layout and --unseen describe --mdp. Give it, or drop them.")
    with options.working():
        how: Any = {"env_args": options.key_values(env_arg), "layout": layout, "unseen": unseen}
        model = None if mdp is None else sources.load_mdp(mdp, seed=seed, **how)
        solved = None if metric is None else sources.load_metric(metric)
        rows = None if buffer is None else sources.load_buffer(buffer, format)
        settings: Any = {"c_t": c_t, "gamma": gamma, "horizon": horizon, "window": window}
        check_used(model, solved, rows, **settings)
        table = read_matrix(latents, "latents", len(rows) if rows else None)
        values = as_table(f"latents in {latents}", table.values)
        labels = None if states is None else read_labels(states, "states", len(values))
        if states is not None and table.states is not None:
            notice(f"The states are those in {states}, not the names in {latents}.")
        values, labels, truth = paired(
            Table(str(latents), values, table.states),
            load_factors(factors, len(rows or values)) if factors else Table("factors", None),
            labels,
            rows,
            model or getattr(solved, "mdp", None),
        )
        settings |= {"norm": norm.lower(), "dci": dci, "seed": seed}
        result = scored(values, model, solved, labels, truth, rows, **settings)
        if report:
            page = score_page(latents.name, result, options.command_line(context))
            write_html(report, page, KIND)
    options.emit(as_json, result.scores, score_text(result.scores))
