from pathlib import Path
from typing import Annotated, cast

import typer

from statemetric.cli import options


def command(
    encoder: Annotated[str, typer.Argument(metavar="ENCODER", help="A saved encoder's folder.")],
    out: Annotated[Path, typer.Option(help="The file to write: .onnx, or .pt2 for torch.export.")],
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Write an encoder as one file that runs without statemetric, with its preprocessing."""
    from statemetric.encoders.encoder import Encoder, load_encoder
    from statemetric.encoders.export import KIND, export, format_of, named_inputs, outputs
    from statemetric.encoders.pretrained import is_pretrained
    from statemetric.errors import InputError
    from statemetric.files.atomic import check_output

    if is_pretrained(encoder):
        raise InputError(f"{encoder} is a pretrained model. Give the folder of a saved encoder.")
    check_output(out, KIND, force=force, inputs=[encoder])
    with options.working():
        kind, loaded = format_of(out), cast(Encoder, load_encoder(encoder))
        export(loaded, out, force)
    inputs = {
        name: {"dtype": str(own.numpy().dtype), "shape": ["batch", *own.shape[1:]]}
        for name, own in named_inputs(loaded).items()
    }
    lines = [
        f"Input {name}: {own['dtype']} ({', '.join(map(str, own['shape']))})"
        for name, own in inputs.items()
    ]
    lines.append(f"Output latents: float32 (batch, {loaded.n_latents})")
    lines += [f"Output {name}" for name in outputs(loaded)[1:]]
    options.emit(
        as_json,
        {"out": str(out), "format": kind, "inputs": inputs, "outputs": outputs(loaded)},
        "\n".join([*lines, f"Saved to {out}"]),
    )
