"""Scores as single numbers, and the rule that uses them to predict how fast an agent learns."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from statemetric.scores.agreement import tied_ranks
from statemetric.scores.probes import factor_mean, skill

HEALTH = ("effective_rank", "srank", "participation_ratio", "dormant")
PREDICTORS = ("linear", "nearest")
TIE = 1e-9  # scores this close differ by rounding alone
Rule = Mapping[str, int]  # the scores that count for (1) or against (-1) an encoder


def _probed(scores: Mapping[str, Any], *targets: str) -> dict[str, float | None]:
    def one(probe: Any, kind: str) -> float | None:
        return skill(probe, kind) if probe and probe[kind] is not None else None

    return {f"{t}_{k}": one(scores["probes"].get(t), k) for t in targets for k in PREDICTORS}


def flat(scores: Mapping[str, Any], truth: bool = False) -> dict[str, float | None]:
    """Those that a buffer alone gives; with `truth`, those that need an MDP or the factors."""
    references = ("bisimulation", "q_star", "factors") if truth else ("temporal", "pixels")
    found = {name: scores.get(name, {}).get("spearman") for name in references}
    if truth:
        return found | _probed(scores, "q_star") | {"factors_linear": factor_mean(scores["probes"])}
    health = {name: scores["health"][name] for name in HEALTH}
    return found | _probed(scores, "reward", "action") | health


def merits(encoders: Sequence[Mapping[str, Any]], rule: Rule) -> NDArray[np.float64]:
    """For each encoder's `flat` scores, how many others it beats, summed over the rule.

    Ties, up to rounding, count as half, and a score that is undefined loses to any other.
    """
    total = np.zeros(len(encoders))
    for name, sign in rule.items():
        values = sign * np.array([own.get(name) for own in encoders], float)
        total += tied_ranks(np.nan_to_num(values, nan=np.finfo(float).min), TIE) - 1
    return total


# What the experiment `predictors` chose. In held-out environments, it and its part that needs no
# metric had these rank correlations with the area under the learning curve, and these shares of
# picks that tied with the best.
RULE: Rule = {"action_linear": 1, "learned_metric": 1, "effective_rank": 1}
WITHOUT_METRIC: Rule = {"action_linear": 1, "effective_rank": 1}
RELIABILITY = {tuple(RULE): (0.73, 0.75), tuple(WITHOUT_METRIC): (0.52, 0.675)}
BLIND_PICKS = 0.43
