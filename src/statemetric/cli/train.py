from pathlib import Path
from typing import Annotated

import typer

from statemetric.cli import options


def command(
    buffer: options.BufferPath,
    out: Annotated[Path, typer.Option(help="The encoder's folder.")],
    method: Annotated[
        str | None,
        typer.Option(
            help="Such as ada-tvae, beta-vae or mico. "
            "[default: controllable, if the buffer has actions]"
        ),
    ] = None,
    steps: Annotated[int | None, typer.Option(help="Updates. [default: the method's own]")] = None,
    supervised: Annotated[
        bool, typer.Option("--supervised", help="Sample by the true factors, not by time.")
    ] = False,
    setting: Annotated[
        list[str] | None,
        typer.Option(
            "--set", metavar="KEY=VALUE", help="Any setting, such as latents=4; repeatable."
        ),
    ] = None,
    mdp: Annotated[
        str | None, typer.Option(metavar="SOURCE", help="The model, for dqn-bisim.")
    ] = None,
    metric_file: Annotated[
        Path | None,
        typer.Option("--metric", help="A saved metric, for the methods that train on one."),
    ] = None,
    c_t: Annotated[float, typer.Option(help="That model's metric's weight on transitions.")] = 0.9,
    gamma: Annotated[
        float | None, typer.Option(help="The discount, for methods that have one.")
    ] = None,
    env_arg: options.EnvArgs = None,
    layout: options.ImageLayout = None,
    seed: options.Seed = 0,
    device: options.Device = "cpu",
    as_json: options.Json = False,
) -> None:
    """Train an encoder on a buffer. A killed run resumes when the command is repeated."""
    import statemetric as sm
    from statemetric.buffers.observations import in_words
    from statemetric.encoders.encoder import DESCRIPTION, WEIGHTS
    from statemetric.files.atomic import check_output, check_replaceable
    from statemetric.methods.registry import check_settings
    from statemetric.runs.jobs import keep_freed_memory

    keep_freed_memory()
    check_replaceable(out, {DESCRIPTION, WEIGHTS}, inputs=[buffer, mdp, metric_file])
    flags = {"steps": steps, "layout": layout, "gamma": gamma, "supervised": supervised or None}
    settings = options.key_values(setting) | {k: v for k, v in flags.items() if v is not None}
    check_settings(settings)
    checkpoint = out.resolve().with_name(f"{out.resolve().name}.checkpoint")
    check_output(checkpoint, inputs=[buffer, mdp, metric_file])
    with options.working():
        if mdp is not None and metric_file is not None:
            raise sm.InputError("--mdp and --metric each give a metric. Drop one.")
        metric = None if metric_file is None else sm.load_metric(metric_file)
        if mdp is not None:
            metric = sm.bisimulation_metric(
                sm.load_mdp(mdp, env_args=options.key_values(env_arg), seed=seed), c_t
            )
        encoder = sm.train_encoder(
            sm.load_buffer(buffer),
            method and method.lower(),
            seed,
            device=device,
            checkpoint=checkpoint,
            metric=metric,
            **settings,
        )
        encoder.save(out)
        checkpoint.unlink(missing_ok=True)
    used, seen = encoder.info["settings"], in_words(encoder.inputs.parts)
    method, updates = encoder.info["method"], used.get("steps", 0)
    window = f", with triplets within {used['window']} steps" if used.get("window") else ""
    options.emit(
        as_json,
        {"out": str(out), "observations": seen, **encoder.info},
        f"Each observation was read as {seen}.\nTrained {method} for {updates:,} updates"
        f"{window}; it gives {encoder.n_latents} latents.\nSaved to {out}",
    )
