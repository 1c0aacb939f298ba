"""`benchmark`: a request for each environment, their comparisons, and the aggregate."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from statemetric import progress
from statemetric.agents.user import AgentFunction
from statemetric.comparison.duration import announce
from statemetric.comparison.main import run
from statemetric.comparison.methods import Methods, by_name
from statemetric.comparison.outputs import folder_names
from statemetric.comparison.ranges import return_range
from statemetric.comparison.request import Request
from statemetric.comparison.result import Comparison
from statemetric.envs.finite import env_name
from statemetric.errors import InputError, check_choice
from statemetric.files import atomic
from statemetric.identity import digest
from statemetric.report.exports import vector
from statemetric.runs.folder import TASK, claimed
from statemetric.suite import tables
from statemetric.suite.aggregate import Aggregate, Values
from statemetric.suite.figures import FIGURES
from statemetric.suite.result import FORMAT_VERSION, KIND, Benchmark

ARGUMENTS = [field.name for field in fields(Request)]
SHARED = ("seeds", "seed", "workers", "cluster", "out", "resume", "force", "_command")
LATEX = {"table.tex": "overview", "improvement.tex": "improvement", "returns.tex": "environments"}
DRAWINGS = [f"{name}.{suffix}" for name in FIGURES for suffix in ("svg", "pdf")]
Ranges = dict[str, list[float]]


def benchmark(
    envs: Mapping[str, Any] | Sequence[Any],
    methods: Methods | None = None,
    *,
    agent: AgentFunction | None = None,
    seeds: int | None = None,
    measure: str = "learning",
    score_ranges: Mapping[str, Sequence[float]] | None = None,
    out: atomic.PathLike | None = None,
    force: bool = False,
    **arguments: Any,
) -> Benchmark:
    """Compare methods in several environments, and aggregate their normalised scores.

    Args:
        envs: A list, or a dict by name, of what `compare` takes as `env`. An entry may instead be
            a dict of `compare`'s arguments for that environment alone, with its `env`.
        methods: As `compare` takes them.
        agent: A generator function that trains your agent in place of ours, as in `compare`.
        seeds: The encoders per method and environment: by default 6, and 3 with large images.
        measure: What is scored: "learning", the area under the learning curve, or the final
            "return".
        score_ranges: By environment, the returns that become 0 and 1. By default those are a
            random policy's and the best possible or, where that is unknown, the best seed's.
        out: A folder for the report, the tables, and each environment's comparison.
        force: Replace another task's results in `out`, and files there that are not ours.
        **arguments: Any others of `compare`, such as `pixels`, `cluster` or `callback`.

    Returns:
        Each environment's comparison, the normalised scores, and their aggregate.
    """
    check_choice("measure", measure, tables.MEASURES)
    for key in arguments:
        check_choice("argument", key, ARGUMENTS[1:] if key[0] == "_" else ARGUMENTS[1:-1])
    named, command = _by_name(envs), arguments.pop("_command", None)
    if arguments.get("buffer") is not None and len(named) > 1:
        raise InputError(
            "A buffer belongs to one environment. Leave it out, or in sm.benchmark give each its "
            'own: {"name": {"env": ..., "buffer": ...}}.'
        )
    ranges = _checked_ranges(score_ranges or {}, named)
    if isinstance(methods, Iterator):
        methods = by_name(methods)
    shared = arguments | {"methods": methods, "agent": agent, "seeds": seeds, "force": force}
    folders = {name: f"environments/{stem}" for name, stem in folder_names(named).items()}
    requests = {
        name: _request(name, entry, shared | {"out": out and Path(out, folders[name])})
        for name, entry in named.items()
    }
    fewest, comparisons = min(request.n_seeds for request in requests.values()), {}
    for request in requests.values():
        request.n_seeds = fewest
    with ExitStack() as stack:
        write = None if out is None else stack.enter_context(_outputs(Path(out), requests, force))
        announce([*requests.values()])
        with progress.task("Environments:", len(requests)) as report:
            for done, (name, request) in enumerate(requests.items()):
                report(done, name)
                comparisons[name] = run(request, announced=True, name=name)
        ranges = {
            n: ranges.get(n) or _range(r, comparisons[n], measure) for n, r in requests.items()
        }
        result = _aggregated(comparisons, measure, ranges)
        if write and out is not None:
            result = replace(result, report=Path(out, "report.html"))
            write(result, result._page(folders, command))
        return result


def _by_name(envs: Any) -> dict[str, Any]:
    """In a list, an environment goes by its id."""
    if isinstance(envs, str) or not isinstance(envs, Mapping | Sequence) or not envs:
        raise InputError(f"envs must be a list or a dict of environments, not {envs!r:.60}.")
    if isinstance(envs, Mapping):
        pairs = [(str(name), entry) for name, entry in envs.items()]
    else:
        given = (entry.get("env") if isinstance(entry, Mapping) else entry for entry in envs)
        names = (env_name(env) if hasattr(env, "unwrapped") else f"{env!s:.100}" for env in given)
        pairs = list(zip(names, envs, strict=True))
    found: dict[str, Any] = {}
    for name, entry in pairs:
        if name in found:
            raise InputError(f'Two environments are called "{name}". Give each a name of its own.')
        found[name] = entry
    return found


def _checked_ranges(given: Mapping[str, Any], names: Mapping[str, Any]) -> Ranges:
    ranges = {}
    for name, ends in given.items() if isinstance(given, Mapping) else [(given, None)]:
        check_choice("environment in score_ranges", name, names)
        try:
            low, high = ranges[name] = [float(end) for end in ends]
        except (TypeError, ValueError):
            low = high = 0.0
        if not -np.inf < low < high < np.inf:
            raise InputError(f"score_ranges[{name!r}] must be (low, high), not {ends!r:.60}.")
    return ranges


def _request(name: str, entry: Any, shared: dict[str, Any]) -> Request:
    own = dict(entry) if isinstance(entry, Mapping) else {"env": entry}
    try:
        for key in own:
            check_choice("argument", key, (known for known in ARGUMENTS if known not in SHARED))
        if own.get("env") is None:
            raise InputError('It has no environment. Give one, in a dict as "env".')
        return Request(**shared | own)
    except InputError as error:
        raise InputError(f"{name}: {error}") from error


def _by_seed(comparison: Comparison, measure: str) -> dict[str, Values]:
    return {m.name: np.array(m.estimates()[measure].by_seed) for m in comparison._results}


def _range(request: Request, comparison: Comparison, measure: str) -> list[float]:
    """A user's own numbers have no baseline, so they run from the worst seed to the best."""
    values = np.array([*_by_seed(comparison, measure).values()])
    low = comparison.yardsticks.get("random_policy", float(values.min()))
    best = return_range(request.task).best if request.task and comparison.yardsticks else None
    if best is not None and best > low:
        return [low, best]
    # Where nothing learned, the best seed may be barely above a random policy, or below it.
    return [low, low + (float(np.abs(values - low).max()) or 1.0)]


def _aggregated(comparisons: dict[str, Comparison], measure: str, ranges: Ranges) -> Benchmark:
    """Of the methods that ran in every environment."""
    values = {env: _by_seed(own, measure) for env, own in comparisons.items()}
    low, high = np.array([*ranges.values()]).T
    scores, skipped = {}, {}
    for name in dict.fromkeys(n for own in comparisons.values() for n in own.methods | own.skipped):
        if lacking := [env for env, own in values.items() if name not in own]:
            why = comparisons[lacking[0]].skipped.get(name, "")
            skipped[name] = f"It did not run in {lacking[0]}. {why}".strip()
        else:
            scores[name] = (np.column_stack([v[name] for v in values.values()]) - low) / (
                high - low
            )
    if not scores:
        reasons = (f"{name}: {why}" for name, why in skipped.items())
        raise InputError(" ".join(["No method ran in every environment.", *reasons]))
    aggregate = Aggregate.of(scores)
    settings = {
        "measure": measure,
        "seeds": next(iter(comparisons.values())).settings["seeds"],
        "score_ranges": ranges,
        "intervals": tables.BOOTSTRAP,
        "thresholds": aggregate.thresholds.tolist(),
    }
    verdict, scores = tables.verdict(aggregate, comparisons), {n: scores[n] for n in aggregate.iqm}
    found = verdict, aggregate.to_dict(), scores, comparisons, skipped, settings
    return Benchmark(*found, None, aggregate)


@contextmanager
def _outputs(
    out: Path, requests: Mapping[str, Request], force: bool
) -> Iterator[Callable[[Benchmark, str], None]]:
    """Hold the folder for these environments. A later run may add others."""
    inputs = [given for request in requests.values() for given in (request.env, request.buffer)]
    for name in ("report.html", "results.json", "table.csv", TASK, *LATEX, *DRAWINGS):
        atomic.check_output(out / name, KIND, force=force, inputs=inputs)
    atomic.check_output(out / "environments", folder=True)

    def write(result: Benchmark, page: str) -> None:
        atomic.write_html(out / "report.html", page, KIND)
        data = {"format_version": FORMAT_VERSION} | result.to_dict()
        atomic.write_json(out / "results.json", data, KIND)
        atomic.write_text(out / "table.csv", result.to_csv())
        for name, table in LATEX.items():
            atomic.write_text(out / name, result.to_latex(table))
        for path in map(out.joinpath, DRAWINGS):
            with atomic.atomic_file(path) as file:
                file.write(vector(result.figure(path.stem), path.suffix[1:], KIND))

    task = {
        f'environment "{name}"': f"{r.describe()['environment']} ({digest(r.identify())[:8]})"
        for name, r in requests.items()
    }
    with claimed(out, KIND, task, "environments/*/trials/trial-*", force):
        yield write
