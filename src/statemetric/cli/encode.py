from pathlib import Path
from typing import Annotated

import typer

from statemetric.cli import options


def command(
    encoder: Annotated[Path, typer.Argument(metavar="ENCODER", help="A saved encoder's folder.")],
    observations: Annotated[
        str,
        typer.Argument(
            metavar="OBSERVATIONS", help="A buffer, or an array or table with one per row."
        ),
    ],
    out: Annotated[Path, typer.Option(help="The latents to write, as .npy.")],
    device: options.Device = "cpu",
    as_json: options.Json = False,
) -> None:
    """Turn observations into latents."""
    import numpy as np

    from statemetric.encoders.encoder import load_encoder
    from statemetric.files.atomic import atomic_file, check_output
    from statemetric.sources import load_observations

    check_output(out)
    with options.working():
        latents = load_encoder(encoder, device=device).encode(load_observations(observations))
        with atomic_file(out) as file:
            np.save(file, latents)
    rows, width = latents.shape
    data = {"out": str(out), "rows": rows, "latents": width}
    options.emit(as_json, data, f"{rows:,} rows of {width} latents.\nSaved to {out}")
