"""What `inspect` returns."""

from dataclasses import dataclass
from typing import Any

from statemetric.report.advice import by_rule
from statemetric.report.inspection import PRINTED, columns, notes_of, score_rows
from statemetric.report.words import text_table
from statemetric.scores.measurement import Measurement, latest


@dataclass(frozen=True, repr=False)
class Inspection:
    """The result of `inspect`. It prints as a table, followed by the findings.

    Attributes:
        findings: What stands out, in sentences.
        similarity: Linear CKA between the rows of `table()`; None for a collapsed one.
        measurements: The typed scores, one for each row of `table()`.
    """

    findings: list[str]
    similarity: list[list[float | None]]
    measurements: list[Measurement]

    @property
    def notes(self) -> list[str]:
        """Which scores are undefined, and why."""
        return notes_of(self.measurements)

    @property
    def scores(self) -> dict[str, dict[str | None, dict[str, Any]]]:
        """By subject, then by layer. The layer None is a subject's output."""
        found: dict[str, dict[str | None, dict[str, Any]]] = {}
        for one in self.measurements:
            found.setdefault(one.subject, {})[one.layer] = one.to_dict()
        return found

    @property
    def advice(self) -> str | None:
        """Which subject to give an agent. A run is represented by its last checkpoint."""
        found = [one for one in latest(self.measurements) if not one.collapsed]
        several = len({one.subject for one in found}) > 1
        return by_rule({one.name: [one.to_dict()] for one in found}) if several else None

    def table(self) -> list[dict[str, Any]]:
        """The scores as flat rows, as for a data frame.

        Returns:
            A dict for each subject and layer; all have the same keys.
        """
        rows = [
            {"subject": m.subject, "layer": m.layer, "run": m.run, "step": m.step} | columns(m)
            for m in self.measurements
        ]
        empty = dict.fromkeys(key for row in rows for key in row)
        return [empty | row for row in rows]

    def to_dict(self) -> dict[str, Any]:
        """The whole result as plain data.

        Returns:
            What `inspect --json` prints.
        """
        both = zip(self.table(), self.measurements, strict=True)
        return {
            "findings": self.findings,
            "advice": self.advice,
            "rows": [flat | {"scores": one.to_dict()} for flat, one in both],
            "similarity": self.similarity,
            "notes": self.notes,
        }

    def __repr__(self) -> str:
        table = text_table(score_rows(self.measurements, PRINTED))
        return "\n".join([table, "", *self.findings, *filter(None, [self.advice]), *self.notes])
