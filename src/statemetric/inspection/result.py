"""What `inspect` returns."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from statemetric.errors import listed
from statemetric.inspection.measurement import Measurement, Series, latest
from statemetric.report.advice import Advice, advise
from statemetric.report.readings import TITLES
from statemetric.report.words import number, text_table
from statemetric.scores.scoring import REFERENCES

HEADLINE = TITLES | {name: name for name in REFERENCES}
_PAGE_ONLY = {"participation_ratio", "probe_q_star", *REFERENCES} - {"bisimulation", "belief"}
PRINTED = {key: title for key, title in HEADLINE.items() if key not in _PAGE_ONLY}


def defined(found: Series, titles: Mapping[str, str]) -> dict[str, str]:
    return {k: t for k, t in titles.items() if any(m.columns.get(k) is not None for m in found)}


def score_rows(found: Series, titles: Mapping[str, str]) -> list[list[str]]:
    """With a header."""
    titles = defined(found, {"units": "units", **titles})
    body = ([one.name, *(number(one.columns.get(key)) for key in titles)] for one in found)
    return [["subject", *titles.values()], *body]


@dataclass(frozen=True, repr=False)
class Inspection:
    """The result of `inspect`. It prints as a table, followed by the findings.

    Attributes:
        findings: What stands out, in sentences.
        similarity: Linear CKA between the rows of `table()`; None for a collapsed one.
        measurements: One for each row of `table()`.
    """

    findings: list[str]
    similarity: list[list[float | None]]
    measurements: list[Measurement]

    @property
    def notes(self) -> list[str]:
        """Which scores are undefined, and why; and why there is no advice."""
        about: dict[str, list[str]] = {}
        for one in self.measurements:
            for note in one.notes:
                about.setdefault(note, []).append(one.name)
        count = len(self.measurements)
        notes = [n if len(own) == count else f"{listed(own, 3)}: {n}" for n, own in about.items()]
        return [*notes, self._advice.text] if self._advice and not self.advice else notes

    @property
    def scores(self) -> dict[str, dict[str | None, dict[str, Any]]]:
        """By subject, then by layer. The layer None is a subject's output."""
        found: dict[str, dict[str | None, dict[str, Any]]] = {}
        for one in self.measurements:
            found.setdefault(one.subject, {})[one.layer] = one.scores
        return found

    @cached_property
    def _advice(self) -> Advice | None:
        found = [one for one in latest(self.measurements) if not one.scores["collapsed"]]
        found = [one for one in found if one.control_of is None]
        several = len({one.subject for one in found}) > 1
        return advise({one.name: [one.evidence] for one in found}) if several else None

    @property
    def advice(self) -> str | None:
        """Which subject to start with. A run is represented by its last checkpoint."""
        return self._advice.text if self._advice and self._advice.score else None

    def table(self) -> list[dict[str, Any]]:
        """The scores as flat rows, as for a data frame.

        Returns:
            A dict for each subject and layer; all have the same keys.
        """
        rows = [
            {"subject": m.subject, "layer": m.layer, "run": m.run, "step": m.step} | m.columns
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
            "rows": [flat | {"scores": one.scores} for flat, one in both],
            "similarity": self.similarity,
            "notes": self.notes,
        }

    def __repr__(self) -> str:
        table = text_table(score_rows(self.measurements, PRINTED))
        return "\n".join([table, "", *self.findings, *filter(None, [self.advice]), *self.notes])
