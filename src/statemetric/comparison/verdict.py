"""The result in words. Agents decide it; no score is ever given as a reason."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from statemetric.agents.evaluation import Baselines
from statemetric.comparison.ranking import RISK, Ranking
from statemetric.comparison.statistics import MethodResult
from statemetric.report.words import amount, joined

LEARNED_SHARE = 0.1  # of the way from a random policy to an optimal one
FEW_SEEDS = 4  # up to here, over a tenth of runs miss a failure that strikes half of the seeds
AUC, UNSEEN = "in area under the learning curve", "on unseen states"
CONTROLS = {"raw": "the raw observation", "untrained": "an untrained network"}
UNLEARNED = "No method learned the task"
Results = Sequence[MethodResult]


def has_learned(final: float, baselines: Baselines) -> bool:
    random, optimal = baselines.random_policy, baselines.optimal_policy
    bar = random if optimal is None else random + LEARNED_SHARE * (optimal - random)
    return final > max(bar, baselines.random_policy_interval[1])


def _names(methods: Results) -> str:
    return joined([method.name for method in methods])


@dataclass(frozen=True)
class Verdict:
    results: Results  # best first
    ranking: Ranking
    baselines: Baselines | None
    lacks_replay: bool = False  # `raw-replay` could have run, and did not

    @property
    def methods(self) -> Results:
        return [m for m in self.results if m.role != "oracle"] or self.results

    @property
    def best(self) -> MethodResult:
        return self.methods[0]

    def __str__(self) -> str:
        return " ".join(self._sentences())

    def _sentences(self) -> Iterator[str]:
        best, *others = methods = self.methods
        oracle = next((m for m in self.results if m not in methods), None)
        context, highest = "", max(m.final.mean or 0.0 for m in methods)
        if known := self.baselines:
            best_possible = f"; an optimal one gets {amount(known.optimal_policy)}"
            context = f" (a random policy gets {amount(known.random_policy)}"
            context += best_possible * (known.optimal_policy is not None) + ")"
            if not has_learned(highest, known):
                yield f"{UNLEARNED}: the best return is {amount(highest)}{context}."
                if oracle:
                    yield f"Agents on the true state end at {amount(oracle.final.mean)}."
                yield "Give the agents more steps before you choose."
                return
        tied = [m for m in others if m.name not in best.ahead_of]
        learning, final = amount(best.learning.mean), amount(best.final.mean)
        gets = f"average a return of {learning} while they learn, and end at {final}"
        gets = f"its agents {gets if best.has_curve else f'get {final}'}{context}."
        if tied and not any(m.name in other.ahead_of for m in methods for other in methods):
            behind = any(self._lead(m)[1] < 0 for m in others)
            first = f"comes first, {UNSEEN} only" if behind else "has the highest mean"
            controls = [words for role, words in CONTROLS.items() if self._is_rival(role, tied)]
            even = f", not even from {' or '.join(controls)}" * bool(controls)
            yield f"No difference is significant{even}. {best.name} {first}: {gets}"
        else:
            yield f"Use {best.name}: {gets}"
            yield from self._leads([m for m in others if m not in tied])
            if tied:
                yield f"It cannot be told apart from {_names(tied)}{self._meaning(tied)}."
        if best.collapsed:
            yield "But its latents have collapsed."
        if oracle:
            yield self._against(oracle)
        yield from self._on_raw()
        yield from self._on_seeds(tied)

    def _lead(self, other: MethodResult) -> tuple[str, float]:
        """The measure in which they differ significantly, or else AUC, and the lead in it."""
        r, usual = self.ranking, AUC if self.best.has_curve else "in return"
        i, j = map(r.names.index, (self.best.name, other.name))
        if r.unseen is not None and r.ahead[i, j] and not r.sooner[i, j]:
            return UNSEEN, r.unseen.means[i] - r.unseen.means[j]
        return usual, r.learning.means[i] - r.learning.means[j]

    def _leads(self, beaten: Results) -> Iterator[str]:
        """To beat the raw observation is to be ahead of it with and without the buffer."""
        raws = [m for m in self.methods if m.role == "raw"]
        beats_raw = not self.lacks_replay and all(m in beaten for m in raws)
        groups: dict[tuple[bool, str], list[MethodResult]] = {}
        for m in beaten:
            groups.setdefault((not (beats_raw and m in raws), self._lead(m)[0]), []).append(m)
        said = None
        for (is_other, measure), group in sorted(groups.items()):
            least = amount(min(self._lead(m)[1] for m in group)) + " or more" * (len(group) > 1)
            whom = f"is {'also ' * bool(said)}clearly ahead of {_names(group)}"
            if not is_other:
                whom = "beats the raw observation" + f" ({_names(group)})" * (len(raws) > 1)
            yield f"It {whom} by {least}{f' {measure}' * (measure != said)}."
            said = measure

    def _is_rival(self, role: str, tied: Results) -> bool:
        """Whether that control ties with the best, where a trained encoder might have beaten it."""
        if role == "raw":
            return self.best.role != role and any(m.role == role for m in tied)
        is_tied = any(m.role == role for m in (self.best, *tied))
        return is_tied and any(m.role is None for m in self.methods)

    def _meaning(self, tied: Results) -> str:
        """What a tie with a control implies."""
        implied = {
            "raw": f"it does not clearly beat {CONTROLS['raw']}",
            "untrained": f"training shows no clear gain over {CONTROLS['untrained']}",
        }
        parts = [words for role, words in implied.items() if self._is_rival(role, tied)]
        return f", so {', and '.join(parts)}" if parts else ""

    def _against(self, oracle: MethodResult) -> str:
        r = self.ranking
        i, j = map(r.names.index, (self.best.name, oracle.name))
        gap = r.learning.means[i] - r.learning.means[j]
        where = f"{amount(abs(gap))} {'more' if gap <= 0 else 'less'} than {self.best.name}'s"
        where += " (not significant)" * (not (r.sooner[i, j] or r.sooner[j, i]))
        return (
            f"Agents on the true state ({oracle.name}) average {where}, and end at "
            f"{amount(oracle.final.mean)}."
        )

    def _on_raw(self) -> Iterator[str]:
        raws = [m for m in self.methods if m.role == "raw"]
        missing = ["raw"] * (not raws) + ["raw-replay"] * self.lacks_replay
        if self.best in raws:
            if len(raws) < len(self.methods):
                yield "No encoder beats the raw observation."
        elif missing and all(m.name in self.best.ahead_of for m in raws):
            yield f"Add {joined(missing)} to see if {self.best.name} beats the raw observation."

    def _on_seeds(self, tied: Results) -> Iterator[str]:
        if (seeds := len(self.best.curves)) == 1:
            covered = "the intervals cover the agents only, not the encoders' training"
            has_one = self.best.learning.interval
            yield f"With one seed, {covered if has_one else 'there are no intervals'}."
        elif tied:
            # The gap to the raw observation matters most. The nearest rival may be its equal.
            for rival in sorted(tied, key=lambda m: (m.role != "raw", -abs(self._lead(m)[1]))):
                first, second = map(self.ranking.names.index, (self.best.name, rival.name))
                if needed := self.ranking.learning.seeds_needed(first, second, RISK):
                    gap = f"the gap between {self.best.name} and {rival.name}"
                    yield f"If {gap} is real, a run with about {needed} seeds would show it."
                    return
            yield "The remaining differences are too small for any practical number of seeds."
        elif seeds <= FEW_SEEDS:
            yield f"With {seeds} seeds a failure can go unseen; confirm it with more."
