"""From trials to the plain rows of the result."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from statemetric.comparison.ranking import Ranking
from statemetric.comparison.trial import Trial
from statemetric.scores.agreement import MEASURES
from statemetric.scores.intervals import Evidence
from statemetric.scores.scoring import MEASURERS, REFERENCES

Summary = dict[str, Any]
Trials = Mapping[str, Sequence[Trial]]
AVERAGED = (*MEASURES, "spearman_cap", "within_between", "share_below_bound", "window")
KEPT = ("estimate", "residual")  # the same for every seed
JUDGED = ("learning", "learning_interval", "unseen", "unseen_interval", "return", "return_interval")


def _mean(values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return float(np.mean(known)) if known else None


def _averaged(values: Sequence[Any]) -> Any:
    """Nested dicts of numbers, key by key. What only some seeds have, such as a reason, is left
    to the notes."""
    first = values[0]
    if isinstance(first, dict):
        keys = (key for key in first if all(key in own for own in values))
        return {key: _averaged([own[key] for own in values]) for key in keys}
    return first if isinstance(first, str) or len(set(values)) == 1 else _mean(values)


def _scores(trials: Sequence[Trial]) -> Summary:
    scores, first = [trial.scores for trial in trials], trials[0]
    summary: Summary = {}
    for name in filter(first.scores.__contains__, (*REFERENCES, "dci")):
        own = first.scores[name]
        keys = [key for key in own if name == "dci" or key in AVERAGED]
        summary[name] = {key: _mean([s.get(name, {}).get(key) for s in scores]) for key in keys}
        summary[name] |= {key: own[key] for key in KEPT if key in own}
        if "reason" in own and summary[name]["pearson"] is None:
            summary[name]["reason"] = own["reason"]
    if "mig" in first.scores:
        summary["mig"] = _mean([s["mig"] for s in scores])
    summary |= {name: _averaged([s[name] for s in scores]) for name in MEASURERS}
    notes = (note for trial in trials for note in (*trial.notices, *trial.scores["notes"]))
    return summary | {
        "trained_on": first.trained_on,
        "experience": first.experience,
        "distance": first.distance,
        "collapsed": any(s["collapsed"] for s in scores),
        "notes": list(dict.fromkeys(notes)),
    }


def ranking_of(trials: Trials) -> Ranking | None:
    """None if no agent ran."""
    first = next(iter(trials.values()))[0]
    if not first.curves.size:
        return None
    learning = {name: [t.curves.mean(1) for t in own] for name, own in trials.items()}
    unseen = {name: [t.unseen for t in own] for name, own in trials.items()}
    return Ranking.of(learning, unseen if first.unseen.size else None)


def _over_time(curves: Any, times: Sequence[int]) -> float:
    """The mean return with every step of the budget counted alike."""
    mean = np.mean(curves, (0, 1))
    return float(np.trapezoid([mean[0], *mean], [0, *times]) / times[-1])


def summaries(
    trials: Trials, ranking: Ranking | None, times: Sequence[int] | None
) -> dict[str, Summary]:
    """Best first. `times` are those of our agents' curves, if they were the judges."""
    found = {name: _scores(own) for name, own in trials.items()}
    if ranking is None:
        empty = dict.fromkeys((*JUDGED, "return_while_learning", "rank"))
        return {name: s | empty | {"returns": [], "ahead_of": []} for name, s in found.items()}
    finals = Evidence.of([[t.curves[:, -1] for t in own] for own in trials.values()])
    measures = {"learning": ranking.learning, "unseen": ranking.unseen, "return": finals}
    for key, evidence in measures.items():
        for row, summary in enumerate(found.values()):
            summary[key] = evidence and float(evidence.means[row])
            summary[f"{key}_interval"] = evidence and evidence.intervals()[row]
    for name, summary in found.items():
        curves = [trial.curves for trial in trials[name]]
        summary |= {
            "return_interval": summary["return_interval"] or [summary["return"]] * 2,
            "returns": [float(own[:, -1].mean()) for own in curves],
            "return_while_learning": _over_time(curves, times) if times else None,
            "rank": ranking.ranks[name],
            "ahead_of": ranking.beaten_by(name),
        }
    return {name: found[name] for name in ranking.ranks}
