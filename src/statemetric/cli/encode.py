from pathlib import Path
from typing import Annotated, Any

import typer

from statemetric.cli import options
from statemetric.errors import InputError


def _holds_latents(path: Path, encoder: Any, rows: Any) -> bool:
    """Earlier releases left no mark. Theirs is known by holding what would be written now."""
    import numpy as np

    from statemetric.files.archives import read_npy

    try:
        held = read_npy(path)
    except InputError:
        return False
    if held.dtype != "float32" or held.shape[:1] != (len(rows),):
        return False
    first = encoder.encode(rows[:16])
    return held[:16].shape == first.shape and np.allclose(held[:16], first, 1e-3, 1e-4)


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
    device: options.Device = "cpu",
    as_json: options.Json = False,
) -> None:
    """Turn observations into latents."""
    from statemetric.encoders.encoder import load_encoder
    from statemetric.files.archives import write_npy
    from statemetric.files.atomic import check_output
    from statemetric.files.marks import written_by_us
    from statemetric.sources import load_observations

    with options.working():
        loaded = load_encoder(encoder, device=device)
        given = load_observations(observations)
        check_output(
            out,
            inputs=[encoder, observations],
            ours=lambda path: written_by_us(path) or _holds_latents(path, loaded, given),
        )
        latents = loaded.encode(given)
        write_npy(out, latents)
    rows, width = latents.shape
    data = {"out": str(out), "rows": rows, "latents": width}
    options.emit(as_json, data, f"{rows:,} rows of {width} latents.\nSaved to {out}")
