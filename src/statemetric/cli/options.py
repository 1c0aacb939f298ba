"""Options that several commands share, and how a command runs and prints."""

import ast
import contextlib
import json
import re
import shlex
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, TextIO

import typer

from statemetric.errors import InputError, notice

Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
Force = Annotated[
    bool,
    typer.Option("--force", help="Overwrite a file that this command did not write."),
]
Seed = Annotated[int, typer.Option(help="The same seed gives the same numbers.")]
Device = Annotated[str, typer.Option(help="cpu, cuda or cuda:N.")]
Gamma = Annotated[float | None, typer.Option(help="The discount of optimal values. [default: c_t]")]
RewardWeight = Annotated[
    float | None, typer.Option(help="The weight on rewards. [default: 1 - c_t]")
]
EnvArgs = Annotated[
    list[str] | None,
    typer.Option(
        "--env-arg",
        metavar="KEY=VALUE",
        help="For gymnasium.make, or to name an MDP's arrays; repeatable.",
    ),
]
Pixels = Annotated[
    int | None,
    typer.Option(
        metavar="N", help="Observe N×N frames. The original observation is kept as ground truth."
    ),
]
FrameStack = Annotated[
    int | None, typer.Option(metavar="K", help="Observe the latest K observations.")
]
ActionRepeat = Annotated[
    int | None,
    typer.Option(metavar="K", help="Repeat each action K times; for Atari, the frame skip."),
]
ModelLayout = Annotated[
    str | None, typer.Option("--layout", help="The order of P in an .npz: SAS, ASS or SSA.")
]
ImageLayout = Annotated[
    str | None, typer.Option("--layout", help="An image's axes, such as HWC, CHW or SHWC; or flat.")
]
Unseen = Annotated[
    str | None, typer.Option(help="For actions that a state lacks: self-loop, end or error.")
]
ExploringStarts = Annotated[
    bool,
    typer.Option("--exploring-starts", help="Start episodes in any state of the tabular MDP."),
]
Workers = Annotated[int | None, typer.Option(help="Local processes. [default: one per core]")]
Cluster = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask scheduler's workers.")
]
TensorBoard = Annotated[
    Path | None, typer.Option(metavar="DIR", help="Also log to this folder, for TensorBoard.")
]
BufferPath = Annotated[
    str,
    typer.Argument(
        metavar="BUFFER", help=".npz, HDF5, a folder of frames or episodes, or a Minari dataset."
    ),
]


def key_values(pairs: list[str] | None) -> dict[str, Any]:
    """Values are read as Python literals where they are one, and are text otherwise."""
    values: dict[str, Any] = {}
    for pair in pairs or []:
        key, equals, text = (part.strip() for part in pair.partition("="))
        if not equals or not key:
            raise InputError(f"Expected KEY=VALUE, such as is_slippery=false, not {pair!r}.")
        words = {"true": "True", "false": "False", "none": "None", "null": "None"}
        literal = words.get(text.lower(), re.sub(r"^(-?\d+),(?!\d{3}$)(\d+)$", r"\1.\2", text))
        try:
            value = ast.literal_eval(literal)
        except (ValueError, SyntaxError, TypeError, RecursionError):
            value = text
        if (name := key.replace("-", "_")) in values and values[name] != value:
            notice(f"{key} was given twice. The last value counts: {text}.")
        values[name] = value
    return values


def command_line(context: typer.Context) -> str:
    return shlex.join(["statemetric", *(context.obj or [])])


@contextlib.contextmanager
def working() -> Iterator[None]:
    """Show progress, and keep whatever other libraries print off stdout."""
    from statemetric.progress import show_progress

    with contextlib.redirect_stdout(sys.stderr), show_progress():
        yield


def emit(as_json: bool, data: Any, text: str) -> None:
    print(json.dumps(data, allow_nan=False) if as_json else printable(text, sys.stdout))


def printable(text: object, stream: TextIO) -> str:
    """A name in a user's file must not drive the terminal, or turn the line around."""
    tame = re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]", "?", str(text))
    encoding = stream.encoding or "utf-8"
    return tame.encode(encoding, "replace").decode(encoding)


def file_stem(text: str) -> str:
    return re.sub(r"[^\w.-]+", "-", text.rstrip("/").rpartition("/")[2]).strip(".-") or "results"
