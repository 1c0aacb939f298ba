"""What `compare` gives back."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from statemetric.encoders.encoder import Encoder
from statemetric.report.words import label, number, text_table
from statemetric.scores.scoring import REFERENCES

LEGEND = (
    "Return: interquartile mean over agents, with its 95% interval; overlapping intervals share a "
    "rank. References: Spearman correlation with latent distance; * marks a method's own training "
    "target, and – a score that is undefined. The factors row sees the true factors directly."
)


@dataclass(frozen=True)
class Comparison:
    """`print` it for the table."""

    verdict: str
    methods: dict[str, dict[str, Any]]  # best first: scores as means over seeds, and "return"
    skipped: dict[str, str]  # why each was left out
    yardsticks: dict[str, Any]  # the returns of a random and, where known, an optimal policy
    settings: dict[str, Any] = field(repr=False)
    encoders: dict[str, Encoder] = field(repr=False)  # of the first seed
    report: Path | None = None

    def to_dict(self) -> dict[str, Any]:
        """As `statemetric compare --json` prints it."""
        keys = ("verdict", "methods", "skipped", "yardsticks", "settings")
        return {"report": self.report and str(self.report)} | {k: getattr(self, k) for k in keys}

    def __str__(self) -> str:
        left_out = [f"Left out {name}: {reason}" for name, reason in self.skipped.items()]
        return "\n".join(
            [text_table(table(self), left={1}), "", LEGEND, *left_out, "", self.verdict]
        )


def references(result: Comparison) -> list[str]:
    return [name for name in REFERENCES if any(name in s for s in result.methods.values())]


def table(result: Comparison) -> list[list[str]]:
    names = references(result)
    titles = [label(n, next(s[n] for s in result.methods.values() if n in s)) for n in names]
    with_mig = any("mig" in summary for summary in result.methods.values())
    rows = [["rank", "method", "return", "interval", *titles, *["mig"] * with_mig]]
    for method, s in result.methods.items():
        scores = [
            number(s.get(n, {}).get("spearman")) + "*" * (s["trained_on"] == n) for n in names
        ]
        rows.append(
            [
                number(s["rank"]),
                method + " (collapsed)" * s["collapsed"],
                number(s["return"]),
                " to ".join(map(number, s["return_interval"] or [None])),
                *scores,
                *[number(s.get("mig"))] * with_mig,
            ]
        )
    return rows
