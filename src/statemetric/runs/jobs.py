"""Independent jobs, each on one thread, so that results do not depend on where they ran."""

import ctypes
import hashlib
import json
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import joblib
from threadpoolctl import threadpool_limits

from statemetric import progress
from statemetric.errors import Notice, check_count
from statemetric.files.archives import check_version
from statemetric.files.atomic import write_json

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Job:
    function: Callable[..., Any]
    arguments: Mapping[str, Any]
    local: bool = False  # holds something of the user's, which may not survive being sent away

    def file_name(self) -> str:
        identity = json.dumps(
            [self.function.__module__, self.function.__name__, self.arguments], sort_keys=True
        )
        return f"{hashlib.sha256(identity.encode()).hexdigest()[:20]}.json"


def keep_freed_memory() -> None:
    """Stop glibc from handing every batch's memory back to the system, only to fault it in again.

    This changes the whole process, so only our own processes call it.
    """
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(-1, 512 << 20)  # M_TRIM_THRESHOLD
        mallopt(-3, 32 << 20)  # M_MMAP_THRESHOLD


@contextmanager
def one_thread() -> Iterator[None]:
    torch = sys.modules.get("torch")
    threads = torch.get_num_threads() if torch else 1
    try:
        if torch:
            torch.set_num_threads(1)
        with threadpool_limits(1):
            yield
    finally:
        if torch:
            torch.set_num_threads(threads)


def execute(number: int, job: Job, in_worker: bool = True) -> tuple[int, Any]:
    if in_worker:
        keep_freed_memory()
    with one_thread(), warnings.catch_warnings():
        warnings.simplefilter("ignore", Notice)  # the caller has heard them once already
        return number, job.function(**job.arguments)


def _finishing(
    jobs: dict[int, Job], workers: int, cluster: str | None
) -> Iterator[tuple[int, Any]]:
    away = {number: job for number, job in jobs.items() if not job.local}
    if cluster is not None:
        from statemetric.runs.cluster import run_on_cluster

        yield from run_on_cluster(execute, away, cluster)
    elif workers > 1 and len(away) > 1:
        with joblib.parallel_config("loky", inner_max_num_threads=1), warnings.catch_warnings():
            # Importing torch grows a worker enough for it to be replaced, which loses no job.
            warnings.filterwarnings("ignore", "A worker stopped")
            pool = joblib.Parallel(
                workers, return_as="generator_unordered", batch_size=1, max_nbytes=None
            )
            yield from pool(joblib.delayed(execute)(*item) for item in away.items())
    else:
        away = {}
    for number, job in jobs.items():
        if number not in away:
            yield execute(number, job, in_worker=False)


def _stored(path: Path) -> Any:
    try:
        stored = json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError):
        return None
    check_version(path, stored.get("format_version"), FORMAT_VERSION)
    return stored["result"]


def run_jobs(
    jobs: Sequence[Job],
    description: str,
    *,
    store: Path | None = None,
    workers: int | None = None,
    cluster: str | None = None,
) -> list[Any]:
    """The results, in the jobs' order. With a `store`, each is kept as JSON and never run twice."""
    workers = joblib.cpu_count() if workers is None else workers
    check_count("workers", workers)
    results = [_stored(store / job.file_name()) if store else None for job in jobs]
    pending = {number: job for number, job in enumerate(jobs) if results[number] is None}
    with progress.task(description, len(jobs)) as report:
        done = len(jobs) - len(pending)
        report(done)
        for number, result in _finishing(pending, workers, cluster):
            results[number], done = result, done + 1
            if store:
                record = {"format_version": FORMAT_VERSION, "arguments": jobs[number].arguments}
                write_json(store / jobs[number].file_name(), record | {"result": result})
            report(done)
    return results
