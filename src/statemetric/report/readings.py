"""Health and probes in words, on a page and in a terminal alike."""

from collections.abc import Mapping
from typing import Any

from statemetric.report.words import number
from statemetric.scores.probes import by_name, mean_over_factors

MEASURES = {"r2": "R²", "f1": "macro F1"}
# Of those of `flat_readings` that sum a representation up.
TITLES = {
    "effective_rank": "effective rank",
    "participation_ratio": "participation ratio",
    "dormant": "dormant",
    "probe_factors": "factors read",
    "probe_q_star": "Q* read",
    "probe_reward": "reward read",
    "probe_action": "action read",
}


def flat_readings(scores: Mapping[str, Any]) -> dict[str, Any]:
    """Health and the linear probes, as columns of a table."""
    probes = by_name(scores["probes"]).items()
    return {
        **scores["health"],
        "probe_factors": mean_over_factors(scores["probes"]),
        **{f"probe_{name}": own["linear"] for name, own in probes if own["linear"] is not None},
    }


def health_in_words(health: Mapping[str, Any]) -> str:
    rank, ratio = (number(health[key], 1) for key in ("effective_rank", "participation_ratio"))
    return (
        f"Health: effective rank {rank} of {health['units']:,.0f}, srank "
        f"{number(health['srank'], 1)}, participation ratio {ratio}; "
        f"{health['dormant']:.0%} of the units are dormant."
    )


def probe_rows(probes: Mapping[str, Any]) -> list[list[str]]:
    """With a head. Probes that are undefined are left to the notes."""
    keys = ("linear", "nearest", "chance")
    return [["probe", *keys, "measure"]] + [
        [name, *(number(own[key]) for key in keys), MEASURES[own["measure"]]]
        for name, own in by_name(probes).items()
        if own["linear"] is not None
    ]
