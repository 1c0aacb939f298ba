"""Finished work in the output folder, each piece under a digest of all that it depends on."""

import json
from collections.abc import Callable
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

import numpy as np

from statemetric.agents.settings import DQNSettings
from statemetric.comparison.judge import Judge
from statemetric.comparison.trial import Trial
from statemetric.errors import InputError, notice
from statemetric.files.archives import check_version, read_npz, write_npz
from statemetric.identity import digest
from statemetric.scores.learned import LearnedMetric
from statemetric.sources import load_metric

FORMAT_VERSION = 1
ARRAYS, GROUPS = ("latents", "curves", "unseen"), ("weights", "samples")


def read_trial(path: Path) -> Trial:
    arrays, facts = _read(path)
    groups = {
        group: {k.partition("/")[2]: a for k, a in arrays.items() if k.startswith(f"{group}/")}
        for group in GROUPS
    }
    return Trial(**facts, **groups, **{name: arrays[name] for name in ARRAYS})  # type: ignore[arg-type]


def _read(path: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    arrays = read_npz(path)
    check_version(path, arrays["format_version"].tolist(), FORMAT_VERSION)
    return arrays, json.loads(arrays["facts"].tobytes())


def _write(path: Path, facts: dict[str, Any], arrays: dict[str, Any]) -> None:
    write_npz(
        path,
        FORMAT_VERSION,
        arrays | {"facts": np.frombuffer(json.dumps(facts).encode(), np.uint8)},
        keep_foreign=False,  # only a damaged record can be in the way
    )


def _read_judge(path: Path) -> Judge:
    facts = _read(path)[1]
    return Judge(DQNSettings(*facts["settings"]), facts["agents"], tuple(facts["times"]))


class Store:
    """Without a folder, it holds nothing."""

    def __init__(self, folder: Path | None, study: str) -> None:
        self._folder, self._study = folder, study

    def key(self, value: Any) -> str:
        """What a user's function reads can be large, so it is digested only if that is of use."""
        return digest(value) if self._folder else ""

    def _path(self, kind: str, key: Any) -> Path | None:
        return self._folder and self._folder / f"{kind}-{digest((self._study, key))}.npz"

    def _found(self, path: Path | None, read: Callable[[Path], Any]) -> Any:
        if path is None or not path.exists():
            return None
        try:
            return read(path)
        except (InputError, KeyError, TypeError, ValueError):
            notice(f"{path} is damaged, so its work is done again.")
            return None

    def trial(self, key: Any) -> Trial | None:
        return self._found(self._path("trial", key), read_trial)

    def keep(self, key: Any, trial: Trial) -> None:
        if path := self._path("trial", key):
            facts = {f.name: getattr(trial, f.name) for f in fields(trial)}
            arrays = {f"{g}/{name}": a for g in GROUPS for name, a in facts.pop(g).items()}
            arrays |= {name: facts.pop(name) for name in ARRAYS}
            _write(path, facts, arrays)

    def judge(self, key: Any, make: Callable[[], Judge]) -> Judge:
        judge = self._found(path := self._path("judge", key), _read_judge)
        if judge is None and (judge := make()) and path:
            _write(path, asdict(judge), {})
        return judge

    def estimate(self, key: Any, make: Callable[[], LearnedMetric | None]) -> LearnedMetric | None:
        metric: LearnedMetric | None = self._found(path := self._path("estimate", key), load_metric)
        if metric is None and (metric := make()) and path:
            metric.save(path)
        return metric
