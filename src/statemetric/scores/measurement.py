"""The scores of one layer of one subject of `inspect`, and how such measurements form series."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from statemetric.scores.agreement import MEASURES, Agreement
from statemetric.scores.health import Health
from statemetric.scores.probes import Probes
from statemetric.scores.probing import Probe
from statemetric.scores.sample import plain


@dataclass(frozen=True, eq=False)
class Measurement:
    subject: str
    layer: str | None  # None for the subject's output
    run: str | None  # with `step`, for a checkpoint
    step: int | None
    collapsed: bool
    health: Health
    all_probes: Probes
    others: dict[str, Any]  # of the remaining `MEASURERS`
    references: dict[str, Agreement]
    notes: list[str]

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

    @cached_property
    def probes(self) -> dict[str, Probe]:
        return self.all_probes.defined

    def to_dict(self) -> dict[str, Any]:
        scores = {"collapsed": self.collapsed, "health": self.health, "probes": self.all_probes}
        references = {
            name: {key: getattr(own, key) for key in MEASURES}
            for name, own in self.references.items()
        }
        return plain(scores | self.others | references)


Series = Sequence[Measurement]


def over_training(found: Series) -> list[Series]:
    """For each layer of each run, its checkpoints in order."""
    series: dict[object, list[Measurement]] = {}
    for one in found:
        if one.step is not None:
            series.setdefault((one.run, one.layer), []).append(one)
    return [sorted(own, key=lambda one: one.step or 0) for own in series.values() if own[1:]]


def over_depth(found: Series) -> list[Series]:
    """For each subject with several layers, those."""
    series: dict[str, list[Measurement]] = {}
    for one in found:
        series.setdefault(one.subject, []).append(one)
    return [own for own in series.values() if own[1:]]


def latest(found: Series) -> Series:
    """Without the checkpoints that a later one follows."""
    earlier = {one for series in over_training(found) for one in series[:-1]}
    return [one for one in found if one not in earlier]
