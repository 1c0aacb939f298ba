from pathlib import Path
from typing import Annotated

import typer

from statemetric.cli import options
from statemetric.cli.formats import Format


def command(
    buffer: options.BufferPath,
    out: Annotated[Path, typer.Option(help="The estimate to write, as .npz.")],
    kind: Annotated[
        str | None,
        typer.Option(help="standard or mico. [default: standard if transitions are deterministic]"),
    ] = None,
    estimator: Annotated[
        str | None, typer.Option(help="table or network. [default: table if observations repeat]")
    ] = None,
    steps: Annotated[int | None, typer.Option(help="A network's updates. [default: 3000]")] = None,
    c_t: Annotated[float, typer.Option(help="The weight on transitions, below 1.")] = 0.9,
    c_r: options.RewardWeight = None,
    format: Format = None,
    layout: options.ImageLayout = None,
    seed: options.Seed = 0,
    device: options.Device = "cpu",
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Estimate behavioural distance from a buffer, with no tabular MDP."""
    import statemetric as sm
    from statemetric.files.atomic import check_output
    from statemetric.runs.jobs import keep_freed_memory

    keep_freed_memory()
    check_output(out, "learned metric", force=force, inputs=[buffer])
    with options.working():
        metric = sm.learn_metric(
            sm.load_buffer(buffer, format),
            kind=kind and kind.lower(),
            c_t=c_t,
            c_r=c_r,
            estimator=estimator and estimator.lower(),
            steps=steps,
            layout=layout,
            seed=seed,
            device=device,
        )
        metric.save(out, force=force)
    floor = ""
    if metric.kind == "mico":
        floor = ", which includes the environment's stochasticity"
    elif metric.estimator == "network":
        floor = ", which includes the spread between actions"
    options.emit(
        as_json,
        {"out": str(out), "estimate": True, **metric.facts()},
        f"An estimate of the {metric.kind} metric, as a {metric.estimator}. "
        f"Its held-out residual is {metric.residual:.3f}{floor}.\nSaved to {out}",
    )
