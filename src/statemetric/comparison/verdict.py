"""The result in words. Agents decide it; no score is ever given as a reason."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from statemetric.comparison.ranking import RISK, Ranking
from statemetric.comparison.summaries import Summary
from statemetric.report.words import amount

LEARNED_SHARE = 0.1  # of the way from a random policy to the best possible one
YARDSTICKS = {"random_policy": "a random policy", "optimal_policy": "the best possible one"}


def has_learned(final: float, yardsticks: Mapping[str, Any]) -> bool:
    if "random_policy" not in yardsticks:
        return True
    chance = yardsticks["random_policy"]
    bar = chance + LEARNED_SHARE * (yardsticks.get("optimal_policy", chance) - chance)
    return bool(final > max(bar, yardsticks["random_policy_interval"][1]))


def _listed(names: Sequence[str]) -> str:
    return f"{', '.join(names[:-1])} and {names[-1]}" if len(names) > 1 else names[0]


@dataclass(frozen=True)
class Verdict:
    methods: Mapping[str, Summary]  # best first
    ranking: Ranking
    roles: Mapping[str, str | None]
    yardsticks: Mapping[str, Any]

    def __str__(self) -> str:
        rows = [name for name in self.methods if self.roles[name] != "yardstick"] or [*self.methods]
        known = [
            f"{w} gets {amount(self.yardsticks[k])}"
            for k, w in YARDSTICKS.items()
            if k in self.yardsticks
        ]
        context = f" ({'; '.join(known)})" if known else ""
        highest = max(self.methods[name]["return"] for name in rows)
        if not has_learned(highest, self.yardsticks):
            return (
                f"No method learned the task: the best return is {amount(highest)}{context}. "
                "Give the agents more steps before you choose."
            )
        best, *others = rows
        s, beaten = self.methods[best], [n for n in others if n in self.methods[best]["ahead_of"]]
        tied = [name for name in others if name not in beaten]
        learning, final = amount(s["learning"]), amount(s["return"])
        gets = f"average a return of {learning} while they learn, and end at {final}"
        if s["return_while_learning"] is None:
            gets = f"get {final}"
        if tied and not any({*self.methods[name]["ahead_of"]} & {*rows} for name in rows):
            outlearned = any(self.methods[name]["learning"] > s["learning"] for name in others)
            first = "comes first, on unseen states only" if outlearned else "comes first"
            parts = [f"These cannot be told apart. {best} {first}: its agents {gets}{context}."]
        else:
            parts = [f"Use {best}: its agents {gets}{context}.", *self._leads(best, beaten)]
            parts += [f"It cannot be told apart from {_listed(tied)}."] if tied else []
        parts += ["But its latents have collapsed."] if s.get("collapsed") else []
        parts += [self._against_controls(best, rows, beaten), self._seeds(best, tied)]
        return " ".join(filter(None, parts))

    def _gap(self, best: str, other: str) -> tuple[str, float]:
        """The measure that parts them, or else learning, and the lead in it."""
        first, second = map(self.ranking.names.index, (best, other))
        by_unseen = self.ranking.ahead[first, second] and not self.ranking.sooner[first, second]
        key = "unseen" if by_unseen else "learning"
        return key, self.methods[best][key] - self.methods[other][key]

    def _leads(self, best: str, beaten: Sequence[str]) -> list[str]:
        gaps, sentences = {name: self._gap(best, name) for name in beaten}, []
        for key, words in (("learning", "in learning"), ("unseen", "on unseen states")):
            if own := {name: gap for name, (measure, gap) in gaps.items() if measure == key}:
                least = f"{amount(min(own.values()))}{' or more' * (len(own) > 1)}"
                sentences.append(f"It is clearly ahead of {_listed([*own])} {words}, by {least}.")
        return sentences

    def _against_controls(self, best: str, rows: Sequence[str], beaten: Sequence[str]) -> str:
        first = {self.roles[name]: name for name in reversed(rows)}
        raw, untrained = first.get("raw"), first.get("untrained")
        if raw is None:
            text = "Add the method raw to see whether it beats the raw observation."
        elif raw == best:
            text = "No encoder beats the raw observation." * (len(rows) > 1)
        elif raw in beaten:
            key, gap = self._gap(best, raw)
            text = f"It beats the raw observation by {amount(gap)} in {key}."
        else:
            text = "It does not clearly beat the raw observation."
        trained = any(self.roles[name] is None for name in rows)
        if untrained is not None and untrained not in beaten and trained:
            text += " An untrained network does as well, so this task shows no gain from training."
        return text

    def _seeds(self, best: str, tied: Sequence[str]) -> str:
        seeds, evidence = len(self.methods[best]["returns"]), self.ranking.learning
        if seeds == 1:
            covered = "the intervals cover the agents only, not the encoders' training"
            return f"With one seed, {covered if evidence.units > 1 else 'there are no intervals'}."
        if not tied:
            return "Two seeds can both miss a failure; confirm it with more." * (seeds == 2)
        # The nearest rival may be its equal, so ask about the furthest.
        rival = max(tied, key=lambda name: abs(self._gap(best, name)[1]))
        first, second = map(self.ranking.names.index, (best, rival))
        needed = evidence.units_to_part(first, second, RISK)
        if needed is None:
            return "The gaps that are left are too small for any practical number of seeds."
        return f"About {needed} seeds would part it from {rival}, if their gap is real."
