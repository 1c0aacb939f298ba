"""The output folder: refused before the work if it is unusable, and written after."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from statemetric.comparison.result import FORMAT_VERSION, Comparison
from statemetric.encoders.encoder import DESCRIPTION, WEIGHTS
from statemetric.errors import InputError, notice
from statemetric.files.atomic import (
    PathLike,
    atomic_file,
    check_output,
    check_replaceable,
    write_json,
    write_text,
)
from statemetric.report.exports import is_export, vector

FIGURES = [(name, kind) for name in ("learning", "latents") for kind in ("svg", "pdf")]


def _folders(names: Iterable[str]) -> dict[str, str]:
    """A row's name is any text, and some file systems take upper and lower case for one."""
    folders: dict[str, str] = {}
    for name in names:
        stem = re.sub(r"[^\w.-]+", "-", name).strip(".-")[:60] or "encoder"
        while stem.casefold() in map(str.casefold, folders.values()):
            stem += "_"
        folders[name] = stem
    return folders


class Outputs:
    def __init__(self, out: PathLike, trained: Iterable[str], inputs: Sequence[Any]) -> None:
        self.folder, self._inputs = check_output(out, folder=True), inputs
        self.report, self.trials = self.folder / "report.html", self.folder / "trials"
        for path in (self.report, self.folder / "results.json"):
            check_output(path, inputs=inputs)
        check_output(self.trials, folder=True)
        self._encoders = {n: self.folder / "encoders" / s for n, s in _folders(trained).items()}
        for path in self._encoders.values():
            check_replaceable(path, {DESCRIPTION, WEIGHTS}, inputs=inputs)

    def write(self, result: Comparison, page: str) -> None:
        write_text(self.report, page)
        write_json(
            self.folder / "results.json", {"format_version": FORMAT_VERSION} | result.to_dict()
        )
        for name, encoder in result.encoders.items():
            encoder.save(self._encoders[name])
        self._export("table.csv", result.to_csv().encode())
        self._export("table.tex", result.to_latex().encode())
        for name, kind in FIGURES:
            drawn = name in result._figures.names()
            self._export(f"{name}.{kind}", vector(result.figure(name), kind) if drawn else None)

    def _export(self, name: str, content: bytes | None) -> None:
        """Without content, an earlier run's file goes, as it would belie the report beside it."""
        path: Path = self.folder / name
        try:
            check_output(path, inputs=self._inputs, ours=is_export)
        except InputError as error:
            if content:
                notice(f"{name} was not written. {error}")
            return
        if content is None:
            path.unlink(missing_ok=True)
            return
        with atomic_file(path) as file:
            file.write(content)
