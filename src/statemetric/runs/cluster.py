"""The same jobs on Dask distributed. Results come back through the scheduler, not a shared disk."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from statemetric.errors import InputError, import_extra

CONNECT_SECONDS, WORKER_SECONDS = 5, 600


def run_on_cluster(
    execute: Callable[[int, Any], tuple[int, Any]], jobs: Mapping[int, Any], address: str
) -> Iterator[tuple[int, Any]]:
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
        on_gpu = {n for n, job in jobs.items() if job.arguments.get("device", "cpu") != "cpu"}
        if on_gpu and not any(worker["resources"].get("GPU") for worker in workers):
            raise InputError(
                f'No worker at {address} offers a GPU. Start one with --resources "GPU=1".'
            )
        futures = [
            client.submit(
                execute, n, job, pure=False, resources={"GPU": 1} if n in on_gpu else None
            )
            for n, job in jobs.items()
        ]
        try:
            for future in distributed.as_completed(futures, loop=client.loop):
                yield future.result()
                future.release()
        except (distributed.KilledWorker, distributed.CancelledError, OSError) as error:
            raise InputError(
                f"The cluster at {address} could not finish a run ({error}). Check that its "
                "scheduler is up and its workers have enough memory, then run the command again."
            ) from error
