"""Jobs whose results are plain data, kept so that none runs twice on the same code."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from statemetric.errors import notice
from statemetric.files.archives import check_version
from statemetric.files.atomic import write_json
from statemetric.identity import code_version, digest, is_hashed_whole, library_versions
from statemetric.runs.jobs import Job, finishing

FORMAT_VERSION = 1


def _record(path: Path) -> dict[str, Any]:
    try:
        record = json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError):
        return {}
    if not isinstance(record, dict) or "result" not in record:
        return {}
    check_version(path, record.get("format_version"), FORMAT_VERSION)
    return record


def run_jobs(
    jobs: Sequence[Job],
    description: str,
    *,
    store: Path | None = None,
    workers: int | None = None,
    cluster: str | None = None,
) -> list[Any]:
    """The results, in the jobs' order. A `store` keeps each as JSON, under the code's version.

    A job whose arguments hold a user's code is run again.
    """
    paths, results, code = [], [None] * len(jobs), code_version()
    if store:
        if stale := sum(r.get("code") != code for r in map(_record, store.glob("*.json")) if r):
            notice(f"{stale} runs in {store} are of another version of the code, and are not used.")
        shared = code, library_versions()
        keys = ((shared, j.function.__module__, j.function.__name__, j.arguments) for j in jobs)
        paths = [store / f"{digest(key)}.json" for key in keys]
        reusable = (is_hashed_whole(job.arguments) for job in jobs)
        records = (_record(path) if ok else {} for path, ok in zip(paths, reusable, strict=True))
        results = [record["result"] if record.get("code") == code else None for record in records]
    pending = [number for number, result in enumerate(results) if result is None]
    if reused := len(jobs) - len(pending):
        notice(f"{reused} of {len(jobs)} runs are already in {store}, and are not repeated.")
    for done, result in finishing([jobs[n] for n in pending], description, workers, cluster):
        number = pending[done]
        results[number] = result
        if store:
            arguments = json.loads(
                json.dumps(jobs[number].arguments, default=lambda value: type(value).__name__)
            )
            record = {"format_version": FORMAT_VERSION, "code": code, "arguments": arguments}
            write_json(paths[number], record | {"result": result})
    return results
