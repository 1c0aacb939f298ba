"""The result in words. Agents decide it; no score is ever given as a reason."""

from collections.abc import Sequence
from dataclasses import dataclass

from statemetric.agents.evaluation import Baselines
from statemetric.comparison.ranking import RISK, Ranking
from statemetric.comparison.statistics import MethodResult
from statemetric.report.words import amount

LEARNED_SHARE = 0.1  # of the way from a random policy to an optimal one
AUC, UNSEEN = "in area under the learning curve", "on unseen states"


def has_learned(final: float, baselines: Baselines) -> bool:
    random, optimal = baselines.random_policy, baselines.optimal_policy
    bar = random if optimal is None else random + LEARNED_SHARE * (optimal - random)
    return final > max(bar, baselines.random_policy_interval[1])


def _listed(methods: Sequence[MethodResult]) -> str:
    *first, last = (method.name for method in methods)
    return f"{', '.join(first)} and {last}" if first else last


@dataclass(frozen=True)
class Verdict:
    methods: Sequence[MethodResult]  # best first
    ranking: Ranking
    baselines: Baselines | None

    def __str__(self) -> str:
        methods = [m for m in self.methods if m.role != "oracle"] or self.methods
        context, highest = "", max(m.final.mean or 0.0 for m in methods)
        if known := self.baselines:
            best_possible = f"; an optimal one gets {amount(known.optimal_policy)}"
            context = f" (a random policy gets {amount(known.random_policy)}"
            context += best_possible * (known.optimal_policy is not None) + ")"
            if not has_learned(highest, known):
                return (
                    f"No method learned the task: the best return is {amount(highest)}{context}. "
                    "Give the agents more steps before you choose."
                )
        best, *others = methods
        beaten = [m for m in others if m.name in best.ahead_of]
        tied = [m for m in others if m.name not in best.ahead_of]
        learning, final = amount(best.learning.mean), amount(best.final.mean)
        gets = f"average a return of {learning} while they learn, and end at {final}"
        gets = f"its agents {gets if best.has_curve else f'get {final}'}{context}."
        if tied and not any(m.name in other.ahead_of for m in methods for other in methods):
            behind = any(self._lead(best, m)[1] < 0 for m in others)
            first = f"comes first, {UNSEEN} only" if behind else "comes first"
            parts = [f"These cannot be told apart. {best.name} {first}: {gets}"]
        else:
            parts = [f"Use {best.name}: {gets}", *self._leads(best, beaten)]
            parts += [f"It cannot be told apart from {_listed(tied)}."] if tied else []
        parts += ["But its latents have collapsed."] if best.collapsed else []
        parts += [self._against_controls(methods), self._seeds(best, tied)]
        return " ".join(filter(None, parts))

    def _lead(self, best: MethodResult, other: MethodResult) -> tuple[str, float]:
        """The measure in which they differ significantly, or else AUC, and the lead in it."""
        r = self.ranking
        i, j = map(r.names.index, (best.name, other.name))
        if r.unseen is not None and r.ahead[i, j] and not r.sooner[i, j]:
            return UNSEEN, r.unseen.means[i] - r.unseen.means[j]
        return AUC if best.has_curve else "in return", r.learning.means[i] - r.learning.means[j]

    def _leads(self, best: MethodResult, beaten: Sequence[MethodResult]) -> list[str]:
        leads, sentences = [(m, *self._lead(best, m)) for m in beaten], []
        for measure in sorted({own for _, own, _ in leads}):
            behind, gaps = zip(*((m, gap) for m, own, gap in leads if own == measure), strict=True)
            least = amount(min(gaps)) + " or more" * (len(gaps) > 1)
            sentences.append(f"It is clearly ahead of {_listed(behind)} {measure}, by {least}.")
        return sentences

    def _against_controls(self, methods: Sequence[MethodResult]) -> str:
        best, first = methods[0], {m.role: m for m in reversed(methods)}
        raw, untrained = first.get("raw"), first.get("untrained")
        if raw is None:
            text = "Add the method raw to see whether it beats the raw observation."
        elif raw is best:
            text = "No encoder beats the raw observation." * (len(methods) > 1)
        elif raw.name in best.ahead_of:
            measure, gap = self._lead(best, raw)
            text = f"It beats the raw observation by {amount(gap)} {measure}."
        else:
            text = "It does not clearly beat the raw observation."
        if untrained and untrained.name not in best.ahead_of and None in first:
            text += " An untrained network does as well, so this task shows no gain from training."
        return text

    def _seeds(self, best: MethodResult, tied: Sequence[MethodResult]) -> str:
        if len(best.curves) == 1:
            covered = "the intervals cover the agents only, not the encoders' training"
            return (
                f"With one seed, {covered if best.learning.interval else 'there are no intervals'}."
            )
        if not tied:
            return "Two seeds can both miss a failure; confirm it with more." * (
                len(best.curves) == 2
            )
        # The nearest rival may be its equal, so ask about the furthest.
        rival = max(tied, key=lambda m: abs(self._lead(best, m)[1]))
        first, second = map(self.ranking.names.index, (best.name, rival.name))
        if (needed := self.ranking.learning.seeds_needed(first, second, RISK)) is None:
            return "The remaining differences are too small for any practical number of seeds."
        return (
            f"The difference from {rival.name} is not significant; if it is real, about {needed} "
            "seeds would be needed."
        )
