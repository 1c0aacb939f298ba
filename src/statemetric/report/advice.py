"""Which of some representations to try first where no agent runs, or why the data cannot say."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from statemetric.errors import listed
from statemetric.report.readings import MEASURES
from statemetric.report.words import number, span
from statemetric.scores.episodes import interval
from statemetric.scores.evidence import RELIABILITY, Evidence

Values = NDArray[np.float64]  # (seeds, groups of episodes)
RISK = 0.05  # of any false difference in one table
LEAST_LEAD = 0.05  # over a control; less is no ground for advice, however significant
INTERVAL = "95% t interval"
NO_STEPS = (
    "There is no advice, since the data lacks actions or episode boundaries. Add them: advice "
    "rests on what the latents predict in held-out episodes."
)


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


def _is_ahead(first: Values, second: Values, tests: int) -> bool:
    """Paired by episode, with Bonferroni's correction."""
    return interval(first - second, 1 - RISK / max(tests, 1))[0] > 0


def _values(seeds: Sequence[Evidence], key: str) -> Values:
    return np.array([own["by_episode"][key] for own in seeds])


def _beats_control(seeds: Sequence[Evidence], tests: int) -> bool:
    own, control = _values(seeds, "policy"), _values(seeds, "policy control")
    return bool((own - control).mean() >= LEAST_LEAD) and _is_ahead(own, control, tests)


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


def _ranked(found: Mapping[str, Sequence[Evidence]], rivals: Sequence[str]) -> Advice:
    each = {name: _values(seeds, "policy") for name, seeds in found.items()}
    values = dict(sorted(each.items(), key=lambda item: -item[1].mean()))
    pairs = len(values) * (len(values) - 1) // 2
    ahead = {a: [b for b in values if _is_ahead(values[a], values[b], pairs)] for a in values}
    best, *others = (name for name in values if name in rivals)
    own, first = values[best], found[best][0]
    start = f"Start with {best}" + f", then {listed(others, 3)}" * bool(others)
    if "vectors" in first["by_episode"] and _is_ahead(_values(found[best], "vectors"), own, 1):
        start = f"Start with the observation's vectors alone, then {listed([best, *others], 3)}"
    sentences = [
        f"{start}, by the policy probe: from {best}, a cloned policy predicts the actions of "
        f"held-out episodes with {MEASURES[first['policy']['measure']]} {number(float(own.mean()))}"
        f" ({INTERVAL} over episodes{' and seeds' * (len(own) > 1)}: "
        f"{span(bounded_interval(own))})."
    ]
    if tied := [name for name in others if name not in ahead[best]]:
        sentences.append(f"It cannot be told apart from {listed(tied, 6)}.")
    count, correlation, picks = RELIABILITY[first["kind"]]
    sentences += _baselines(found[best], best)
    sentences.append(
        f"On scripted demonstrations with {first['kind']}, in {count} "
        f"environment{'s' * (count > 1)}, this score had a rank correlation of {correlation:.2f} "
        f"with the return of cloned policies, and its first choice tied with the best in "
        f"{picks:.0%} of cases."
    )
    return Advice(" ".join(sentences), "policy", values, ahead)


def advise(
    given: Mapping[str, Sequence[Evidence | str | None]], oracles: Collection[str] = ()
) -> Advice:
    """From each representation's evidence, by seed. Oracles are ranked, but never advised."""
    found = {name: [e for e in seeds if isinstance(e, dict)] for name, seeds in given.items()}
    found = {name: seeds for name, seeds in found.items() if len(seeds) == len(given[name])}
    if not (rivals := [name for name in found if name not in oracles]):
        reasons = [why for seeds in given.values() for why in seeds if isinstance(why, str)]
        return Advice(f"There is no advice: {reasons[0]}." if reasons else NO_STEPS)
    kind = found[rivals[0]][0]["kind"]
    if not any(_beats_control(found[name], len(rivals)) for name in rivals):
        return Advice(
            "There is no advice: no representation predicts the actions of held-out episodes "
            "significantly better than its own latents do in shuffled order. Advice needs "
            "demonstrations, or more episodes of them; no score has been validated on a random "
            "policy's buffer."
        )
    if kind not in RELIABILITY:
        return Advice(
            f"There is no advice: the policy probe has not been tested on {kind}, only on "
            f"{', and on '.join(RELIABILITY)}. Its scores are under probes; try the best "
            "representations in an environment."
        )
    return _ranked(found, rivals)
