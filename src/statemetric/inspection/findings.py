"""What stands out in the measurements. `report/findings.py` has each kind's sentence."""

from collections.abc import Iterator
from itertools import combinations

from statemetric.inspection.measuring import Measured
from statemetric.report.findings import Finding
from statemetric.scores.measurement import Measurement, Series, latest, over_training
from statemetric.scores.probes import NEAR_CHANCE, PREDICTED
from statemetric.scores.probing import Probe

LOST, HELD = 2 / 3, 0.9  # shares of the largest effective rank
MANY_DORMANT, ALIKE = 0.25, 0.95
WIDE, ONE_RANK, ONE_RATIO = 8, 2.0, 1.5  # a layer this wide is down to a line below these


def _rank(one: Measurement) -> float:
    return one.health.effective_rank or 0.0


def _ratio(one: Measurement) -> float:
    return one.health.participation_ratio or 0.0


def _share_left(series: Series) -> float:
    return _rank(series[-1]) / (max(map(_rank, series)) or 1)


def _at_chance(probe: Probe | None) -> bool:
    return probe is not None and probe.skill("linear", "nearest") < NEAR_CHANCE


def _ranks(high: Measurement, low: Measurement) -> dict[str, float]:
    return {"high": _rank(high), "low": _rank(low), "loss": 1 - _rank(low) / _rank(high)}


def _in_training(series: Series) -> Iterator[Finding]:
    last, peak = series[-1], max(map(_rank, series))
    name = last.series or "The representation"
    if peak and _share_left(series) < LOST:
        held = [one for one in series if _rank(one) >= HELD * peak][-1]
        kind = "mean_grows" if _ratio(last) >= HELD * _ratio(held) > 0 else "rank_falls"
        yield Finding(kind, {"name": name, "step": held.step} | _ranks(held, last))
    once = (t for one in series for t, p in one.probes.items() if p.skill("linear") >= PREDICTED)
    if lost := [target for target in dict.fromkeys(once) if _at_chance(last.probes.get(target))]:
        yield Finding("forgets", {"name": name, "step": last.step, "targets": lost})


def _health(found: Series) -> Iterator[Finding]:
    if collapsed := [one.name for one in found if one.collapsed]:
        yield Finding("collapsed", {"names": collapsed})
    for series in sorted(over_training(found), key=_share_left):
        yield from _in_training(series)
    final, comparable = latest(found), dict[object, list[Measurement]]()
    for one in final:
        comparable.setdefault((one.layer, one.health.units), []).append(one)
    for own in comparable.values():
        low, high = min(own, key=_rank), max(own, key=_rank)
        if _rank(low) < LOST * _rank(high) and not low.collapsed:
            yield Finding("lower_rank", {"name": low.name, "other": high.name} | _ranks(high, low))
    narrow = [o for o in final if o.health.units >= WIDE and _ratio(o) and _rank(o) < ONE_RANK]
    if lines := [one.name for one in narrow if _ratio(one) < ONE_RATIO]:
        yield Finding("one_direction", {"names": lines})
    if saturated := [one.name for one in narrow if _ratio(one) >= ONE_RATIO]:
        yield Finding("saturated", {"names": saturated})
    if many := {o.name: o.health.dormant for o in final if o.health.dormant >= MANY_DORMANT}:
        yield Finding("dormant", {"shares": many})


def _probes(found: Series) -> Iterator[Finding]:
    final, nowhere = latest(found), []
    means = {o.name: mean for o in final if (mean := o.all_probes.factor_mean) is not None}
    if len(means) > 1 and max(means.values()) >= NEAR_CHANCE:
        yield Finding("factors", {"scores": dict(sorted(means.items(), key=lambda own: -own[1]))})
    for target in dict.fromkeys(name for one in final for name in one.probes):
        probes = {one.name: one.probes[target] for one in final if target in one.probes}
        best = max(probes, key=lambda name: probes[name].linear or 0)
        weak = [name for name, probe in probes.items() if probe.skill("linear") < NEAR_CHANCE]
        if all(_at_chance(one.probes[target]) for one in found if target in one.probes):
            nowhere.append(target)
        elif probes[best].skill("linear") >= PREDICTED:
            facts = {"targets": [target], "scores": {best: probes[best].linear}}
            if absent := [name for name in weak if _at_chance(probes[name])]:
                yield Finding("absent", facts | {"names": absent})
            if nonlinear := [name for name in weak if name not in absent]:
                yield Finding("nonlinear", facts | {"names": nonlinear})
    if nowhere:
        yield Finding("at_chance", {"targets": nowhere})


def findings(measured: Measured) -> list[Finding]:
    found, final = measured.measurements, set(latest(measured.measurements))
    pairs = {
        f"{a.name} and {b.name}": value
        for (i, a), (j, b) in combinations(enumerate(found), 2)
        if {a, b} <= final and a.subject != b.subject
        if (value := measured.similarity[i][j]) is not None and value >= ALIKE
    }
    diverged = [Finding("diverged", {"name": name}) for name in measured.diverged]
    alike = [Finding("alike", {"scores": pairs})] if pairs else []
    return [*diverged, *_health(found), *_probes(found), *alike] or [Finding("nothing", {})]
