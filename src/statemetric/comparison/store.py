"""Finished work in the output folder, each piece under a digest of all that it depends on."""

import json
from collections.abc import Callable
from dataclasses import asdict, fields
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from statemetric.agents.batched import OffPolicyAgent
from statemetric.agents.dqn import DQNAgent
from statemetric.agents.sac import SACAgent
from statemetric.agents.table import TableDQNAgent
from statemetric.buffers.contents import contents
from statemetric.comparison.environment import task_identity
from statemetric.comparison.plan import Plan
from statemetric.comparison.trial import Trial
from statemetric.errors import InputError, notice
from statemetric.files.archives import check_version, read_npz, write_npz
from statemetric.identity import code_version, digest, is_hashed_whole
from statemetric.scores.learned import LearnedMetric
from statemetric.sources import load_metric

FORMAT_VERSION = 2
ARRAYS, GROUPS = ("latents", "curves", "unseen"), ("weights", "samples")
AGENTS = {kind.__name__: kind for kind in (TableDQNAgent, DQNAgent, SACAgent)}
LIBRARIES = ("torch", "numpy", "numba", "gymnasium")


def _read(path: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    arrays = read_npz(path)
    check_version(path, arrays["format_version"].tolist(), FORMAT_VERSION)
    return arrays, json.loads(arrays["facts"].tobytes())


def _write(path: Path, kind: str, facts: dict[str, Any], arrays: dict[str, Any]) -> None:
    text = np.frombuffer(json.dumps(facts).encode(), np.uint8)
    write_npz(path, FORMAT_VERSION, arrays | {"facts": text}, kind, force=True)


def read_trial(path: Path) -> Trial:
    arrays, facts = _read(path)
    if values := facts.pop("values", None):  # format 1 holds what each `evaluate` gave here
        arrays["curves"], facts["own_scores"] = np.array([[*values.values()]]).T, True
    for group in GROUPS:
        own = (key for key in arrays if key.startswith(f"{group}/"))
        facts[group] = {key.partition("/")[2]: arrays[key] for key in own}
    return Trial(**facts, **{name: arrays[name] for name in ARRAYS})


def _read_agent(path: Path) -> OffPolicyAgent:
    facts = _read(path)[1]
    kind: Any = AGENTS[facts["kind"]]
    return kind(tuple(facts["eval_steps"]), facts["runs"], kind.settings._make(facts["settings"]))


class Store:
    """Reuses a piece only if all that it depends on was hashed, or if told to `resume`.

    Without a folder, it holds nothing.
    """

    def __init__(self, folder: Path | None, plan: Plan, resume: bool) -> None:
        self.folder, self._resume, self.not_reused = folder, resume, 0
        if folder:
            data = [contents(buffer) for buffer in (plan.training, plan.held_out, plan.scored_rows)]
            budget = plan.c_t, plan.gamma, plan.effort, plan.train_steps, plan.metric is None
            code = code_version(), [*map(version, LIBRARIES)]
            shared = code, plan.task and task_identity(plan.task), data, budget
            self._shared, self._hashed_whole = digest(shared), is_hashed_whole(shared)

    def _path(self, kind: str, key: Any) -> Path | None:
        return self.folder and self.folder / f"{kind}-{digest((self._shared, key))}.npz"

    def _found(self, kind: str, key: Any, read: Callable[[Path], Any]) -> Any:
        if (path := self._path(kind, key)) is None or not path.exists():
            return None
        if not self._resume and not (self._hashed_whole and is_hashed_whole(key)):
            self.not_reused += kind == "trial"
            return None
        try:
            return read(path)
        except (InputError, KeyError, TypeError, ValueError):
            notice(f"{path} is damaged, so its work is done again.")
            return None

    def trial(self, key: Any) -> Trial | None:
        return self._found("trial", key, read_trial)

    def keep(self, key: Any, trial: Trial) -> None:
        if path := self._path("trial", key):
            facts = {f.name: getattr(trial, f.name) for f in fields(trial)}
            arrays = {f"{g}/{name}": a for g in GROUPS for name, a in facts.pop(g).items()}
            arrays |= {name: facts.pop(name) for name in ARRAYS}
            _write(path, "trial", facts, arrays)

    def agent(self, key: Any, make: Callable[[], OffPolicyAgent]) -> OffPolicyAgent:
        agent = self._found("agent", key, _read_agent)
        if agent is None and (agent := make()) and (path := self._path("agent", key)):
            _write(path, "agent", asdict(agent) | {"kind": type(agent).__name__}, {})
        return agent

    def estimate(self, key: Any, make: Callable[[], LearnedMetric | None]) -> LearnedMetric | None:
        metric: LearnedMetric | None = self._found("estimate", key, load_metric)
        if metric is None and (metric := make()) and (path := self._path("estimate", key)):
            metric.save(path, force=True)
        return metric
