from pathlib import Path
from typing import Annotated, Any

import typer

from statemetric.cli import options


def command(
    context: typer.Context,
    latents: Annotated[
        Path, typer.Argument(metavar="LATENTS", help=".npy, .npz, safetensors, CSV or TSV.")
    ],
    mdp: Annotated[
        str | None, typer.Option(metavar="SOURCE", help="A Gymnasium id or a model file.")
    ] = None,
    metric: Annotated[
        Path | None, typer.Option(help="A saved metric; a learned one needs --buffer.")
    ] = None,
    states: Annotated[
        Path | None, typer.Option(help="Each row's state, by number or name.")
    ] = None,
    factors: Annotated[
        Path | None, typer.Option(help="Each row's true factors: numbers or words.")
    ] = None,
    buffer: Annotated[str | None, typer.Option(help="The buffer that the rows encode.")] = None,
    report: Annotated[Path | None, typer.Option(help="Write an HTML page here.")] = None,
    norm: Annotated[str, typer.Option(help="Of latent distance: l2 or l1.")] = "l2",
    horizon: Annotated[int, typer.Option(help="Steps of reward in the reward reference.")] = 1,
    window: Annotated[
        int, typer.Option(help="The most steps apart in the temporal reference.")
    ] = 32,
    dci: Annotated[bool, typer.Option(help="DCI takes a few seconds per factor.")] = True,
    c_t: Annotated[
        float | None, typer.Option(help="The metric's weight on transitions. [default: 0.9]")
    ] = None,
    gamma: options.Gamma = None,
    layout: options.ModelLayout = None,
    unseen: options.Unseen = None,
    env_arg: options.EnvArgs = None,
    seed: options.Seed = 0,
    as_json: options.Json = False,
) -> None:
    """Are these latents healthy, what do they keep, and do their distances mean anything?"""
    from statemetric import sources
    from statemetric.errors import notice
    from statemetric.files.atomic import check_output, write_text
    from statemetric.files.matrices import read_labels, read_matrix
    from statemetric.scores.factors import as_factors
    from statemetric.scores.inputs import as_table
    from statemetric.scores.scoring import scored
    from statemetric.sources.factors import load_factors

    if report:
        check_output(report, inputs=[latents, mdp, metric, states, factors, buffer])
    if mdp is None and (env_arg or layout or unseen):
        notice("--env-arg, --layout and --unseen describe --mdp, and did nothing without it.")
    with options.working():
        env_args = options.key_values(env_arg)
        model = (
            None
            if mdp is None
            else sources.load_mdp(mdp, env_args=env_args, layout=layout, unseen=unseen, seed=seed)
        )
        solved = None if metric is None else sources.load_metric(metric)
        rows = None if buffer is None else sources.load_buffer(buffer)
        table = read_matrix(latents, "latents", len(rows) if rows else None)
        values = as_table(f"latents in {latents}", table.values)
        labels = table.states if states is None else read_labels(states, "states", len(values))
        if states is not None and table.states is not None:
            notice(f"The states are those in {states}, not the names in {latents}.")
        truth = None
        if factors is not None:
            truth = as_factors(load_factors(factors, len(values), labels), len(values))
        result = scored(
            values,
            model,
            solved,
            labels,
            truth,
            rows,
            norm=norm.lower(),
            c_t=c_t,
            gamma=gamma,
            horizon=horizon,
            window=window,
            dci=dci,
            seed=seed,
        )
        if report:
            from statemetric.report.latents import score_figures, worst_pairs
            from statemetric.report.page import render

            colours = truth[0].values if truth else None if rows is None else rows.factors
            page = render(
                "score",
                name=latents.name,
                scores=result.scores,
                figures=score_figures(values, result, colours),
                pairs=worst_pairs(result.scores, rows),
                command=options.command_line(context),
            )
            write_text(report, page)
    options.emit(as_json, result.scores, _in_words(result.scores))


def _in_words(scores: dict[str, Any]) -> str:
    from statemetric.report.readings import health_in_words, probe_rows
    from statemetric.report.words import MEANINGS, label, number, text_table

    rows = [["reference", "spearman", "95% interval", "cap", "pearson", "stress"]]
    for name in filter(scores.__contains__, MEANINGS):
        s = scores[name]
        interval = " to ".join(
            number(x, 3) for x in s.get("intervals", {}).get("spearman") or [None]
        )
        cells = [number(s.get(key), 3) for key in ("spearman", "spearman_cap", "pearson", "stress")]
        rows.append([label(name, s), cells[0], interval, *cells[1:]])
    tables = [table for table in (rows, probe_rows(scores["probes"])) if table[1:]]
    lines = [*(text_table(table) + "\n" for table in tables), health_in_words(scores["health"])]
    if scores["collapsed"]:
        lines.append("The encoder is collapsed: it gives every row the same latent.")
    if "mig" in scores:
        lines.append(f"Factors: {', '.join(scores['factors']['names'])}.")
        parts = [f"DCI {key} {number(value, 3)}" for key, value in scores.get("dci", {}).items()]
        lines.append(", ".join([f"MIG {number(scores['mig'], 3)}", *parts]) + ".")
    if (ratio := scores.get("bisimulation", {}).get("within_between")) is not None:
        lines.append(f"Bisimilar states lie {ratio:.2f} times as far apart as others.")
    if coverage := scores.get("coverage"):
        lines.append(
            f"The rows cover {coverage['states']} of {coverage['reachable']} reachable states."
        )
    return "\n".join([*lines, *scores["notes"]])
