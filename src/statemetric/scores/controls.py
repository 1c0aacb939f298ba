"""A recurrent network's scores beside its untrained copy's.

A random recurrent network already holds its latest inputs, so a probe alone shows no learning.
"""

from collections.abc import Mapping
from typing import Any

from statemetric.scores.probes import defined, factor_mean

MARGIN = 0.05


def _telling(scores: Mapping[str, Any]) -> dict[str, float]:
    probes = defined(scores["probes"])
    found = {"the factor probes": factor_mean(scores["probes"])}
    for key, name in ("belief", "belief"), ("q_star", "Q*"), ("reward", "reward"):
        found[f"the {name} probe"] = probes[key]["linear"] if key in probes else None
    for key in "belief", "bisimulation":
        found[f"Spearman with {key}"] = scores.get(key, {}).get("spearman")
    if all(value is None for value in found.values()) and "action" in probes:
        found["the action probe"] = probes["action"]["linear"]
    return {name: max(value, 0.0) for name, value in found.items() if value is not None}


def against_untrained(name: str, own: Mapping[str, Any], control: Mapping[str, Any]) -> str | None:
    """Says in which scores `name` is ahead of its untrained copy, by more than `MARGIN`."""
    ours, theirs, ahead, level = _telling(own), _telling(control), list[str](), list[str]()
    for key in filter(theirs.__contains__, ours):
        group = ahead if ours[key] > theirs[key] + MARGIN else level
        group.append(f"{key} ({ours[key]:.2f} against {theirs[key]:.2f})")
    if ahead:
        rest = f", but not in {', '.join(level)}" * bool(level)
        return f"{name} is ahead of its untrained copy in {', '.join(ahead)}{rest}."
    if level:
        return (
            f"{name} is not clearly ahead of its untrained copy in {', '.join(level)}. "
            "So these scores do not show whether it has learned."
        )
    return None
