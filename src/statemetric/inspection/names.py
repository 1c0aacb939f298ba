"""What subjects are called, and what their names say about training."""

import os
import re
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from statemetric.encoders.pretrained import is_pretrained
from statemetric.errors import InputError

_COUNTED = re.compile(
    r"(?P<a>\d+)[-_ ]?steps?"
    r"|(?:steps?|checkpoint|ckpt|epoch|update|iter(?:ation)?)[-_ =]?(?P<b>\d+)"
    r"|^(?P<c>\d+)(?=\.\w+$|$)",
    re.IGNORECASE,
)


def _of_list(subjects: list[Any]) -> list[str]:
    """A file is called by its path, less the folders that all files share."""
    paths = {
        i: Path(os.path.abspath(subject))
        for i, subject in enumerate(subjects)
        if isinstance(subject, str | os.PathLike) and not is_pretrained(subject)
    }
    shared = os.path.commonpath([path.parent for path in paths.values()]) if paths else ""
    names = [str(s) if is_pretrained(s) else f"subject {i + 1}" for i, s in enumerate(subjects)]
    for i, path in paths.items():
        names[i] = path.relative_to(shared).as_posix()
    return names


def named(subjects: Any) -> dict[str, Any]:
    if isinstance(subjects, Mapping):
        names, subjects = list(map(str, subjects)), list(subjects.values())
    else:
        subjects = list(subjects) if isinstance(subjects, list | tuple) else [subjects]
        names = _of_list(subjects)
    if not names:
        raise InputError("There is nothing to inspect. Give an encoder, or a dict of them.")
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"{twice[0]} is given twice. Give each subject once.")
    return dict(zip(names, subjects, strict=True))


def checkpoints(names: list[str]) -> dict[str, tuple[str, int]]:
    """The run and the step of each name that differs from another only in a count of steps."""
    found = {}
    for name in names:
        if matches := list(_COUNTED.finditer(name)):
            *_, last = matches
            rest = re.sub(r"\.[a-z]\w*$", "", name[last.end() :])
            run = (name[: last.start()] + rest).strip("-_ /")
            found[name] = run, int(last[last.lastindex or 0])
    places = Counter(found.values())
    runs = Counter(run for (run, _), count in places.items() if count == 1)
    return {name: own for name, own in found.items() if places[own] == 1 and runs[own[0]] > 1}


def followed(names: list[str]) -> set[str]:
    """The checkpoints that have a later one in their run."""
    steps = checkpoints(names)
    last = dict(sorted(steps.values()))
    return {name for name, (run, step) in steps.items() if step < last[run]}


def in_order(names: list[str]) -> list[str]:
    """As given, but a run's checkpoints together and by step: a shell puts 1000 before 200."""
    steps, groups = checkpoints(names), dict[object, list[str]]()
    for name in names:
        groups.setdefault(steps[name][:1] if name in steps else name, []).append(name)
    return [name for own in groups.values() for name in sorted(own, key=lambda n: steps.get(n, ()))]
