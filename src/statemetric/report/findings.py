"""The findings of `inspect` as sentences. They describe, and do not say how an agent would do."""

from dataclasses import dataclass
from typing import Any

from statemetric.errors import listed
from statemetric.report.words import number

TARGETS = {"q_star": "Q*", "reward": "the reward", "action": "the action"}
_FALLS = (
    "{name} loses {loss:.0%} of its dimensions after step {step:,}: "
    "its effective rank falls from {high:.1f} to {low:.1f}."
)
SENTENCES = {
    "diverged": "The latents of {name} hold NaN or infinity, as when training diverges.",
    "collapsed": "Collapsed, with the same latent for every observation: {names}.",
    "rank_falls": _FALLS,
    "mean_grows": _FALLS + " Its participation ratio is unchanged, so the cause is a growing mean.",
    "forgets": "{name} no longer predicts {targets} at step {step:,}, as it did earlier.",
    "lower_rank": "{name} has {loss:.0%} fewer dimensions than {other}: "
    "an effective rank of {low:.1f} against {high:.1f}.",
    "one_direction": "The latents vary along little more than one direction in {names}.",
    "saturated": "The latents stay close to their mean, as saturated units do, in {names}.",
    "dormant": "Many units are dormant in {shares}.",
    "factors": "Mean linear probe score of the factors, best first: {scores}.",
    "absent": "A linear probe predicts {targets} from {scores}, but no probe does from {names}.",
    "nonlinear": "A linear probe predicts {targets} from {scores}, "
    "but only nearest neighbours do from {names}.",
    "at_chance": "Every probe of {targets} is near chance. There may be too few samples.",
    "alike": "Nearly the same geometry, by CKA: {scores}.",
    "nothing": "Nothing stands out in these scores.",
}
_LISTED: dict[str, Any] = {
    "names": lambda names: names,
    "targets": lambda targets: (TARGETS.get(name, name) for name in targets),
    "shares": lambda shares: (f"{name} ({value:.0%})" for name, value in shares.items()),
    "scores": lambda scores: (f"{name} ({number(value)})" for name, value in scores.items()),
}


@dataclass(frozen=True)
class Finding:
    kind: str  # a key of SENTENCES
    facts: dict[str, Any]

    def __str__(self) -> str:
        lists = {k: listed(_LISTED[k](own), 6) for k, own in self.facts.items() if k in _LISTED}
        return SENTENCES[self.kind].format_map(self.facts | lists)
