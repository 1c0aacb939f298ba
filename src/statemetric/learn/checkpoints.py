"""A run's state in one safetensors file, so that it can resume after a kill.

A run has phases, such as learning a metric and then an encoder. The file holds the latest state of
each, and a description of all that decides the run's result.
"""

import json
import math
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import safetensors.numpy
from numpy.typing import NDArray

from statemetric.encoders.migration import checkpoint_key
from statemetric.errors import InputError, notice
from statemetric.files.archives import check_version
from statemetric.files.atomic import atomic_file
from statemetric.files.stamps import KEY, stamp
from statemetric.identity import code_version, digest

FORMAT_VERSION = 3
NETWORK_METRIC = "network "  # starts the digest of a metric that is a network
SECONDS_BETWEEN_CHECKPOINTS = 10.0


class State(NamedTuple):
    arrays: dict[str, NDArray[Any]]
    facts: dict[str, Any]


class Checkpoint:
    """Without a path it holds nothing, and is never due. Another run's file is refused.

    Unless `resume`, the file's state is ignored, and the first save replaces it.
    """

    def __init__(
        self, path: Path | None = None, run: Mapping[str, Any] | None = None, resume: bool = True
    ) -> None:
        self.path, self._run, self._saved = path, dict(run or {}), -math.inf
        self._phases: dict[str, State] = {}
        self.flat = False  # as in `Architecture`; true for a run that began before format 3
        if path is not None and path.exists() and path.stat().st_size:
            with self.reading():
                self._read(path, resume)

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

    def _read(self, path: Path, resume: bool) -> None:
        with safetensors.safe_open(path, "np") as file:
            facts = json.loads(file.metadata()["facts"])
            arrays = {name: file.get_tensor(name) for name in list(file.keys())}
        check_version(path, facts.get("format_version"), FORMAT_VERSION)
        self._check_same_run(facts["run"], version := facts["format_version"])
        if not resume:
            notice(
                f"Training starts afresh, since your method or network may have changed after "
                f"{path} was written. If neither has, resume=True continues from a checkpoint."
            )
            return
        if version == 1:
            notice(
                f"{path} is in the first format, which does not say what rewards, actions or "
                "metric it was trained on. It is resumed as if they were these."
            )
            facts["phases"] = {"encoder": {name: facts[name] for name in ("step", "curve")}}
            arrays = {checkpoint_key(name): array for name, array in arrays.items()}
        elif facts["code"] != code_version():
            notice(f"{path} was written by another version of statemetric, and is resumed by this.")
        self.flat = version < 3 or facts["flat"]
        for phase, own in facts["phases"].items():
            self._phases[phase] = State(_under(f"{phase}/", arrays), own)

    def _check_same_run(self, stored: Mapping[str, Any], version: int) -> None:
        stored = {"shift": 0, **stored}  # a setting that is newer than some files
        if version < 3:  # they record less, and digest a network with its former weight names
            stored = {key: stored.get(key, value) for key, value in self._run.items()}
            if stored["metric"] != digest(None) and self._run["metric"].startswith(NETWORK_METRIC):
                notice(f"{self.path} is resumed as if it was trained on this learned metric.")
                stored["metric"] = self._run["metric"]
        for key in {**self._run, **stored}:
            if (then := stored.get(key)) != (now := self._run.get(key)):
                raise InputError(
                    f"{self.path} is the checkpoint of a run with another {key} ({then}, not {now})"
                    ". Repeat that run to resume it, or delete the file to start afresh."
                )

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
        facts |= {"flat": self.flat, "phases": {name: own.facts for name, own in phases}}
        metadata = {KEY: stamp("checkpoint"), "facts": json.dumps(facts)}
        with atomic_file(self.path) as file:
            file.write(safetensors.numpy.save(arrays, metadata))
        self._saved = time.monotonic()


def _under(prefix: str, arrays: Mapping[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
    return {key.removeprefix(prefix): a for key, a in arrays.items() if key.startswith(prefix)}
