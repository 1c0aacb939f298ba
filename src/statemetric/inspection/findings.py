"""What the scores show, in sentences. They describe, and do not say how an agent would do."""

from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import Any

from statemetric.errors import listed
from statemetric.inspection.rows import Row, latest, over_training
from statemetric.report.words import number
from statemetric.scores.probes import READABLE, UNREADABLE, skill

LOST, HELD = 2 / 3, 0.9  # shares of the largest effective rank
MANY_DORMANT, ALIKE = 0.25, 0.95
WIDE, ONE_RANK, ONE_RATIO = 8, 2.0, 1.5  # a layer this wide is down to a line below these
OFFSET = " Its participation ratio holds, so it is the mean that grew beside the spread."
TARGETS = {"q_star": "Q*", "reward": "the reward", "action": "the action"}


def _rank(row: Row) -> float:
    return row.scores["health"]["effective_rank"] or 0.0


def _ratio(row: Row) -> float:
    return row.scores["health"]["participation_ratio"] or 0.0


def _share_left(series: Sequence[Row]) -> float:
    return _rank(series[-1]) / (max(map(_rank, series)) or 1)


def _unreadable(probe: dict[str, Any] | None) -> bool:
    return probe is not None and skill(probe, "linear", "nearest") < UNREADABLE


def _lost(before: Row, after: Row) -> list[str]:
    """The targets that could be read, and no longer can."""
    return [
        TARGETS.get(name, name)
        for name, probe in before.probes.items()
        if skill(probe, "linear") >= READABLE and _unreadable(after.probes.get(name))
    ]


def _in_training(series: Sequence[Row]) -> Iterator[str]:
    last, peak = series[-1], max(series, key=_rank)
    name = last.series or "The representation"
    if _rank(peak) and _share_left(series) < LOST:
        held = [row for row in series if _rank(row) >= HELD * _rank(peak)][-1]
        yield (
            f"{name} loses {1 - _rank(last) / _rank(held):.0%} of its dimensions after step "
            f"{held.step:,}: its effective rank falls from {_rank(held):.1f} to {_rank(last):.1f}."
        ) + OFFSET * (_ratio(last) >= HELD * _ratio(held) > 0)
    if lost := dict.fromkeys(target for row in series for target in _lost(row, last)):
        yield f"{name} no longer shows {listed(lost, 6)} at step {last.step:,}, as it once did."


def _between_subjects(rows: Sequence[Row]) -> Iterator[str]:
    """The same layer in subjects whose names say nothing of training."""
    alike: dict[object, list[Row]] = {}
    for row in rows:
        alike.setdefault((row.layer, row.scores["health"]["units"]), []).append(row)
    for own in alike.values():
        low, high = min(own, key=_rank), max(own, key=_rank)
        if _rank(low) < LOST * _rank(high) and not low.scores["collapsed"]:
            yield (
                f"{low.name} has {1 - _rank(low) / _rank(high):.0%} fewer dimensions than "
                f"{high.name}: an effective rank of {_rank(low):.1f} against {_rank(high):.1f}."
            )


def _has_rank_one(row: Row) -> bool:
    return row.scores["health"]["units"] >= WIDE and _ratio(row) > 0 and _rank(row) < ONE_RANK


def _health(rows: Sequence[Row]) -> Iterator[str]:
    if collapsed := [row.name for row in rows if row.scores["collapsed"]]:
        yield f"Collapsed, with the same latent for every observation: {listed(collapsed, 6)}."
    for series in sorted(over_training(rows), key=_share_left):
        yield from _in_training(series)
    yield from _between_subjects(latest(rows))
    narrow = list(filter(_has_rank_one, latest(rows)))
    if lines := [row.name for row in narrow if _ratio(row) < ONE_RATIO]:
        yield f"The latents vary along little more than one direction in {listed(lines, 6)}."
    if still := [row.name for row in narrow if _ratio(row) >= ONE_RATIO]:
        yield f"The latents hardly leave their mean, as saturated units do, in {listed(still, 6)}."
    shares = ((row, row.scores["health"]["dormant"]) for row in latest(rows))
    if many := [f"{row.name} ({share:.0%})" for row, share in shares if share >= MANY_DORMANT]:
        yield f"Many units are dormant in {listed(many, 6)}."


def _kept(every: Sequence[Row]) -> Iterator[str]:
    rows = latest(every)
    means = [(mean, row.name) for row in rows if (mean := row.figures["probe_factors"]) is not None]
    if means[1:] and max(means)[0] >= UNREADABLE:
        best, *others = (f"{n} ({number(m)})" for m, n in sorted(means, key=lambda own: -own[0]))
        yield f"Linear probes read the factors best from {best}, then {listed(others, 3)}."
    nowhere = []
    for target in dict.fromkeys(name for row in rows for name in row.probes):
        probed = [row for row in rows if target in row.probes]
        blind = [row.name for row in probed if _unreadable(row.probes[target])]
        weak = [row.name for row in probed if skill(row.probes[target], "linear") < UNREADABLE]
        top = max(probed, key=lambda row: row.probes[target]["linear"])
        if all(_unreadable(row.probes[target]) for row in every if target in row.probes):
            nowhere.append(TARGETS.get(target, target))
        elif weak and skill(top.probes[target], "linear") >= READABLE:
            name = TARGETS[target].capitalize() if target in TARGETS else target
            lacks = {"not from": blind, "not linearly from": [n for n in weak if n not in blind]}
            but = ", and ".join(f"{how} {listed(own, 4)}" for how, own in lacks.items() if own)
            best = number(top.probes[target]["linear"])
            yield f"{name} can be read from {top.name} ({best}), but {but}."
    if nowhere:
        yield f"No probe reads {listed(nowhere, 6)}. That may be for want of rows."


def _alike(rows: Sequence[Row], similarity: Sequence[Sequence[float | None]]) -> Iterator[str]:
    final = set(map(id, latest(rows)))
    pairs = [
        f"{a.name} and {b.name} ({number(value)})"
        for (i, a), (j, b) in combinations(enumerate(rows), 2)
        if {id(a), id(b)} <= final and a.subject != b.subject
        if (value := similarity[i][j]) is not None and value >= ALIKE
    ]
    if pairs:
        yield f"Nearly the same geometry: {listed(pairs, 4)}."


def findings(
    rows: Sequence[Row], similarity: Sequence[Sequence[float | None]], diverged: Sequence[str]
) -> list[str]:
    found = [*diverged, *_health(rows), *_kept(rows), *_alike(rows, similarity)]
    return found or ["Nothing stands out in these scores."]
