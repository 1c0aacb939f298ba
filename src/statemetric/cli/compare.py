from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from statemetric.cli import options
from statemetric.cli.formats import Format
from statemetric.errors import check_unused

MethodSettings = Annotated[
    list[str] | None,
    typer.Option(
        "--set", metavar="METHOD.KEY=VALUE", help="Such as beta-tvae.latents=2; repeatable."
    ),
]


def method_rows(
    methods: str | None, settings: list[str] | None, usual: Sequence[str] = (), start: Any = None
) -> dict[str, Any]:
    from statemetric.methods.registry import DEFAULTS, method, with_settings

    names = (usual or DEFAULTS) if methods is None else methods.lower().replace(",", " ").split()
    return with_settings(names, options.key_values(settings), start or method)


def agent_settings(settings: list[str] | None) -> tuple[dict[str, Any], list[str]]:
    """Those of the form agent.KEY=VALUE, and the methods' own."""
    given = [pair for pair in settings or () if pair.lower().startswith("agent.")]
    others = [pair for pair in settings or () if pair not in given]
    return options.key_values([pair.partition(".")[2] for pair in given]), others


def command(
    context: typer.Context,
    env: Annotated[
        list[str] | None,
        typer.Argument(metavar="[ENV]...", help="Gymnasium ids, or files of MDPs."),
    ] = None,
    methods: Annotated[
        str | None,
        typer.Option(
            metavar="A,B",
            help="Such as raw,pca,salient. [default: all that apply; a few for large images]",
        ),
    ] = None,
    encoder: Annotated[
        list[str] | None, typer.Option(help="A saved encoder, or hf:NAME; repeatable.")
    ] = None,
    buffer: Annotated[str | None, typer.Option(help="Train on this instead of collecting.")] = None,
    format: Format = None,
    steps: Annotated[
        int | None,
        typer.Option(help="Steps to collect; the other budgets scale with it. [default: 20000]"),
    ] = None,
    train_steps: Annotated[int | None, typer.Option(help="Gradient updates per encoder.")] = None,
    agent_steps: Annotated[int | None, typer.Option(help="Environment steps per agent.")] = None,
    seeds: Annotated[
        int | None, typer.Option(help="Encoders per method. [default: 6; 3 for large images]")
    ] = None,
    agents: Annotated[
        int | None,
        typer.Option(help="Runs of the agent per encoder. [default: 4; fewer for images or SAC]"),
    ] = None,
    setting: Annotated[
        list[str] | None,
        typer.Option(
            "--set",
            metavar="METHOD.KEY=VALUE",
            help="Such as beta-tvae.latents=2, or agent.gamma=0.95; repeatable.",
        ),
    ] = None,
    replay: Annotated[
        bool | None,
        typer.Option(
            "--replay/--no-replay",
            help="Every method's agents start with the buffer; by default SAC's on large images.",
        ),
    ] = None,
    measure: Annotated[
        str | None,
        typer.Option(
            help="What several environments aggregate: learning or return. [default: learning]"
        ),
    ] = None,
    out: Annotated[Path | None, typer.Option(help="A folder. [default: out/ENV]")] = None,
    resume: Annotated[
        bool,
        typer.Option("--resume", help="Also reuse trials that involve your own code or files."),
    ] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Replace another task's results in the folder.")
    ] = False,
    exploring_starts: options.ExploringStarts = False,
    c_t: Annotated[
        float, typer.Option(help="The bisimulation metric's weight on transitions.")
    ] = 0.9,
    gamma: options.Gamma = None,
    env_arg: options.EnvArgs = None,
    pixels: options.Pixels = None,
    frame_stack: options.FrameStack = None,
    action_repeat: options.ActionRepeat = None,
    tensorboard: options.TensorBoard = None,
    seed: options.Seed = 0,
    device: options.Device = "cpu",
    workers: options.Workers = None,
    cluster: options.Cluster = None,
    as_json: options.Json = False,
) -> None:
    """Which representation should I use here? Trains, scores and ranks them.

    Several environments also get normalised scores, their interquartile mean, probabilities of
    improvement and performance profiles.

    A killed run resumes when the command is repeated; with an environment of your own, only
    with --resume.
    """
    from statemetric.comparison.main import compare
    from statemetric.comparison.methods import CONTROLS
    from statemetric.comparison.request import Usual
    from statemetric.encoders.pretrained import is_pretrained
    from statemetric.integrations.tensorboard import TensorBoard
    from statemetric.methods.registry import METHODS
    from statemetric.runs.jobs import keep_freed_memory
    from statemetric.suite.main import benchmark

    envs = env or []
    if len(envs) > 1:
        run: Any = partial(benchmark, envs, measure=measure or "learning")
    else:
        check_unused("a single environment", measure=measure)
        run = partial(compare, next(iter(envs), None))
    keep_freed_memory()
    for_agent, setting = agent_settings(setting)
    if methods is None:
        named = [key.partition(".")[0].replace("_", "-") for key in options.key_values(setting)]
        chosen: dict[str, Any] = Usual(method_rows(",".join(named), setting))
    else:
        chosen = method_rows(methods, setting)
    paths = encoder or []
    short = [path if is_pretrained(path) else Path(path).absolute().name for path in paths]
    taken = [*short, *METHODS, *CONTROLS]
    saved = {
        name if taken.count(name) == 1 else f"saved {path}": path
        for name, path in zip(short, paths, strict=True)
    }
    preprocessing: dict[str, Any] = {
        "pixels": pixels,
        "frame_stack": frame_stack,
        "action_repeat": action_repeat,
    }
    stem = "+".join(map(options.file_stem, envs or ["buffer"]))[:160]
    stem += "".join(f"-{key}-{value}" for key, value in preprocessing.items() if value)
    with options.working():
        result = run(
            chosen,
            encoders=saved,
            buffer=buffer,
            seeds=seeds,
            agents=agents,
            steps=steps,
            train_steps=train_steps,
            agent_steps=agent_steps,
            agent_settings=for_agent,
            replay=replay,
            exploring_starts=exploring_starts,
            env_args=options.key_values(env_arg),
            **preprocessing,
            format=format,
            c_t=c_t,
            gamma=gamma,
            seed=seed,
            device=device,
            workers=workers,
            cluster=cluster,
            out=out or Path("out", stem),
            resume=resume,
            force=force,
            callback=tensorboard and TensorBoard(tensorboard),
            _command=options.command_line(context),
        )
    options.emit(as_json, result.to_dict(), f"{result}\nThe report is {result.report}")
