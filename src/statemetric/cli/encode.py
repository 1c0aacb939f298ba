from pathlib import Path
from typing import Annotated

import typer

from statemetric.cli import options
from statemetric.errors import InputError


def _holds_latents(path: Path) -> bool:
    """An `.npy` has no room for a mark, so any table of float32 passes for an earlier output."""
    from statemetric.files.archives import read_npy

    try:
        held = read_npy(path)
    except InputError:
        return False
    return held.ndim == 2 and held.dtype == "float32"


def command(
    encoder: Annotated[
        str, typer.Argument(metavar="ENCODER", help="A saved encoder's folder, or hf:NAME.")
    ],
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

    with options.working():
        loaded = load_encoder(encoder, device=device)
        check_output(out, inputs=[encoder, observations], ours=_holds_latents)
        latents = loaded.encode(load_observations(observations))
        with atomic_file(out) as file:
            np.save(file, latents)
    rows, width = latents.shape
    data = {"out": str(out), "rows": rows, "latents": width}
    options.emit(as_json, data, f"{rows:,} rows of {width} latents.\nSaved to {out}")
