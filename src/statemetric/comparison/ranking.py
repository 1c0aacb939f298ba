"""From trials to means, ranks and a verdict in words."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from statemetric.comparison.trial import FACTORS, Trial
from statemetric.report.words import number
from statemetric.scores.agreement import MEASURES
from statemetric.scores.intervals import interquartile_mean, iqm_interval
from statemetric.scores.scoring import REFERENCES

Summary = dict[str, Any]
AVERAGED = (*MEASURES, "spearman_cap", "within_between", "share_below_bound", "window")
KEPT = ("estimate", "residual")  # the same for every seed
TIE_BREAKERS = {"factors": "the true factors", "bisimulation": "the bisimulation metric"}
LEARNED_SHARE = 0.1  # of the way from a random policy to the best possible one


def _mean(values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return float(np.mean(known)) if known else None


def summarise(trials: Sequence[Trial], target: str | None) -> Summary:
    scores = [trial.scored.scores for trial in trials]
    summary: Summary = {}
    for name in (*REFERENCES, "dci"):
        if name in scores[0]:
            keys = [key for key in scores[0][name] if name == "dci" or key in AVERAGED]
            summary[name] = {key: _mean([s[name].get(key) for s in scores]) for key in keys}
            summary[name] |= {key: scores[0][name][key] for key in KEPT if key in scores[0][name]}
            if "reason" in scores[0][name] and summary[name]["pearson"] is None:
                summary[name]["reason"] = scores[0][name]["reason"]
    if "mig" in scores[0]:
        summary["mig"] = _mean([s["mig"] for s in scores])
    returns = [trial.value for trial in trials if trial.value is not None]
    return summary | {
        "return": float(interquartile_mean(returns)) if returns else None,
        "return_interval": list(iqm_interval(returns)) if returns else None,
        "returns": returns,
        "return_while_learning": _mean(
            [float(np.mean(t.agent.returns)) for t in trials if t.agent]
        ),
        "trained_on": target,
        "collapsed": any(s["collapsed"] for s in scores),
        "notes": list(dict.fromkeys(note for s in scores for note in s["notes"])),
    }


def _meaning(summary: Summary) -> tuple[str | None, float]:
    """The truest reference at hand, and the rank correlation with it."""
    name = next((name for name in TIE_BREAKERS if name in summary), None)
    return name, (summary[name]["spearman"] or 0.0) if name else 0.0


def ranked(summaries: Mapping[str, Summary]) -> dict[str, Summary]:
    """Best return first. A method shares the rank of the best one whose interval it overlaps."""
    if any(summary["return"] is None for summary in summaries.values()):
        return {name: summary | {"rank": None} for name, summary in summaries.items()}
    result: dict[str, Summary] = {}

    def merit(name: str) -> tuple[float, ...]:
        """Of equal returns, the more meaningful distances go first, and then the faster learner."""
        s = summaries[name]
        return round(s["return"], 9), _meaning(s)[1], s.get("return_while_learning") or 0.0

    rank, floor = 0, np.inf
    for name in sorted(summaries, key=merit, reverse=True):
        low, high = summaries[name]["return_interval"]
        if high < floor - 1e-9 * abs(high):
            rank, floor = len(result) + 1, low
        result[name] = summaries[name] | {"rank": rank}
    return result


def has_learned(summary: Summary, yardsticks: Mapping[str, Any]) -> bool:
    if "random_policy" not in yardsticks:
        return True
    chance = yardsticks["random_policy"]
    bar = chance + LEARNED_SHARE * (yardsticks.get("optimal_policy", chance) - chance)
    return bool(summary["return"] > max(bar, yardsticks["random_policy_interval"][1]))


def _listed(names: Sequence[str]) -> str:
    return f"{', '.join(names[:-1])} and {names[-1]}" if len(names) > 1 else names[0]


def verdict(methods: Mapping[str, Summary], yardsticks: Mapping[str, Any]) -> str:
    candidates = {name: s for name, s in methods.items() if name != FACTORS} or methods
    first, best = next(iter(candidates.items()))
    if best["return"] is None:
        return (
            "There is no environment to act in, so the methods are scored but not ranked. "
            "Name the environment to rank them by return."
        )
    known = [
        f"{words} gets {number(yardsticks[key])}"
        for key, words in (
            ("random_policy", "a random policy"),
            ("optimal_policy", "the best possible one"),
        )
        if key in yardsticks
    ]
    context = f" ({'; '.join(known)})" if known else ""
    if not has_learned(best, yardsticks):
        return (
            f"No method learned the task: the best return is {number(best['return'])}{context}. "
            "Give the agents more steps before you choose."
        )
    tied = [
        n
        for n, s in candidates.items()
        if s["rank"] == best["rank"] and n != first and has_learned(s, yardsticks)
    ]
    value = number(best["return"])
    text = f"Use {first}: agents that see through it get a return of {value}{context}."
    if tied:
        text += f" It ties with {_listed(tied)}, so return alone does not decide between them."
        reference, rank = _meaning(best)
        if reference and all(_meaning(candidates[name])[1] < rank for name in tied):
            text += f" Of these, its distances follow {TIE_BREAKERS[reference]} best ({rank:.2f})."
    if len(best["returns"]) < 3:
        text += " With under three seeds, differences may be luck."
    return text
