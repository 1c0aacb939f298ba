"""The scores of one layer of one subject, and how such measurements form series."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from statemetric.report.readings import flat_readings
from statemetric.scores.evidence import Evidence
from statemetric.scores.markov import Gain
from statemetric.scores.probes import defined
from statemetric.scores.probing import Probe
from statemetric.scores.scoring import REFERENCES


@dataclass(frozen=True, eq=False)
class Measurement:
    subject: str
    layer: str | None  # None for the subject's output
    run: str | None  # with `step`, for a checkpoint
    step: int | None
    scores: dict[str, Any]  # as `score` returns them
    notes: list[str]
    control_of: str | None = None  # the subject whose untrained copy this is
    hidden: Gain | None = None  # what the past adds to these latents, if it shows hidden state
    evidence: Evidence | str | None = None  # for advice, where it has rivals
    shrunk: bool = False  # some of these latents are small by design

    def _with_layer(self, name: str | None) -> str:
        layer = f"layer {self.layer}" if (self.layer or "").isdecimal() else self.layer
        return ": ".join(filter(None, (name, layer)))

    @property
    def name(self) -> str:
        bare = self.step is not None and self.subject.isdecimal()
        return self._with_layer("step " * bare + self.subject)

    @property
    def series(self) -> str:
        """What a checkpoint's layer is called throughout its run."""
        return self._with_layer(self.run)

    @cached_property
    def probes(self) -> dict[str, Probe]:
        return defined(self.scores["probes"])

    @cached_property
    def columns(self) -> dict[str, Any]:
        """One number for each score."""
        spearman = {k: own["spearman"] for k, own in self.scores.items() if k in REFERENCES}
        return flat_readings(self.scores) | spearman


Series = Sequence[Measurement]


def series_by(found: Series, key: Callable[[Measurement], object]) -> list[Series]:
    series: dict[object, list[Measurement]] = {}
    for one in found:
        series.setdefault(key(one), []).append(one)
    return [own for own in series.values() if own[1:]]


def over_training(found: Series) -> list[Series]:
    """For each layer of each run, its checkpoints, which were measured in order."""
    return series_by([m for m in found if m.step is not None], lambda m: (m.run, m.layer))


def latest(found: Series) -> Series:
    """Without the checkpoints that a later one follows."""
    earlier = {one for series in over_training(found) for one in series[:-1]}
    return [one for one in found if one not in earlier]
