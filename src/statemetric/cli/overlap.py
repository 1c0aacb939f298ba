from pathlib import Path
from typing import Annotated

import typer

from statemetric.cli import options
from statemetric.cli.formats import Format

BAR_WIDTH = 40
KIND = "overlap figure"


def command(
    buffer: options.BufferPath,
    out: Annotated[Path | None, typer.Option(help="Also save the curve as a PNG.")] = None,
    layout: options.ImageLayout = None,
    format: Format = None,
    seed: options.Seed = 0,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Before training a VAE: does pixel distance keep growing with time apart?"""
    from statemetric.buffers.overlap import overlap
    from statemetric.files.atomic import check_output, write_png
    from statemetric.report.words import text_table
    from statemetric.sources import load_buffer

    if out:
        check_output(out, KIND, force=force, inputs=[buffer])
    with options.working():
        result = overlap(load_buffer(buffer, format), seed=seed, layout=layout)
        lags, distances = result["lags"], result["distances"]
        if out:
            from statemetric.report.latents import curves

            curve = {" ": ([0, *lags], [0, *distances])}
            write_png(out, curves(curve, "steps apart", "pixel distance", 6.0), KIND)
    rows = [
        [str(lag), f"{d:.4g}", "█" * round(BAR_WIDTH * d / max(distances))]
        for lag, d in zip(lags, distances, strict=True)
    ]
    plot = text_table([["steps apart", "pixel distance", ""], *rows], left={2})
    options.emit(as_json, result, f"{plot}\n\nThe curve is {result['verdict']}. {result['advice']}")
