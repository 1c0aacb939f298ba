"""Which of some representations to try first where no agent runs, or why the data cannot say."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import starmap
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from statemetric.errors import listed
from statemetric.report.readings import MEASURES
from statemetric.report.words import number, span
from statemetric.scores.episodes import interval
from statemetric.scores.evidence import RELIABILITY, Evidence
from statemetric.scores.values import HORIZON

Values = NDArray[np.float64]  # (seeds, groups of episodes)
RISK = 0.05  # of any false difference in one table
LEAST_LEAD = 0.05  # over a control; less is no ground for advice, however significant
DEMONSTRATED = 0.25  # a smaller lead of the policy probe yields to the value score, if that has one
LEAST_RIGHT = 0.5  # a score whose first choices were right less often than this gives no advice
INTERVAL = "95% t interval"
NO_STEPS = (
    "There is no advice, since the data lacks actions or episode boundaries. Add them: advice "
    "rests on what the latents predict in held-out episodes."
)
UNPREDICTABLE = (
    "There is no advice: no representation predicts the actions or returns of held-out episodes "
    "significantly better than its own latents do in shuffled order. Advice needs demonstrations, "
    f"or rewards that depend on the observation, in enough episodes of {HORIZON} steps or more."
)


class Basis(NamedTuple):
    """The words for a score that advice can rest on."""

    title: str
    finding: str
    data: str  # on which it was tested
    outcome: str  # against which it was tested


BASES = {
    "policy": Basis(
        "the policy probe",
        "a cloned policy predicts the actions of held-out episodes with {measure}",
        "scripted demonstrations",
        "the return of cloned policies",
    ),
    "value": Basis(
        "fitted Q evaluation",
        "Q predicts the returns of held-out episodes with a correlation of",
        "random policies' buffers",
        "how well agents learned",
    ),
}


@dataclass(frozen=True)
class Advice:
    text: str
    score: str | None = None  # by which it ranks; None where it abstains
    values: Mapping[str, Values] = field(default_factory=dict)  # best first
    ahead_of: Mapping[str, Sequence[str]] = field(default_factory=dict)

    @property
    def ranks(self) -> dict[str, int]:
        """A new rank begins where all above are significantly ahead of all below."""
        names, ranks, rank = list(self.values), {}, 1
        for place, name in enumerate(names):
            if all({*names[place:]} <= {*self.ahead_of[above]} for above in names[:place]):
                rank = place + 1
            ranks[name] = rank
        return ranks


def bounded_interval(values: Values) -> list[float]:
    return [min(end, 1.0) for end in interval(values)]


def _is_ahead(first: Values, second: Values | float, tests: int) -> bool:
    """Paired by episode, with Bonferroni's correction."""
    return interval(first - second, 1 - RISK / max(tests, 1))[0] > 0


def _values(seeds: Sequence[Evidence], key: str) -> Values:
    return np.array([own["by_episode"][key] for own in seeds])


def _leads(
    found: Mapping[str, Sequence[Evidence]], rivals: Sequence[str], score: str
) -> dict[str, Values]:
    """Of each rival that has the score, over its control."""
    return {
        name: _values(found[name], score) - _values(found[name], f"{score} control")
        for name in rivals
        if score in found[name][0]["by_episode"]
    }


def _clear(leads: Mapping[str, Values]) -> dict[str, float]:
    significant = {name: own for name, own in leads.items() if _is_ahead(own, 0, len(leads))}
    return {name: own.mean() for name, own in significant.items() if own.mean() >= LEAST_LEAD}


def _nearest_miss(score: str, leads: Mapping[str, Values]) -> str:
    if not leads:
        return "Returns were not tested, since the rewards are missing or not all finite."
    name = max(leads, key=lambda name: leads[name].mean())
    lead = number(float(leads[name].mean()))
    return f"By {BASES[score].title}, {name} has the largest lead, {lead}."


def _baselines(seeds: Sequence[Evidence], name: str) -> list[str]:
    own, sentences = _values(seeds, "policy"), []
    if all("vectors" in one["by_episode"] for one in seeds):
        vectors = _values(seeds, "vectors")
        alone = f"the observation's vectors alone ({number(float(vectors.mean()))})"
        sentences.append(
            f"It is significantly ahead of {alone}."
            if _is_ahead(own, vectors, 1)
            else f"It is not significantly ahead of {alone}. But joint readings can score well by "
            "continuing a movement, and still fail at the task."
        )
    if (previous := seeds[0]["policy"]["previous_action"]) >= own.mean():
        sentences.append(
            f"Repeating the previous action scores {number(previous)}, so {name} may owe its score "
            "to showing the last movement, which is no help in acting."
        )
    return sentences


def _ranked(
    found: Mapping[str, Sequence[Evidence]],
    rivals: Sequence[str],
    score: str,
    leads: Collection[str],
) -> Advice:
    each, basis = {name: _values(seeds, score) for name, seeds in found.items()}, BASES[score]
    values = dict(sorted(each.items(), key=lambda item: -item[1].mean()))
    pairs = len(values) * (len(values) - 1) // 2
    ahead = {a: [b for b in values if _is_ahead(values[a], values[b], pairs)] for a in values}
    best, *others = (name for name in values if name in rivals)
    own, first = values[best], found[best][0]
    useful = [name for name in others if name in leads]
    start = f"Start with {best}" + f", then {listed(useful, 6)}" * bool(useful)
    has_vectors = score == "policy" and "vectors" in first["by_episode"]
    if has_vectors and _is_ahead(_values(found[best], "vectors"), own, 1):
        start = f"Start with the observation's vectors alone, then {listed([best, *useful], 6)}"
    finding = basis.finding.format(measure=MEASURES[first["policy"]["measure"]])
    sentences = [
        f"{start}, by {basis.title}: from {best}, {finding} {number(float(own.mean()))} "
        f"({INTERVAL} over episodes{' and seeds' * (len(own) > 1)}: {span(bounded_interval(own))})."
    ]
    if tied := [name for name in others if name not in ahead[best]]:
        sentences.append(f"It cannot be told apart from {listed(tied, 6)}.")
    elif others:
        sentences.append(f"The next, {others[0]}, gets {number(float(values[others[0]].mean()))}.")
    if score == "policy":
        sentences += _baselines(found[best], best)
    count, correlation, right, cases = RELIABILITY[score][first["kind"]]
    sentences.append(
        f"We tested this score on {basis.data} with {first['kind']}. In {count} "
        f"environment{'s' * (count > 1)}, it had a rank correlation of {correlation:.2f} with "
        f"{basis.outcome}. Its first choice was the best, or nearly, in {right} of {cases} cases."
    )
    return Advice(" ".join(sentences), score, values, ahead)


def _distrust(score: str, kind: str) -> str | None:
    """Why the score cannot be followed on this kind of data, if it cannot."""
    title, tested = BASES[score].title, RELIABILITY[score]
    if kind not in tested:
        return f"{title} has not been tested on {kind}, only on {', and on '.join(tested)}"
    if (own := tested[kind]).right < LEAST_RIGHT * own.cases:
        return (
            f"on {BASES[score].data} with {kind}, {title} chose the best encoder, or nearly, in "
            f"only {own.right} of our {own.cases} tests"
        )
    return None


def advise(
    given: Mapping[str, Sequence[Evidence | str | None]], oracles: Collection[str] = ()
) -> Advice:
    """From each representation's evidence, by seed. Oracles are ranked, but never advised."""
    found = {name: [e for e in seeds if isinstance(e, dict)] for name, seeds in given.items()}
    found = {name: seeds for name, seeds in found.items() if len(seeds) == len(given[name])}
    if not (rivals := [name for name in found if name not in oracles]):
        reasons = [why for seeds in given.values() for why in seeds if isinstance(why, str)]
        return Advice(f"There is no advice: {reasons[0]}." if reasons else NO_STEPS)
    every = {score: _leads(found, rivals, score) for score in BASES}
    leads = {score: _clear(own) for score, own in every.items()}
    if not any(leads.values()):
        return Advice(" ".join([UNPREDICTABLE, *starmap(_nearest_miss, every.items())]))
    is_demonstrated = any(lead >= DEMONSTRATED for lead in leads["policy"].values())
    score = "value" if leads["value"] and not is_demonstrated else "policy"
    if why := _distrust(score, found[rivals[0]][0]["kind"]):
        return Advice(f"There is no advice: {why}. Try the representations in an environment.")
    return _ranked(found, rivals, score, leads[score])
