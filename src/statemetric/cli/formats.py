"""The option that names a buffer's format."""

from typing import Annotated

import typer

Format = Annotated[
    str | None,
    typer.Option(
        "--format",
        metavar="NAME",
        help="The buffer's format, such as lerobot, torchrl, ogbench or transitions. "
        "[default: told from its contents]",
    ),
]
