import contextlib
from pathlib import Path
from typing import Annotated

import typer

from statemetric.cli import options
from statemetric.errors import InputError


def command(
    env: Annotated[str, typer.Argument(metavar="ENV", help="A Gymnasium id or an MDP file.")],
    out: Annotated[Path, typer.Option(help="The buffer to write, as .npz.")],
    steps: Annotated[int, typer.Option(help="The number of transitions to record.")] = 20_000,
    exploring_starts: options.ExploringStarts = False,
    own_starts: Annotated[
        bool,
        typer.Option(
            "--own-starts", help="Start XYSquares at the bottom right, not in random states."
        ),
    ] = False,
    env_arg: options.EnvArgs = None,
    pixels: options.Pixels = None,
    frame_stack: options.FrameStack = None,
    action_repeat: options.ActionRepeat = None,
    seed: options.Seed = 0,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Record a random policy's episodes as a buffer."""
    from statemetric.buffers.observations import describe, in_words
    from statemetric.files.atomic import check_output
    from statemetric.sources import collect

    check_output(out, "buffer", force=force, inputs=[env])
    with options.working():
        env_args = options.key_values(env_arg)
        buffer = collect(
            env,
            steps,
            seed,
            exploring_starts=exploring_starts,
            own_starts=own_starts,
            env_args=env_args,
            pixels=pixels,
            frame_stack=frame_stack,
            action_repeat=action_repeat,
        )
        buffer.save(out, force=force)
    episodes, seen = len(buffer) - steps, f"of shape {buffer.observations.shape[1:]}"
    with contextlib.suppress(InputError):  # too many categories to train on, but they can be scored
        seen = in_words(describe(buffer.observations, buffer.categories))
    data = {"out": str(out), "steps": steps, "episodes": episodes, "rows": len(buffer)}
    options.emit(
        as_json,
        data,
        f"{steps:,} steps in {episodes:,} episodes; each observation is {seen}.\nSaved to {out}",
    )
