"""Which of some encoders to try first where no agent runs, and how far that has proved right."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from statemetric.errors import listed
from statemetric.scores import rule
from statemetric.scores.probes import at_chance, defined

Scores = Mapping[str, Any]
WORDS = {
    "action_linear": "a linear probe of the action",
    "learned_metric": "agreement with the bisimulation metric",
    "effective_rank": "the effective rank",
}


def _mean(seeds: Sequence[Scores]) -> dict[str, float | None]:
    each = [
        rule.flat(s) | {"learned_metric": s.get("bisimulation", {}).get("spearman")} for s in seeds
    ]
    found = {name: [v for own in each if (v := own[name]) is not None] for name in rule.RULE}
    return {name: fmean(values) if values else None for name, values in found.items()}


def by_rule(encoders: Mapping[str, Sequence[Scores]]) -> str | None:
    """From each encoder's scores, by seed. The rule was measured only on buffers with actions."""
    means = list(map(_mean, encoders.values()))
    if len(means) < 2 or any(own["action_linear"] is None for own in means):
        return None
    whole = any(own["learned_metric"] is not None for own in means)
    used = rule.RULE if whole else rule.WITHOUT_METRIC
    correlation, picks = rule.RELIABILITY[tuple(used)]
    merits = dict(zip(encoders, rule.merits(means, used), strict=True))
    # Pure noise has the highest rank of all, so what predicts nothing goes last.
    for name, seeds in encoders.items():
        if all(at_chance(probe) for s in seeds for probe in defined(s["probes"]).values()):
            merits[name] = -1.0
    if max(merits.values()) < 0:
        return None
    order = sorted(merits, key=lambda name: -merits[name])
    best = [name for name in order if merits[name] == merits[order[0]]]
    first = f"one of {listed(best, 6)}" if best[1:] else best[0]
    then = f", then {listed(order[len(best) :], 3)}" if order[len(best) :] else ""
    scores = ", ".join(WORDS[name] for name in used)
    return (
        f"Start with {first}{then}, by the sum of their ranks in: {scores}. In four held-out "
        f"environments, this rule had a rank correlation of {correlation} with the area under "
        f"agents' learning curves, and its first choice tied with the best in {picks:.0%} of "
        f"cases ({rule.BLIND_PICKS:.0%} by chance)."
    ) + " With a learned metric it does better." * (not whole)
