"""One layer of one subject, with its scores, and the ways in which such rows belong together."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from statemetric.report.readings import flat_readings
from statemetric.scores.probes import by_name
from statemetric.scores.scoring import REFERENCES


@dataclass(frozen=True)
class Row:
    subject: str
    layer: str | None  # None for the subject's usual latents
    run: str | None  # with `step`, for a checkpoint
    step: int | None
    scores: dict[str, Any]

    @property
    def _layer(self) -> str | None:
        return f"layer {self.layer}" if (self.layer or "").isdecimal() else self.layer

    @property
    def name(self) -> str:
        bare = self.step is not None and self.subject.isdecimal()
        return ": ".join(filter(None, ("step " * bare + self.subject, self._layer)))

    @property
    def series(self) -> str:
        """What a checkpoint's layer is called throughout its run."""
        return ": ".join(filter(None, (self.run, self._layer)))

    @property
    def probes(self) -> dict[str, dict[str, Any]]:
        found = by_name(self.scores["probes"])
        return {name: own for name, own in found.items() if own["linear"] is not None}

    @property
    def figures(self) -> dict[str, Any]:
        """One number for each score."""
        return flat_readings(self.scores) | {
            name: self.scores[name]["spearman"] for name in REFERENCES if name in self.scores
        }


def over_training(rows: Sequence[Row]) -> list[list[Row]]:
    """For each layer of each run, its checkpoints in order."""
    series: dict[object, list[Row]] = {}
    for row in rows:
        if row.step is not None:
            series.setdefault((row.run, row.layer), []).append(row)
    return [sorted(own, key=lambda row: row.step or 0) for own in series.values() if own[1:]]


def over_depth(rows: Sequence[Row]) -> list[list[Row]]:
    """For each subject with several layers, those."""
    series: dict[str, list[Row]] = {}
    for row in rows:
        series.setdefault(row.subject, []).append(row)
    return [own for own in series.values() if own[1:]]


def latest(rows: Sequence[Row]) -> list[Row]:
    """Without the checkpoints that a later one follows."""
    earlier = {id(row) for series in over_training(rows) for row in series[:-1]}
    return [row for row in rows if id(row) not in earlier]
