"""What `inspect` returns, and its tables."""

from dataclasses import dataclass, field
from typing import Any

from statemetric.inspection.rows import Row, latest
from statemetric.report.advice import by_rule
from statemetric.report.readings import TITLES
from statemetric.report.words import number, text_table
from statemetric.scores.scoring import REFERENCES

HEADLINE = TITLES | {name: name for name in REFERENCES}
PRINTED = (
    "effective_rank",
    "dormant",
    "probe_factors",
    "probe_reward",
    "probe_action",
    "bisimulation",
)


@dataclass(frozen=True, repr=False)
class Inspection:
    findings: list[str]
    similarity: list[list[float | None]]  # CKA, in the order of the table's rows
    notes: list[str]
    _rows: list[Row] = field(repr=False)

    @property
    def scores(self) -> dict[str, dict[str | None, dict[str, Any]]]:
        """By subject, then by layer. The layer None is a subject's usual latents."""
        found: dict[str, dict[str | None, dict[str, Any]]] = {}
        for row in self._rows:
            found.setdefault(row.subject, {})[row.layer] = row.scores
        return found

    @property
    def advice(self) -> str | None:
        """Which subject to give an agent. A run stands there by its last checkpoint."""
        rows = [row for row in latest(self._rows) if not row.scores["collapsed"]]
        several = len({row.subject for row in rows}) > 1
        return by_rule({row.name: [row.scores] for row in rows}) if several else None

    def table(self) -> list[dict[str, Any]]:
        """Flat rows, as for a data frame."""
        rows = [
            {"subject": r.subject, "layer": r.layer, "run": r.run, "step": r.step}
            for r in self._rows
        ]
        figures = [row.figures for row in self._rows]
        keys = dict.fromkeys(key for own in figures for key in own)
        return [row | {k: own.get(k) for k in keys} for row, own in zip(rows, figures, strict=True)]

    def to_dict(self) -> dict[str, Any]:
        """Plain data, as `inspect --json` prints it."""
        rows = [
            flat | {"scores": row.scores}
            for flat, row in zip(self.table(), self._rows, strict=True)
        ]
        return {
            "findings": self.findings,
            "advice": self.advice,
            "rows": rows,
            "similarity": self.similarity,
            "notes": self.notes,
        }

    def __repr__(self) -> str:
        table = text_table(worded(self._rows, {key: HEADLINE[key] for key in PRINTED}))
        return "\n".join([table, "", *self.findings, *filter(None, [self.advice]), *self.notes])


def defined(rows: list[Row], titles: dict[str, str]) -> dict[str, str]:
    figures = [row.figures for row in rows]
    return {k: title for k, title in titles.items() if any(f.get(k) is not None for f in figures)}


def worded(rows: list[Row], titles: dict[str, str]) -> list[list[str]]:
    titles = defined(rows, {"units": "units"} | titles)
    body = ([row.name, *(number(row.figures.get(key)) for key in titles)] for row in rows)
    return [["subject", *titles.values()], *body]
