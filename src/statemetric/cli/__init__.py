"""The command. Each module parses, calls the library and prints, and imports only when it runs."""

import sys
import warnings
from importlib import import_module
from typing import Annotated, Any

import typer

import statemetric
from statemetric.cli import options
from statemetric.errors import InputError, Notice
from statemetric.files.atomic import WriteError

COMMANDS = (
    *("compare", "metric", "score", "inspect", "collect", "train", "encode", "export"),
    *("overlap", "pairs", "learn_metric", "reproduce"),
)
app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for _name in COMMANDS:
    _command = import_module(f"{__name__}.{_name}").command
    _summary = _command.__doc__.partition("\n")[0]  # or Click cuts it short
    app.command(_name.replace("_", "-"), short_help=_summary)(_command)


def _version(asked: bool) -> None:
    if asked:
        print(statemetric.__version__)
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_version, help="Print the version.")
    ] = False,
) -> None:
    """Do distances between your latent states mean anything, and can you get better ones?"""


def _say(label: str, message: object) -> None:
    print(f"{label}: {options.printable(message, sys.stderr)}", file=sys.stderr)


def _print_warning(message: Warning | str, category: type[Warning], *_: Any, **__: Any) -> None:
    _say("Note" if issubclass(category, Notice) else "Warning", message)


def _in_words(error: Exception) -> str:
    if isinstance(error, MemoryError):
        return f"Out of memory{f' ({error})' if str(error) else ''}. Use a smaller input."
    if isinstance(error, OSError) and error.filename and not isinstance(error, WriteError):
        return f"{error.filename}: {error.strerror}."
    return str(error)


def main(arguments: list[str] | None = None) -> None:
    """Exits with 2 on bad input, and with 130 on Ctrl-C."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("default", Notice)
            warnings.showwarning = _print_warning
            app(
                arguments,
                prog_name="statemetric",
                obj=sys.argv[1:] if arguments is None else arguments,
            )
    except (InputError, OSError, MemoryError) as error:
        _say("Error", _in_words(error))
        sys.exit(2)
