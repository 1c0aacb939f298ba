"""What stands out in the measurements. The sentences describe, and predict no agent's return."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import combinations, product

from statemetric.errors import listed
from statemetric.inspection.measurement import Measurement, Series, latest, over_training, series_by
from statemetric.inspection.measuring import Measured
from statemetric.report.words import number
from statemetric.scores.controls import against_untrained
from statemetric.scores.markov import missing_memory
from statemetric.scores.probes import NEAR_CHANCE, PREDICTED, at_chance, skill

LOST, HELD = 2 / 3, 0.9  # shares of the largest effective rank
MANY_DORMANT, ALIKE = 0.25, 0.95
WIDE, ONE_RANK, ONE_RATIO = 8, 2.0, 1.5  # a layer this wide is down to a line below these
TARGETS = {"q_star": "Q*", "belief": "the belief", "reward": "the reward", "policy": "the policy"}
TARGETS |= {"action": "the action between two observations"}


def _rank(one: Measurement) -> float:
    return one.columns["effective_rank"] or 0.0


def _ratio(one: Measurement) -> float:
    return one.columns["participation_ratio"] or 0.0


def _share_left(series: Series) -> float:
    return _rank(series[-1]) / (max(map(_rank, series)) or 1)


def _names(found: Iterable[Measurement]) -> str:
    return listed((one.name for one in found), 6)


def _targets(names: Iterable[str]) -> str:
    return listed((TARGETS.get(name, name) for name in names), 6)


def _valued(scores: Mapping[str, object]) -> str:
    return listed((f"{name} ({number(value)})" for name, value in scores.items()), 6)


def _in_training(series: Series) -> Iterator[str]:
    last, peak = series[-1], max(map(_rank, series))
    name = last.series or "The representation"
    if peak and _share_left(series) < LOST:
        held = [one for one in series if _rank(one) >= HELD * peak][-1]
        shifted = _ratio(last) >= HELD * _ratio(held) > 0
        yield (
            f"{name} loses {1 - _rank(last) / _rank(held):.0%} of its dimensions after step "
            f"{held.step:,}: its effective rank falls from {_rank(held):.1f} to {_rank(last):.1f}."
        ) + " Its participation ratio is unchanged, so the cause is a growing mean." * shifted
    once = {t for one in series for t, p in one.probes.items() if skill(p, "linear") >= PREDICTED}
    if lost := _targets(t for t, probe in last.probes.items() if t in once and at_chance(probe)):
        yield f"{name} no longer predicts {lost} at step {last.step:,}, as it did earlier."


def _health(found: Series) -> Iterator[str]:
    if names := _names(one for one in found if one.scores["collapsed"]):
        yield f"Collapsed, with the same latent for every observation: {names}."
    for series in sorted(over_training(found), key=_share_left):
        yield from _in_training(series)
    final = latest(found)
    for own in series_by(final, lambda one: (one.layer, one.columns["units"])):
        low, high = min(own, key=_rank), max(own, key=_rank)
        if _rank(low) < LOST * _rank(high) and not low.scores["collapsed"]:
            yield (
                f"{low.name} has {1 - _rank(low) / _rank(high):.0%} fewer dimensions than "
                f"{high.name}: an effective rank of {_rank(low):.1f} against {_rank(high):.1f}."
            )
    narrow = [o for o in final if o.columns["units"] >= WIDE and _ratio(o) and _rank(o) < ONE_RANK]
    if names := _names(one for one in narrow if _ratio(one) < ONE_RATIO):
        yield f"The latents vary along little more than one direction in {names}."
    if names := _names(one for one in narrow if _ratio(one) >= ONE_RATIO):
        yield f"The latents stay close to their mean, as saturated units do, in {names}."
    shares = {one.name: one.columns["dormant"] for one in final if not one.shrunk}
    if many := {name: f"{share:.0%}" for name, share in shares.items() if share >= MANY_DORMANT}:
        yield f"Many units are dormant in {_valued(many)}."


def _probes(found: Series) -> Iterator[str]:
    final, nowhere = latest(found), []
    means = {o.name: mean for o in final if (mean := o.columns["probe_factors"]) is not None}
    if len(means) > 1 and max(means.values()) >= NEAR_CHANCE:
        ordered = dict(sorted(means.items(), key=lambda own: -own[1]))
        yield f"Mean linear probe score of the factors, best first: {_valued(ordered)}."
    for target in dict.fromkeys(name for one in final for name in one.probes):
        probes = {one: one.probes[target] for one in final if target in one.probes}
        best = max(probes, key=lambda one: probes[one]["linear"] or 0)
        weak = [one for one, probe in probes.items() if skill(probe, "linear") < NEAR_CHANCE]
        if all(at_chance(one.probes[target]) for one in found if target in one.probes):
            nowhere += [target] * (target != "policy")  # a random policy is no finding
        elif skill(probes[best], "linear") >= PREDICTED:
            source = _valued({best.name: probes[best]["linear"]})
            start = f"A linear probe predicts {_targets([target])} from {source}, but"
            if names := _names(one for one in weak if at_chance(probes[one])):
                yield f"{start} no probe does from {names}."
            if names := _names(one for one in weak if not at_chance(probes[one])):
                yield f"{start} only nearest neighbours do from {names}."
    if nowhere:
        yield f"Every probe of {_targets(nowhere)} is near chance. There may be too few samples."


def _memory(measured: Measured) -> Iterator[str]:
    found = measured.measurements
    lacking = {one.name: one.hidden for one in found if one.hidden}
    if measured.hidden:
        yield (
            f"{missing_memory(measured.hidden)} These observations need a recurrent network or a "
            "frame stack, perhaps with the past actions as inputs."
        )
        if lacking:
            yield f"The latents of {listed(lacking, 6)} do not make up for that."
    elif lacking:
        gain = next(iter(lacking.values()))
        yield (
            f"Part of the observed state is lost in {listed(lacking, 6)}: "
            f"{gain.in_words('latent')}{' in the first' * (len(lacking) > 1)}."
        )
    for control, one in product(found, repeat=2):
        if (control.control_of, control.layer) == (one.subject, one.layer):
            yield from filter(None, [against_untrained(one.name, one.scores, control.scores)])


def findings(measured: Measured) -> list[str]:
    found = [one for one in measured.measurements if one.control_of is None]
    final = set(latest(found))
    sentences = [
        f"The latents of {name} hold NaN or infinity, as when training diverges."
        for name in measured.diverged
    ]
    sentences += [*_memory(measured), *_health(found), *_probes(found)]
    if alike := {
        f"{a.name} and {b.name}": value
        for (i, a), (j, b) in combinations(enumerate(measured.measurements), 2)
        if {a, b} <= final and a.subject != b.subject
        if (value := measured.similarity[i][j]) is not None and value >= ALIKE
    }:
        sentences.append(f"Nearly the same geometry, by CKA: {_valued(alike)}.")
    return sentences or ["Nothing has collapsed, and no other score stands out."]
