from pathlib import Path
from typing import Annotated

import typer

from statemetric.cli import options
from statemetric.cli.formats import Format


def command(
    buffer: options.BufferPath,
    out: Annotated[Path, typer.Option(help="The encoder's folder.")],
    method: Annotated[
        str | None,
        typer.Option(
            help="Such as ada-tvae, beta-vae or mico. [default: salient, or pca without episodes]"
        ),
    ] = None,
    steps: Annotated[int | None, typer.Option(help="Updates. [default: the method's own]")] = None,
    supervised: Annotated[
        bool, typer.Option("--supervised", help="Sample by the true factors, not by time.")
    ] = False,
    memory: Annotated[
        bool,
        typer.Option("--memory", help="Remember each episode's observations and actions so far."),
    ] = False,
    setting: Annotated[
        list[str] | None,
        typer.Option(
            "--set",
            metavar="KEY=VALUE",
            help="A setting of the method, such as latents=4; repeatable.",
        ),
    ] = None,
    mdp: Annotated[
        str | None, typer.Option(metavar="SOURCE", help="The tabular MDP, for dqn-bisim.")
    ] = None,
    metric_file: Annotated[
        Path | None,
        typer.Option("--metric", help="A saved metric, for the methods that train on one."),
    ] = None,
    c_t: Annotated[
        float | None,
        typer.Option(help="The weight on transitions in that MDP's metric. [default: 0.9]"),
    ] = None,
    gamma: Annotated[
        float | None, typer.Option(help="The discount, for methods that have one.")
    ] = None,
    env_arg: options.EnvArgs = None,
    layout: options.ImageLayout = None,
    format: Format = None,
    tensorboard: options.TensorBoard = None,
    seed: options.Seed = 0,
    device: options.Device = "cpu",
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Train an encoder on a buffer. A killed run resumes when the command is repeated."""
    import statemetric as sm
    from statemetric.buffers.observations import in_words
    from statemetric.encoders.encoder import DESCRIPTION, WEIGHTS
    from statemetric.files.atomic import check_output, check_replaceable
    from statemetric.methods.training import default_method
    from statemetric.runs.jobs import keep_freed_memory

    keep_freed_memory()
    check_replaceable(
        out, {DESCRIPTION, WEIGHTS}, "encoder", force=force, inputs=[buffer, mdp, metric_file]
    )
    flags = {"steps": steps, "layout": layout, "gamma": gamma, "supervised": supervised or None}
    flags["memory"] = memory or None
    given, settings = {k: v for k, v in flags.items() if v is not None}, options.key_values(setting)
    if twice := sorted(given.keys() & settings.keys()):
        raise sm.InputError(f"--{twice[0]} and --set both give {twice[0]}. Drop one.")
    settings |= given
    if mdp is None and (env_arg or c_t is not None):
        raise sm.InputError(
            "--c-t and --env-arg describe the metric of --mdp. Give it, or drop them."
        )
    checkpoint = out.resolve().with_name(f"{out.resolve().name}.checkpoint")
    check_output(checkpoint, "checkpoint", force=True, inputs=[buffer, mdp, metric_file])
    if tensorboard and tensorboard.resolve().is_relative_to(out.resolve()):
        raise sm.InputError(f"{out} is to hold the encoder alone. Put --tensorboard beside it.")
    callback = sm.TensorBoard(tensorboard) if tensorboard else None
    with options.working():
        if mdp is not None and metric_file is not None:
            raise sm.InputError("--mdp and --metric each give a metric. Drop one.")
        data = sm.load_buffer(buffer, format=format)
        named = method.lower() if method else default_method(data, bool(settings.get("memory")))
        chosen = sm.method(named, **settings)
        metric = None if metric_file is None else sm.load_metric(metric_file)
        if mdp is not None:
            metric = sm.bisimulation_metric(
                sm.load_mdp(mdp, env_args=options.key_values(env_arg), seed=seed),
                0.9 if c_t is None else c_t,
            )
        encoder = sm.train_encoder(
            data,
            chosen,
            seed,
            device=device,
            checkpoint=checkpoint,
            metric=metric,
            callback=callback,
        )
        encoder.save(out, force=force)
        checkpoint.unlink(missing_ok=True)
    used, seen = encoder.info["settings"], in_words(encoder.inputs.parts)
    method, updates = encoder.info["method"], used.get("steps", 0)
    window = f", with triplets within {used['window']} steps" if used.get("window") else ""
    window += ", with memory" * (encoder.memory is not None)
    options.emit(
        as_json,
        {"out": str(out), "observations": seen, **encoder.info},
        f"Each observation was read as {seen}.\nTrained {method} for {updates:,} updates"
        f"{window}; it gives {encoder.n_latents} latents.\nSaved to {out}",
    )
