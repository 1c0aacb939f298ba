"""The output folder: refused before the work if it is unusable, and written after."""

import json
import re
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from statemetric.comparison.result import FORMAT_VERSION, KIND, Comparison
from statemetric.encoders.encoder import DESCRIPTION, WEIGHTS
from statemetric.errors import InputError
from statemetric.files.atomic import (
    PathLike,
    atomic_file,
    check_output,
    check_replaceable,
    locked,
    write_html,
    write_json,
    write_text,
)
from statemetric.files.stamps import kind_of
from statemetric.report.exports import vector

FIGURES = [f"{name}.{suffix}" for name in ("learning", "latents") for suffix in ("svg", "pdf")]
RESULTS = ("report.html", "results.json", "table.csv", "table.tex", *FIGURES)
TASK = "task.json"


def _folders(names: Iterable[str]) -> dict[str, str]:
    """A method's name is any text, and some file systems take upper and lower case for one."""
    folders: dict[str, str] = {}
    for name in names:
        stem = re.sub(r"[^\w.-]+", "-", name).strip(".-")[:60] or "encoder"
        while stem.casefold() in map(str.casefold, folders.values()):
            stem += "_"
        folders[name] = stem
    return folders


class Outputs:
    def __init__(
        self, out: PathLike, trained: Iterable[str], inputs: Sequence[Any], force: bool
    ) -> None:
        self.folder, self._inputs, self._force = check_output(out, folder=True), inputs, force
        self.report, self.trials = self.folder / "report.html", self.folder / "trials"
        for name in (*RESULTS, TASK):
            check_output(self.folder / name, KIND, force=force, inputs=inputs)
        check_output(self.trials, folder=True)
        self._encoders = {n: self.folder / "encoders" / s for n, s in _folders(trained).items()}
        for path in self._encoders.values():
            check_replaceable(path, {DESCRIPTION, WEIGHTS}, "encoder", force=force, inputs=inputs)

    @contextmanager
    def claimed(self, task: dict[str, Any]) -> Iterator[None]:
        """Lock the folder. Another task's results stay until there are new ones to write."""
        with locked(self.folder):
            earlier = self._earlier_task()
            self._task = {"format_version": 1, "task": task}
            self._replacing = [key for key in earlier if earlier[key] != task.get(key)]
            if not self._replacing:
                write_json(self.folder / TASK, self._task, KIND)
            elif not self._force:
                key = self._replacing[0]
                raise InputError(
                    f"{self.folder} holds a comparison of another task: its {key} is "
                    f"{earlier[key]}, not {task.get(key)}. Choose another folder with --out, or "
                    "pass --force (force=True) to replace it."
                )
            yield

    def _earlier_task(self) -> dict[str, Any]:
        """Empty if no run has left any work here."""
        has_work = self.report.exists() or any(self.trials.glob("trial-*"))
        if not has_work or kind_of(self.folder / TASK) != KIND:
            return {}
        try:
            return dict(json.loads((self.folder / TASK).read_bytes())["task"])
        except (ValueError, KeyError, TypeError):
            return {TASK: "damaged"}

    def _remove_encoders(self) -> None:
        for path in self.folder.glob("encoders/*"):
            with suppress(InputError):  # not ours, or an input
                check_replaceable(path, {DESCRIPTION, WEIGHTS}, "encoder", inputs=self._inputs)
                shutil.rmtree(path, ignore_errors=True)

    def write(self, result: Comparison, page: str) -> None:
        if self._replacing:
            self._remove_encoders()
            write_json(self.folder / TASK, self._task, KIND)
        write_html(self.report, page, KIND)
        versioned = {"format_version": FORMAT_VERSION} | result.to_dict()
        write_json(self.folder / "results.json", versioned, KIND)
        for name, encoder in result.encoders.items():
            encoder.save(self._encoders[name], force=self._force)
        write_text(self.folder / "table.csv", result.to_csv())
        write_text(self.folder / "table.tex", result.to_latex())
        for path in map(self.folder.joinpath, FIGURES):
            if path.stem in result._figures.names():
                with atomic_file(path) as file:
                    file.write(vector(result.figure(path.stem), path.suffix[1:], KIND))
            else:  # an earlier run's would belie the report beside it
                path.unlink(missing_ok=True)
