"""What `score` prints, and its page."""

from collections.abc import Mapping
from typing import Any

from statemetric.report.readings import health_in_words, probe_rows
from statemetric.report.words import MEANINGS, label, number, text_table
from statemetric.scores.scoring import Scored


def score_text(scores: Mapping[str, Any]) -> str:
    rows = [["reference", "spearman", "95% interval", "untied maximum", "pearson", "stress"]]
    for name in filter(scores.__contains__, MEANINGS):
        s = scores[name]
        ends = s.get("intervals", {}).get("spearman") or [None]
        cells = [number(s.get(key), 3) for key in ("spearman", "spearman_cap", "pearson", "stress")]
        rows.append([label(name, s), cells[0], " to ".join(number(x, 3) for x in ends), *cells[1:]])
    tables = [table for table in (rows, probe_rows(scores["probes"])) if table[1:]]
    lines = [*(text_table(table) + "\n" for table in tables), health_in_words(scores["health"])]
    if scores["collapsed"]:
        lines.append("The encoder is collapsed: it gives every sample the same latent.")
    if scores["denoising_factor"] is not None:
        lines.append(f"Denoising factor {number(scores['denoising_factor'], 3)}.")
    if "mig" in scores:
        lines.append(f"Factors: {', '.join(scores['factors']['names'])}.")
        parts = [f"DCI {key} {number(value, 3)}" for key, value in scores.get("dci", {}).items()]
        lines.append(", ".join([f"MIG {number(scores['mig'], 3)}", *parts]) + ".")
    if (ratio := scores.get("bisimulation", {}).get("within_between")) is not None:
        lines.append(f"Bisimilar states lie {ratio:.2f} times as far apart as others.")
    if own := scores.get("coverage"):
        lines.append(f"The samples cover {own['states']} of {own['reachable']} reachable states.")
    return "\n".join([*lines, *scores["notes"]])


def _verdict(scores: Mapping[str, Any]) -> str | None:
    if scores["collapsed"]:
        return "Nothing: the encoder is collapsed, and gives every sample the same latent."
    defined = [name for name in MEANINGS if scores.get(name, {}).get("spearman") is not None]
    if best := max(defined, key=lambda name: scores[name]["spearman"], default=None):
        return (
            f"The closest reference is {label(best, scores[best])}: {MEANINGS[best]}. Its rank "
            f"correlation with latent distance is {number(scores[best]['spearman'])}."
        )
    return None


def score_page(name: str, scored: Scored, command: str) -> str:
    # Matplotlib is slow to import, and the text needs none of it.
    from statemetric.report.explorer import Explorer
    from statemetric.report.latents import distance_figures, worst_pairs
    from statemetric.report.page import render

    scores, sample = scored.scores, scored.sample
    explorer = Explorer(sample.truth)
    explorer.add(name, sample.points, f"l{sample.norm}")
    defined = {name: own for name, own in scored.samples.items() if "reason" not in scores[name]}
    return render(
        "score",
        name=name,
        verdict=_verdict(scores),
        scores=scores,
        explorer=explorer,
        figures=distance_figures(defined),
        pairs=worst_pairs(scores, sample.truth.buffer),
        command=command,
    )
