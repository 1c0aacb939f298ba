"""From trials to each method's means, intervals and rank."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from statemetric.comparison.methods import ComparedMethod
from statemetric.comparison.ranges import ReturnRange
from statemetric.comparison.ranking import Ranking
from statemetric.comparison.trial import Trial, Trials
from statemetric.errors import InputError
from statemetric.scores.agreement import MEASURES
from statemetric.scores.intervals import SeedStatistics
from statemetric.scores.scoring import MEASURERS, REFERENCES

AVERAGED = (*MEASURES, "spearman_cap", "within_between", "share_below_bound", "window")
KEPT = ("estimate", "residual", "bounds")  # the same for every seed


class Estimate(NamedTuple):
    mean: float | None = None
    interval: list[float] | None = None  # as `SeedStatistics` gives it
    by_seed: Sequence[float] = ()


@dataclass(frozen=True, eq=False)
class MethodResult:
    name: str
    summary: str
    role: str | None
    scores: dict[str, Any]  # as `score` gives them, averaged over seeds
    trained_on: str | None
    experience: str
    distance: str
    collapsed: bool
    notes: list[str]
    curves: Sequence[Sequence[float]] = ()  # per seed, the mean of its runs
    learning: Estimate = Estimate()  # noqa: RUF009
    unseen: Estimate = Estimate()  # noqa: RUF009
    final: Estimate = Estimate()  # noqa: RUF009
    rank: int | None = None
    ahead_of: Sequence[str] = ()
    offline: Mapping[str, Estimate] = field(default_factory=dict)  # what ranks it without agents

    @property
    def has_curve(self) -> bool:
        return any(len(curve) > 1 for curve in self.curves)

    def estimates(self) -> dict[str, Estimate]:
        by_agents = {"learning": self.learning, "unseen": self.unseen, "return": self.final}
        return {**by_agents, **self.offline}

    def training(self) -> dict[str, Any]:
        return {k: getattr(self, k) for k in ("trained_on", "experience", "distance", "collapsed")}

    def to_dict(self) -> dict[str, Any]:
        found = self.scores | self.training() | {"notes": self.notes}
        for key, (mean, interval, by_seed) in self.estimates().items():
            own = "returns" if key == "return" else f"{key}_by_seed"
            found |= {key: mean, f"{key}_interval": interval, own: list(by_seed)}
        found["curves"] = list(self.curves)
        return found | {"rank": self.rank, "ahead_of": list(self.ahead_of)}


def _mean(values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return float(np.mean(known)) if known else None


def _averaged(values: Sequence[Any]) -> Any:
    """Nested dicts of numbers, key by key. What only some seeds have, such as a reason, is left
    to the notes."""
    first = values[0]
    if isinstance(first, dict):
        keys = (key for key in first if all(key in own for own in values))
        return {key: _averaged([own[key] for own in values]) for key in keys}
    return first if isinstance(first, str) or len(set(values)) == 1 else _mean(values)


def _scored(name: str, method: ComparedMethod, trials: Sequence[Trial]) -> MethodResult:
    scores, first = [trial.scores for trial in trials], trials[0]
    means: dict[str, Any] = {}
    for score in filter(first.scores.__contains__, (*REFERENCES, "dci")):
        own = first.scores[score]
        keys = [key for key in own if score == "dci" or key in AVERAGED]
        means[score] = {key: _mean([s.get(score, {}).get(key) for s in scores]) for key in keys}
        means[score] |= {key: own[key] for key in KEPT if key in own}
        if "reason" in own and means[score]["pearson"] is None:
            means[score]["reason"] = own["reason"]
    if "mig" in first.scores:
        means["mig"] = _mean([s["mig"] for s in scores])
    means |= {score: _averaged([s[score] for s in scores]) for score in MEASURERS}
    notes = dict.fromkeys(note for t in trials for note in (*t.notices, *t.scores["notes"]))
    training = first.trained_on, first.experience, first.distance
    collapsed = any(s["collapsed"] for s in scores)
    return MethodResult(name, method.summary, method.role, means, *training, collapsed, [*notes])


def _estimates(runs: Mapping[str, ArrayLike], possible: ReturnRange) -> dict[str, Estimate]:
    """Each method's values are (seeds, runs for each seed)."""
    if not (table := np.array([*runs.values()])).size:
        return dict.fromkeys(runs, Estimate())
    statistics, by_seed = SeedStatistics.of([*table]), table.mean(2)
    bounds = possible.around(by_seed)
    means = np.clip(statistics.means, *bounds).tolist()  # against rounding
    found = map(Estimate, means, statistics.intervals(bounds), by_seed.tolist())
    return dict(zip(runs, found, strict=True))


def ranked(
    methods: Mapping[str, ComparedMethod], trials: Trials, possible: ReturnRange
) -> tuple[list[MethodResult], Ranking | None]:
    """Best first. There is no ranking if no agent ran."""
    found = {name: _scored(name, methods[name], own) for name, own in trials.items()}
    first = next(iter(trials.values()))[0]
    if not first.curves.size:
        return list(found.values()), None
    scoring = {t.own_scores: name for name, own in trials.items() for t in own}
    if len(scoring) > 1:
        raise InputError(
            f'Your agent yielded numbers for "{scoring[True]}" and policies for '
            f'"{scoring[False]}", which cannot be ranked together. Yield one kind throughout.'
        )
    learning = {name: [t.curves.mean(1) for t in own] for name, own in trials.items()}
    unseen = {name: [t.unseen for t in own] for name, own in trials.items()}
    ranking = Ranking.of(learning, unseen if first.unseen.size else None)
    finals = {name: [t.curves[:, -1] for t in own] for name, own in trials.items()}
    areas, ends = _estimates(learning, possible), _estimates(finals, possible)
    elsewhere = _estimates(unseen, possible._replace(best=None))  # it starts in any state
    for name, own in trials.items():
        found[name] = replace(
            found[name],
            curves=[trial.curves.mean(0).tolist() for trial in own],
            learning=areas[name],
            unseen=elsewhere[name],
            final=ends[name],
            rank=ranking.ranks[name],
            ahead_of=ranking.beaten_by(name),
        )
    return [found[name] for name in ranking.ranks], ranking
