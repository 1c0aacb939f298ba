from pathlib import Path
from typing import Annotated

import typer

from statemetric.cli import options

COLUMNS = {"first": ("state1", "from"), "second": ("state2", "to")}


def command(
    source: Annotated[
        str, typer.Argument(metavar="SOURCE", help="A Gymnasium id or a tabular MDP's file.")
    ],
    pairs: Annotated[
        Path,
        typer.Argument(metavar="PAIRS", help="A table of states, in the columns first and second."),
    ],
    kind: Annotated[str, typer.Option(help="standard, lax, on-policy or mico.")] = "standard",
    policy: Annotated[
        str | None, typer.Option(help="For on-policy and mico: uniform, optimal or a file.")
    ] = None,
    c_t: Annotated[float, typer.Option(help="The weight on transitions.")] = 0.9,
    c_r: options.RewardWeight = None,
    tol: Annotated[
        float | None,
        typer.Option(help="The gap at which a pair is done. [default: 1e-6 of a typical reward]"),
    ] = None,
    seconds: Annotated[float, typer.Option(help="The time for all pairs together.")] = 100,
    memory: Annotated[
        float | None, typer.Option(metavar="BYTES", help="For the search. [default: 1e9]")
    ] = None,
    layout: options.ModelLayout = None,
    unseen: options.Unseen = None,
    gamma: options.Gamma = None,
    env_arg: options.EnvArgs = None,
    seed: options.Seed = 0,
    as_json: options.Json = False,
) -> None:
    """Proven bounds on the distances of listed pairs of states, in an MDP of any size."""
    from statemetric import sources
    from statemetric.files.tables import read_columns
    from statemetric.mdp.names import numbers_of
    from statemetric.mdp.policy_file import read_policy
    from statemetric.metrics.pairs.main import pair_distances
    from statemetric.report.words import text_table

    with options.working():
        table, env_args = read_columns(pairs, COLUMNS, list(COLUMNS)), options.key_values(env_arg)
        mdp = sources.load_mdp(source, env_args=env_args, layout=layout, unseen=unseen, seed=seed)
        ends = [numbers_of(table[name], mdp.states, "state", table.place) for name in COLUMNS]
        bounds = pair_distances(
            mdp,
            ends[0],
            ends[1],
            tol,
            c_t=c_t,
            c_r=c_r,
            kind=kind.lower(),
            policy=policy and read_policy(policy, mdp),
            gamma=gamma,
            seconds=seconds,
            memory=memory,
        )
    names = [[mdp.states[state] for state in own] for own in ends]
    columns = [*names, bounds.lower.tolist(), bounds.upper.tolist()]
    data = dict(zip([*COLUMNS, *bounds._fields], columns, strict=True))
    # In full, since a bound that is rounded is no longer proven.
    rows = [[str(cell) for cell in row] for row in zip(*columns, strict=True)]
    options.emit(as_json, data, text_table([list(data), *rows], left={0, 1, 2, 3}))
