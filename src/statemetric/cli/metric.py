from pathlib import Path
from typing import Annotated, Any

import typer

from statemetric.cli import options

MOST_PRINTED_STATES = 10


def command(
    source: Annotated[
        str,
        typer.Argument(
            metavar="SOURCE", help="A Gymnasium id, or a .csv, .npz, .pomdp or .mdp file."
        ),
    ],
    kind: Annotated[str, typer.Option(help="standard, lax, on-policy or mico.")] = "standard",
    policy: Annotated[
        str | None, typer.Option(help="For on-policy and mico: uniform, optimal or a file.")
    ] = None,
    c_t: Annotated[float, typer.Option(help="The weight on transitions.")] = 0.9,
    c_r: options.RewardWeight = None,
    tol: Annotated[float, typer.Option(help="The largest error allowed in any distance.")] = 1e-6,
    out: Annotated[Path | None, typer.Option(help="Save the metric as .npz.")] = None,
    layout: options.ModelLayout = None,
    unseen: options.Unseen = None,
    gamma: options.Gamma = None,
    env_arg: options.EnvArgs = None,
    seed: options.Seed = 0,
    as_json: options.Json = False,
) -> None:
    """The exact bisimulation metric of a finite model, with a proven error bound."""
    from statemetric import sources
    from statemetric.files.atomic import check_output
    from statemetric.mdp.policy_file import read_policy
    from statemetric.metrics.solve import bisimulation_metric
    from statemetric.report.words import text_table

    if out:
        check_output(out)
    with options.working():
        mdp = sources.load_mdp(
            source, env_args=options.key_values(env_arg), layout=layout, unseen=unseen, seed=seed
        )
        chosen = policy if policy is None else read_policy(policy, mdp)
        metric = bisimulation_metric(mdp, c_t, c_r, tol, kind.lower(), chosen, gamma=gamma)
        if out:
            metric.save(out)
    d = metric.distances
    data: dict[str, Any] = {
        "kind": metric.kind,
        "states": mdp.n_states,
        "actions": mdp.n_actions,
        "classes": int(metric.classes.max()) + 1,
        "c_t": metric.c_t,
        "c_r": metric.c_r,
        "error_bound": metric.error_bound,
        "largest_distance": float(d.max()),
        "mean_distance": float(d.mean()),
        "out": out and str(out),
    }
    lines = [
        f"{mdp.n_states:,} states and {mdp.n_actions} actions, in {data['classes']:,} classes.",
        f"The {metric.kind} metric at c_t = {metric.c_t:g}, c_r = {metric.c_r:g} has mean "
        f"{data['mean_distance']:.6g} and maximum {data['largest_distance']:.6g}.",
        f"No distance is off by more than {metric.error_bound:.2g}.",
    ]
    if mdp.n_states <= MOST_PRINTED_STATES:
        rows = [[name, *(f"{x:.4f}" for x in row)] for name, row in zip(mdp.states, d, strict=True)]
        lines += ["", text_table([["", *mdp.states], *rows]), ""]
    options.emit(
        as_json, data, "\n".join([*lines, f"Saved to {out}" if out else "Save it with --out."])
    )
