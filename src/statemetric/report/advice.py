"""Which of some encoders to try first where no agent runs, and how far that has proved right."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from statemetric.errors import listed
from statemetric.scores import rule

Scores = Mapping[str, Any]
WORDS = {
    "reward_nearest": "how well neighbours tell the reward",
    "action_linear": "how well a linear probe reads the action",
    "srank": "srank",
}


def _mean(seeds: Sequence[Scores]) -> dict[str, float | None]:
    each = list(map(rule.flat, seeds))
    found = {name: [v for own in each if (v := own[name]) is not None] for name in rule.RULE}
    return {name: fmean(values) if values else None for name, values in found.items()}


def by_rule(encoders: Mapping[str, Sequence[Scores]]) -> str | None:
    """From each encoder's scores, by seed. The rule was measured only on buffers with actions."""
    means = list(map(_mean, encoders.values()))
    if len(means) < 2 or any(own["action_linear"] is None for own in means):
        return None
    merits = dict(zip(encoders, rule.merits(means, rule.RULE), strict=True))
    order = sorted(merits, key=lambda name: -merits[name])
    best = [name for name in order if merits[name] == merits[order[0]]]
    first = f"one of {listed(best, 6)}" if best[1:] else best[0]
    then = f", then {listed(order[len(best) :], 3)}" if order[len(best) :] else ""
    used = [WORDS[name] for name in rule.RULE if any(own[name] is not None for own in means)]
    return (
        f"Start with {first}{then}, by the sum of their ranks in: {'; '.join(used)}. In worlds "
        f"that this rule was not chosen on, it had a rank correlation of {rule.CORRELATION} with "
        f"how soon agents learned, and its first choice tied with the best in {rule.PICKS:.0%} of "
        f"cases ({rule.BLIND_PICKS:.0%} by chance)."
    )
