"""The output folder: refused before the work if it is unusable, and written after."""

import re
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from statemetric.comparison.result import FORMAT_VERSION, KIND, Comparison
from statemetric.encoders.encoder import DESCRIPTION, WEIGHTS
from statemetric.errors import InputError
from statemetric.files.atomic import (
    PathLike,
    atomic_file,
    check_output,
    check_replaceable,
    write_html,
    write_json,
    write_text,
)
from statemetric.report.exports import vector
from statemetric.runs.folder import TASK, claimed

FIGURES = [f"{name}.{suffix}" for name in ("learning", "latents") for suffix in ("svg", "pdf")]
RESULTS = ("report.html", "results.json", "table.csv", "table.tex", *FIGURES)


def folder_names(names: Iterable[str]) -> dict[str, str]:
    """A method's name is any text, and some file systems take upper and lower case for one."""
    folders: dict[str, str] = {}
    for name in names:
        stem = re.sub(r"[^\w.-]+", "-", name).strip(".-")[:60] or "encoder"
        while stem.casefold() in map(str.casefold, folders.values()):
            stem += "_"
        folders[name] = stem
    return folders


@contextmanager
def outputs(
    out: PathLike, task: dict[str, Any], trained: Iterable[str], inputs: Sequence[Any], force: bool
) -> Iterator[Callable[[Comparison, str], None]]:
    """Hold the folder for this task. Gives the function that writes a result and its page."""
    folder = check_output(out, folder=True)
    for name in (*RESULTS, TASK):
        check_output(folder / name, KIND, force=force, inputs=inputs)
    check_output(folder / "trials", folder=True)
    encoders = {name: folder / "encoders" / stem for name, stem in folder_names(trained).items()}
    check_encoder = partial(
        check_replaceable, members={DESCRIPTION, WEIGHTS}, kind="encoder", inputs=inputs
    )
    for path in encoders.values():
        check_encoder(path, force=force)

    def write(result: Comparison, page: str) -> None:
        for path in folder.glob("encoders/*") if replacing else ():
            with suppress(InputError):  # not ours, or an input
                shutil.rmtree(check_encoder(path), ignore_errors=True)
        write_html(folder / "report.html", page, KIND)
        write_json(
            folder / "results.json", {"format_version": FORMAT_VERSION} | result.to_dict(), KIND
        )
        for name, encoder in result.encoders.items():
            encoder.save(encoders[name], force=force)
        write_text(folder / "table.csv", result.to_csv())
        write_text(folder / "table.tex", result.to_latex())
        for path in map(folder.joinpath, FIGURES):
            if path.stem in result._figures:
                with atomic_file(path) as file:
                    file.write(vector(result.figure(path.stem), path.suffix[1:], KIND))
            else:  # an earlier run's would belie the report beside it
                path.unlink(missing_ok=True)

    with claimed(folder, KIND, task, "trials/trial-*", force) as replacing:
        yield write
