"""The same jobs on Dask distributed. Results come back through the scheduler, not a shared disk."""

import pickle
import threading
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import is_dataclass
from functools import partial
from typing import Any

import cloudpickle

from statemetric.errors import InputError, import_extra

CONNECT_SECONDS, WORKER_SECONDS = 5, 600
# Jobs seed the process's global generators, so a worker's threads must take turns.
_ONE_JOB_AT_A_TIME = threading.Lock()


def _execute(function: Callable[..., Any], own: bytes, /, **shared: Any) -> Any:
    with _ONE_JOB_AT_A_TIME:
        return function(**pickle.loads(own), **shared)  # our own bytes


def _submitted(client: Any, jobs: Sequence[partial[Any]], gpu: bool) -> list[Any]:
    """An argument that several jobs share, such as the buffer, is sent once.

    It goes as a task and not by `scatter`, so that it outlives the worker that holds it.
    """
    given = [v for job in jobs for v in job.keywords.values() if is_dataclass(v)]
    uses = Counter(map(id, given))
    common = {id(value): value for value in given if uses[id(value)] > 1}
    sent = {i: client.submit(pickle.loads, cloudpickle.dumps(v)) for i, v in common.items()}
    futures, options = [], {"pure": False, "resources": {"GPU": 1} if gpu else None}
    for job in jobs:
        shared = {k: sent[id(v)] for k, v in job.keywords.items() if id(v) in sent}
        own = cloudpickle.dumps({k: v for k, v in job.keywords.items() if k not in shared})
        function = partial(job.func, *job.args)
        futures.append(client.submit(_execute, function, own, **options, **shared))
    return futures


def run_on_cluster(jobs: Sequence[partial[Any]], address: str, gpu: bool) -> Iterator[Any]:
    """Each job's result, once. The scheduler hands a lost worker's jobs to another."""
    distributed = import_extra("distributed", "cluster")
    try:
        client = distributed.Client(
            address, timeout=CONNECT_SECONDS, set_as_default=False, direct_to_workers=False
        )
    except (OSError, ValueError) as error:
        raise InputError(
            f"No Dask scheduler answers at {address} ({error}). "
            "Start one with `dask scheduler`, and give the address that it prints."
        ) from error
    with client:
        try:
            client.wait_for_workers(1, timeout=WORKER_SECONDS)
        except TimeoutError as error:
            raise InputError(f"No worker joined {address}. Run `dask worker {address}`.") from error
        workers = client.scheduler_info(n_workers=-1)["workers"].values()
        if gpu and not any(worker["resources"].get("GPU") for worker in workers):
            raise InputError(
                f'No worker at {address} offers a GPU. Start one with --resources "GPU=1".'
            )
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            futures = _submitted(client, jobs, gpu)
        try:
            for future in distributed.as_completed(futures, loop=client.loop):
                yield future.result()
                future.release()
        except ModuleNotFoundError as error:
            raise InputError(
                f"A worker at {address} cannot import what a run needs ({error}). Install it on "
                "every worker, or put it on their PYTHONPATH, then run the command again."
            ) from error
        except (distributed.KilledWorker, distributed.CancelledError, OSError) as error:
            raise InputError(
                f"The cluster at {address} could not finish a run ({error}). Check that its "
                "scheduler is up and its workers have enough memory, then run the command again."
            ) from error
