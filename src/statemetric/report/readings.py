"""Health and probes in words, on a page and in a terminal alike."""

from collections.abc import Iterable, Mapping
from typing import Any

from statemetric.report.words import MEANINGS, label, number
from statemetric.scores.probes import defined, factor_mean

MEASURES = {"r2": "R²", "f1": "macro F1"}
# The columns of `flat_readings` that summarise a representation.
TITLES = {
    "effective_rank": "effective rank",
    "participation_ratio": "participation ratio",
    "dormant": "dormant",
    "probe_factors": "factor probes",
    "probe_q_star": "Q* probe",
    "probe_belief": "belief probe",
    "probe_reward": "reward probe",
    "probe_action": "action probe",
    "probe_policy": "policy probe",
    "denoising_factor": "denoising factor",
}


def flat_readings(scores: Mapping[str, Any]) -> dict[str, Any]:
    """Health, the denoising factor and the linear probes, as columns of a table."""
    return {
        **scores["health"],
        "denoising_factor": scores.get("denoising_factor"),
        "probe_factors": factor_mean(scores["probes"]),
        **{f"probe_{name}": own["linear"] for name, own in defined(scores["probes"]).items()},
    }


def health_in_words(health: Mapping[str, Any]) -> str:
    rank, ratio = (number(health[key], 1) for key in ("effective_rank", "participation_ratio"))
    return (
        f"Health: effective rank {rank} of {health['units']:,.0f}, srank "
        f"{number(health['srank'], 1)}, participation ratio {ratio}; "
        f"{health['dormant']:.0%} of the units are dormant."
    )


def probe_names(scored: Iterable[Mapping[str, Any]]) -> set[str]:
    return {name for scores in scored for name in defined(scores["probes"])}


def probe_rows(probes: Mapping[str, Any]) -> list[list[str]]:
    """With a header. Probes that are undefined are left to the notes."""
    keys = ["linear", "nearest", "mlp", "chance", "previous_action", "vectors"]
    keys = [
        key for key in keys if any(own.get(key) is not None for own in defined(probes).values())
    ]
    return [["probe", *(key.replace("_", " ") for key in keys), "measure"]] + [
        [name, *map(number, map(own.get, keys)), MEASURES[own["measure"]]]
        for name, own in defined(probes).items()
    ]


def reference_rows(scores: Mapping[str, Any]) -> list[list[str]]:
    """With a header. References whose scores are undefined are left to the notes."""
    keys = ("spearman", "spearman_cap", "pearson", "stress")
    return [["reference", "Spearman", "untied maximum", "Pearson", "stress"]] + [
        [label(name, scores[name]), *map(number, map(scores[name].get, keys))]
        for name in MEANINGS
        if scores.get(name, {}).get("spearman") is not None
    ]
