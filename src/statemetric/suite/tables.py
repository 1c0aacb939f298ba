"""A benchmark in text: its three tables, their legends, and the verdict."""

from collections.abc import Mapping

from statemetric.comparison.result import Comparison
from statemetric.comparison.tables import MEANINGS, each_seed
from statemetric.comparison.verdict import UNLEARNED
from statemetric.report.words import amount, joined, number, span
from statemetric.scores import intervals
from statemetric.suite.aggregate import INTERVAL, RESAMPLES, Aggregate, Bootstrapped, Values

Rows = list[list[str]]
Comparisons = Mapping[str, Comparison]
MEASURES = {"learning": "the area under the learning curve", "return": "the final return"}
BOOTSTRAP = (
    f"{INTERVAL}: percentiles of {RESAMPLES:,} resamples of the seeds within each environment. "
    "With few seeds and environments it is too narrow."
)


def _span(found: Bootstrapped) -> str:
    """Where every resample gives one value, the bootstrap says nothing of the error."""
    return "no spread" if len({*(found.interval or ())}) == 1 else span(found.interval)


def _with_span(found: Bootstrapped) -> str:
    return number(found.value) + f" ({_span(found)})" * bool(found.interval)


def overview(aggregate: Aggregate, scores: Mapping[str, Values], envs: Comparisons) -> Rows:
    rows = (
        [name, number(iqm.value), _span(iqm), *map(number, scores[name].mean(0))]
        for name, iqm in aggregate.iqm.items()
    )
    return [["method", "IQM", INTERVAL, *envs], *rows]


def improvements(aggregate: Aggregate) -> Rows:
    names, pairs = list(aggregate.iqm), aggregate.improvement
    rows = (
        [a, *(number(None) if a == b else _with_span(pairs[a, b]) for b in names)] for a in names
    )
    return [[f"probability of improvement ({INTERVAL})", *names], *rows]


def environments(comparisons: Comparisons, measure: str) -> Rows:
    other = next(key for key in MEASURES if key != measure)
    rows = [["environment", "method", measure, intervals.INTERVAL, "seeds", other]]
    for env, comparison in comparisons.items():
        for m in comparison._results:
            (mean, interval, by_seed), beside = (m.estimates()[key] for key in (measure, other))
            cells = amount(mean), span(interval), each_seed(by_seed), amount(beside.mean)
            rows.append([env, m.name, *cells])
    return rows


def legends(measure: str, ranges: Mapping[str, list[float]]) -> dict[str, str]:
    scales = ", ".join(f"{span(own)} in {env}" for env, own in ranges.items())
    return {
        "overview": f"A score is {MEASURES[measure]}, where 0 to 1 stands for {scales}. IQM: the "
        f"mean of the middle half of all runs; beside it are each environment's means. {BOOTSTRAP}",
        "improvement": "The chance that a run of the row's method scores above one of the "
        "column's, in an environment picked at random. A tie counts half.",
        "environments": f"In each environment's own unit. Learning: {MEANINGS['learning']}. "
        f"{intervals.INTERVAL}: {MEANINGS[intervals.INTERVAL]}.",
    }


def verdict(aggregate: Aggregate, comparisons: Comparisons) -> str:
    """Only each environment's own test is quoted as significant, since the bootstrap is liberal."""
    roles = {m.name: m.role for own in comparisons.values() for m in own._results}
    names = [name for name in aggregate.iqm if roles[name] != "oracle"] or [*aggregate.iqm]
    best, *others = names
    iqm, count = aggregate.iqm[best], len(comparisons)
    interval = f" ({INTERVAL}: {_span(iqm)})" * bool(iqm.interval)
    level = [name for name in others if aggregate.iqm[name].value == iqm.value]
    has = f"{joined([best, *level])} share" if level else f"{best} has"
    parts = [f"{has} the highest interquartile mean, {number(iqm.value)}{interval}."]
    raws = [name for name in others if roles[name] == "raw"]
    if rivals := list(dict.fromkeys([*others[:1], *raws])):
        chances = [f"{number(aggregate.improvement[best, n].value)} over {n}" for n in rivals]
        whose = f"{best}'s" if level else "Its"
        parts.append(f"{whose} probability of improvement is {joined(chances)}.")
        beaten = [name for own in comparisons.values() for name in own.methods[best]["ahead_of"]]
        wins = joined([f"of {name} in {beaten.count(name)}" for name in rivals])
        parts.append(f"It is clearly ahead {wins} of the {count} environments.")
    for oracle in (name for name in aggregate.iqm if name not in names):
        parts.append(f"Agents on the true state get {number(aggregate.iqm[oracle].value)}.")
    if failed := [env for env, own in comparisons.items() if own.verdict.startswith(UNLEARNED)]:
        parts.append(f"{UNLEARNED} in {joined(failed)}.")
    return " ".join(parts)
