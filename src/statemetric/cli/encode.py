from pathlib import Path
from typing import Annotated

import typer

from statemetric.cli import options
from statemetric.cli.formats import Format


def command(
    encoder: Annotated[
        str, typer.Argument(metavar="ENCODER", help="A saved encoder's folder, or hf:NAME.")
    ],
    observations: Annotated[
        str,
        typer.Argument(
            metavar="OBSERVATIONS", help="A buffer, a BRIDGE model, or an array or table."
        ),
    ],
    out: Annotated[Path, typer.Option(help="The latents to write, as .npy.")],
    format: Format = None,
    device: options.Device = "cpu",
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Turn observations into latents."""
    from statemetric.encoders.encoder import load_encoder, with_memory
    from statemetric.files.archives import write_npy
    from statemetric.files.atomic import check_output
    from statemetric.sources import load_buffer, load_observations

    with options.working():
        loaded = load_encoder(encoder, device=device)
        check_output(out, "latents", force=force, inputs=[encoder, observations])
        read = load_buffer if with_memory(loaded) else load_observations
        latents = loaded.encode(read(observations, format=format))
        write_npy(out, latents)
    rows, width = latents.shape
    data = {"out": str(out), "rows": rows, "latents": width}
    options.emit(
        as_json, data, f"Encoded {rows:,} observations as {width} latents each.\nSaved to {out}"
    )
