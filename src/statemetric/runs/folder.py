"""A run's folder: one run at a time writes to it, and it holds the results of one task."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from statemetric.errors import InputError
from statemetric.files.atomic import locked, write_json
from statemetric.files.stamps import kind_of

TASK, FORMAT_VERSION = "task.json", 1


def _earlier_task(folder: Path, kind: str, work: str) -> dict[str, Any]:
    """Empty if no run has left any work here."""
    has_work = (folder / "report.html").exists() or any(folder.glob(work))
    if not has_work or kind_of(folder / TASK) != kind:
        return {}
    try:
        return dict(json.loads((folder / TASK).read_bytes())["task"])
    except (ValueError, KeyError, TypeError):
        return {TASK: "damaged"}


@contextmanager
def claimed(
    folder: Path, kind: str, task: dict[str, Any], work: str, force: bool
) -> Iterator[bool]:
    """Lock the folder, and say whether another task's results are to be replaced.

    Those keep their record until the new ones are written. `work` matches the finished jobs.
    """
    with locked(folder):
        earlier = _earlier_task(folder, kind, work)
        record = {"format_version": FORMAT_VERSION, "task": task}
        differing = next((key for key in earlier if earlier[key] != task.get(key)), None)
        if differing is None:
            write_json(folder / TASK, record, kind)
        elif not force:
            raise InputError(
                f"{folder} holds the results of another task: its {differing} is "
                f"{earlier[differing]}, not {task.get(differing)}. Choose another folder with "
                "--out, or pass --force (force=True) to replace them."
            )
        yield differing is not None
        write_json(folder / TASK, record, kind)
