"""Independent jobs, each on one thread, so that results do not depend on where they ran."""

import ctypes
import pickle
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import cloudpickle
import joblib
from threadpoolctl import threadpool_limits

from statemetric import progress
from statemetric.errors import InputError, Notice, check_count
from statemetric.identity import Pickler, is_users
from statemetric.runs.cluster import run_on_cluster

MOST_WORKERS = 1024


@dataclass(frozen=True)
class Job:
    function: Callable[..., Any]
    arguments: Mapping[str, Any]
    local: bool = False  # holds something of the user's, which may not survive being sent away
    label: str = field(default="", compare=False)  # for the progress bar


@dataclass(frozen=True)
class Carried:
    """A user's object on its way to a worker. It arrives as itself, with its code."""

    packed: bytes

    @staticmethod
    def of(value: Any) -> "Carried | None":
        """None if it cannot travel."""
        registered: set[str] = set()
        try:
            while True:  # code that travels may name further modules
                (pickler := Pickler()).dump(value)
                known = cloudpickle.list_registry_pickle_by_value()
                if not (new := {*filter(is_users, pickler.modules & sys.modules.keys())} - known):
                    return Carried(pickler.file.getvalue())
                for name in new:
                    cloudpickle.register_pickle_by_value(sys.modules[name])
                    registered.add(name)
        except Exception:  # objects refuse to be pickled with any kind of error
            return None
        finally:
            for name in registered:
                cloudpickle.unregister_pickle_by_value(sys.modules[name])

    def __reduce__(self) -> tuple[Any, ...]:
        return pickle.loads, (self.packed,)  # our own bytes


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


def _execute(number: int, function: Callable[..., Any], /, **arguments: Any) -> tuple[int, Any]:
    with one_thread(), warnings.catch_warnings():
        warnings.simplefilter("ignore", Notice)  # a job that has some to pass on records them
        return number, function(**arguments)


def _in_worker(number: int, function: Callable[..., Any], /, **arguments: Any) -> tuple[int, Any]:
    keep_freed_memory()
    return _execute(number, function, **arguments)


def _packed(number: int, job: Job) -> partial[Any] | None:
    """The job with the user's code in it made to travel, or None if it has to stay."""
    if job.local:
        return None
    theirs = {k: Carried.of(v) for k, v in job.arguments.items() if getattr(v, "carried", False)}
    arguments = {**job.arguments, **theirs}
    return (
        None if None in theirs.values() else partial(_in_worker, number, job.function, **arguments)
    )


def _in_processes(jobs: Sequence[partial[Any]], workers: int) -> Iterator[tuple[int, Any]]:
    with joblib.parallel_config("loky", inner_max_num_threads=1):
        pool = joblib.Parallel(
            workers, return_as="generator_unordered", batch_size=1, max_nbytes=None
        )
    try:
        results = pool(joblib.delayed(job)() for job in jobs)
        for _ in jobs:
            with warnings.catch_warnings():
                # Importing torch grows a worker enough for it to be replaced, which loses no job.
                warnings.filterwarnings("ignore", "A worker stopped")
                result = next(results)
            yield result
        next(results, None)
    except BrokenProcessPool as error:
        raise InputError(
            "A worker process died, most often for lack of memory. What had finished is kept in "
            "the output folder: run the command again, with fewer --workers."
        ) from error


def worker_count(workers: int | None, gpu: bool = False) -> int:
    """By default one per core; but one in all where each would open the same GPU."""
    if workers is None:
        return 1 if gpu else int(joblib.cpu_count())
    check_count("workers", workers)
    if workers > MOST_WORKERS:
        raise InputError(f"workers is {workers:,}; the limit is {MOST_WORKERS:,}.")
    return workers


def finishing(
    jobs: Sequence[Job], description: str, workers: int | None = None, cluster: str | None = None
) -> Iterator[tuple[int, Any]]:
    """Each job's number and result, as soon as it has one."""
    gpu = any(job.arguments.get("device", "cpu") != "cpu" for job in jobs)
    workers = worker_count(workers, gpu)
    spread = cluster is not None or (workers > 1 and sum(not job.local for job in jobs) > 1)
    away = {n: packed for n, job in enumerate(jobs) if spread and (packed := _packed(n, job))}
    here = [n for n in range(len(jobs)) if n not in away]
    results: Iterator[tuple[int, Any]] = iter(())
    if cluster is not None and away:
        results = run_on_cluster([*away.values()], cluster, gpu)
    elif away:
        results = _in_processes([*away.values()], min(workers, len(away)))
    pending = [*away, *here]
    with progress.task(description, len(jobs)) as report:
        while pending:
            # Jobs start in order, so the first that are unfinished are the ones at work.
            at_work = [n for n in pending[:workers] if n in away] or pending[:1]
            labels = dict.fromkeys(jobs[n].label for n in at_work if jobs[n].label)
            report(len(jobs) - len(pending), "; ".join(labels))
            if (first := pending[0]) in away:
                number, result = next(results)
            else:
                number, result = _execute(first, jobs[first].function, **jobs[first].arguments)
            pending.remove(number)
            yield number, result
        next(results, None)  # let the workers go
