"""A run's state in one safetensors file, so that it can resume after a kill.

A run has phases, such as learning a metric and then an encoder. The file holds the latest state of
each, and a description of all that decides the run's result.
"""

import json
import math
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import safetensors.numpy
from numpy.typing import NDArray

from statemetric.errors import InputError, notice
from statemetric.files.archives import check_version
from statemetric.files.atomic import atomic_file
from statemetric.identity import code_version

FORMAT_VERSION = 2
SECONDS_BETWEEN_CHECKPOINTS = 10.0


class State(NamedTuple):
    arrays: dict[str, NDArray[Any]]
    facts: dict[str, Any]


class Checkpoint:
    """Without a path it holds nothing, and is never due."""

    def __init__(self, path: Path | None = None, run: Mapping[str, Any] | None = None) -> None:
        self.path, self._run, self._saved = path, dict(run or {}), -math.inf
        self._phases: dict[str, State] = {}
        if path is not None and path.exists() and path.stat().st_size:
            with self.reading():
                self._phases = self._read(path)

    @contextmanager
    def reading(self) -> Iterator[None]:
        """For taking a state apart, which fails in many ways if the file was edited."""
        try:
            yield
        except InputError:
            raise
        except (
            safetensors.SafetensorError,
            *(LookupError, TypeError, ValueError, RuntimeError, AttributeError),
        ) as error:
            raise InputError(
                f"{self.path} is not a checkpoint of this run, or is damaged ({error!r:.120}). "
                "Move it away, or choose another path."
            ) from error

    def _read(self, path: Path) -> dict[str, State]:
        with safetensors.safe_open(path, "np") as file:
            facts = json.loads(file.metadata()["facts"])
            arrays = {name: file.get_tensor(name) for name in list(file.keys())}
        check_version(path, facts.get("format_version"), FORMAT_VERSION)
        first = facts["format_version"] == 1
        for key, value in self._run.items():
            # Version 1 named fewer things. An option that a file lacks is newer than the file.
            if facts["run"].get(key, value) != value:
                raise InputError(
                    f"{path} is the checkpoint of a run with another {key}. "
                    "Repeat that run to resume it, or delete the file to start afresh."
                )
        if first:
            notice(
                f"{path} is in the first format, which does not say what rewards, actions or "
                "metric it was trained on. It is resumed as if they were these."
            )
            facts["phases"] = {"encoder": {name: facts[name] for name in ("step", "curve")}}
            arrays = {f"encoder/{_renamed(name)}": array for name, array in arrays.items()}
        elif facts["code"] != code_version():
            notice(f"{path} was written by another version of statemetric, and is resumed by this.")
        return {
            phase: State(_under(f"{phase}/", arrays), own) for phase, own in facts["phases"].items()
        }

    def get(self, phase: str) -> State | None:
        return self._phases.get(phase)

    def due(self) -> bool:
        waited = time.monotonic() - self._saved
        return self.path is not None and waited > SECONDS_BETWEEN_CHECKPOINTS

    def save(self, phase: str, state: State) -> None:
        if self.path is None:
            return
        self._phases[phase] = state
        phases = self._phases.items()
        arrays = {f"{name}/{key}": a for name, own in phases for key, a in own.arrays.items()}
        facts = {"format_version": FORMAT_VERSION, "code": code_version(), "run": self._run}
        facts["phases"] = {name: own.facts for name, own in phases}
        with atomic_file(self.path) as file:
            file.write(safetensors.numpy.save(arrays, {"facts": json.dumps(facts)}))
        self._saved = time.monotonic()


def _under(prefix: str, arrays: Mapping[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
    return {key.removeprefix(prefix): a for key, a in arrays.items() if key.startswith(prefix)}


def _renamed(key: str) -> str:
    """Version 1 kept the heads in a module of their own, and the slow values bare."""
    return re.sub(r"^model/head\.", "model/", key).replace("slow_values.", "slow_values.network.")
