"""What an experiment is: runs, the claims that they test, and one figure."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, Protocol, TypeVar

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

from statemetric.runs.jobs import Job
from statemetric.scores.intervals import mean_interval

SCALES = ("quick", "standard", "paper")
Row = dict[str, Any]  # keys that start with "_" hold curves for the figure, and are not tabulated
Claim = dict[str, Any]
T = TypeVar("T")


@dataclass(frozen=True)
class Request:
    scale: str
    seed: int = 0
    env: str | None = None
    device: str = "cpu"
    methods: Mapping[str, Any] | None = None  # by name, as `compare` takes them; None: the usual
    only: Mapping[str, Any] | None = None  # the arguments of the runs that are wanted

    @property
    def compute(self) -> Row:
        """The arguments that say how long and where an encoder trains."""
        return {"scale": self.scale, "device": self.device}

    def pick(self, quick: T, standard: T, paper: T) -> T:
        return (quick, standard, paper)[SCALES.index(self.scale)]

    def choose(self, key: str, usual: Collection[str], possible: Collection[str]) -> list[str]:
        """The usual values of an argument, or one that runs only when it is asked for.

        For an unknown one it gives them all, so that the error lists them.
        """
        if (wanted := (self.only or {}).get(key)) is None:
            return list(usual)
        return [wanted] if str(wanted) in possible else [*dict.fromkeys([*usual, *possible])]

    def seeds(self, standard: int, paper: int) -> range:
        return range(self.seed, self.seed + self.pick(2, standard, paper))


class Runs(list[Row]):
    def where(self, **wanted: Any) -> "Runs":
        """Rows with these values. A list or a tuple stands for any of its members."""
        sets = {k: v if isinstance(v, list | tuple) else [v] for k, v in wanted.items()}
        return Runs(row for row in self if all(row.get(k) in v for k, v in sets.items()))

    def distinct(self, key: str) -> list[Any]:
        return list(dict.fromkeys(row[key] for row in self if key in row))

    def column(self, key: str) -> NDArray[np.float64]:
        return np.array([row[key] for row in self], dtype=np.float64)

    def by_seed(self, measure: "str | Callable[[Runs], float]") -> NDArray[np.float64]:
        """One number per seed: a column's mean, or any function of that seed's rows."""
        groups = [self.where(seed=seed) for seed in self.distinct("seed")]
        if isinstance(measure, str):
            return np.array([group.column(measure).mean() for group in groups])
        return np.array([measure(group) for group in groups])

    def against(self, x: str, y: str) -> tuple[list[Any], list[NDArray[np.float64]]]:
        """Each value of `x`, and the seeds' values of `y` there."""
        values = self.distinct(x)
        return values, [self.where(**{x: value}).by_seed(y) for value in values]

    def sweep(self, measure: "Callable[[Runs], Any]") -> dict[str, Any]:
        """For `claim`: the measure under each setting."""
        return {name: measure(self.where(setting=name)) for name in self.distinct("setting")}

    def difference(self, keys: Sequence[str], first: Row, **changed: Any) -> dict[str, Any]:
        """Per setting and seed, the mean of `keys` where `first`, minus it where `changed`."""

        def mean(runs: Runs) -> NDArray[np.float64]:
            return np.mean([runs.by_seed(key) for key in keys], axis=0)

        return self.sweep(lambda r: mean(r.where(**first)) - mean(r.where(**first | changed)))

    def correlation(self, x: str, y: str) -> float:
        first, second = self.column(x), self.column(y)
        if len(self) < 2 or not first.std() > 0 or not second.std() > 0:
            return np.nan
        return float(np.corrcoef(first, second)[0, 1])


class Experiment(Protocol):
    """What an experiment's module defines. Each job gives a list of rows."""

    SOURCE: str
    QUESTION: str
    jobs: Callable[[Request], Sequence[Job]]
    claims: Callable[[Runs], list[Claim]]
    figure: Callable[[Runs], Figure]


def job_grid(run: Callable[..., list[Row]], fixed: Row, **axes: Collection[Any]) -> list[Job]:
    """One job for each combination of the axes' values. The last axis varies fastest."""
    combinations = (dict(zip(axes, values, strict=True)) for values in product(*axes.values()))
    return [Job(run, fixed | arguments) for arguments in combinations]


def verdict(text: str, paper: float | str | None, source: str, *findings: Row) -> Claim:
    """From one finding, or from one per `setting`; the claim's own figures are the first's."""
    held = [own["holds"] for own in findings]
    status = "holds" if all(held) else "holds under" if any(held) else "does not hold"
    entry = {"claim": text, "paper": paper, "source": source, "status": status, "holds": all(held)}
    if all("contradicted" in own for own in findings):
        entry["contradicted"] = all(own["contradicted"] for own in findings)
    entry |= {key: findings[0].get(key) for key in ("measured", "interval")}
    entry["non_finite_seeds"] = sum(own.get("non_finite_seeds", 0) for own in findings)
    return entry | {"settings": [own for own in findings if "setting" in own], "reason": None}


def untestable(entry: Claim, reason: str) -> Claim:
    """What was measured stays, and decides nothing."""
    return entry | {"status": "cannot be tested", "holds": False, "reason": reason}


def _finding(by_seed: Any, above: float, below: float) -> Row:
    values = np.atleast_1d(np.asarray(by_seed, dtype=np.float64))
    finite = values[np.isfinite(values)]
    found: Row = {"measured": None, "interval": None, "holds": False, "contradicted": False}
    if finite.size:
        mean, low, high = (round(value, 6) for value in mean_interval(finite))
        found = {"measured": mean, "interval": [low, high], "holds": above < low and high < below}
        found["contradicted"] = high <= above or below <= low
    return found | {"non_finite_seeds": values.size - finite.size}


def claim(
    text: str,
    paper: float | str | None,
    by_seed: Any,
    *,
    above: float = -np.inf,
    below: float = np.inf,
) -> Claim:
    """A claim holds when the whole 95% interval over seeds lies between `above` and `below`.

    It is contradicted when the whole interval lies outside them, and undecided otherwise.
    `by_seed` may map the names of settings to their seeds' values. The papers state directions and
    no tolerances, so a claim with a bound other than 0 is ours.
    """
    if isinstance(by_seed, Mapping):
        findings = [{"setting": n} | _finding(own, above, below) for n, own in by_seed.items()]
    else:
        findings = [_finding(by_seed, above, below)]
    theirs = paper is not None and {above, below} <= {-np.inf, 0, np.inf}
    entry = verdict(text, paper, "paper" if theirs else "ours", *findings)
    if all(own["measured"] is None for own in findings):
        lost = entry["non_finite_seeds"]
        return untestable(entry, "no seed gave a finite value" if lost else "no run qualifies")
    return entry


def matches(text: str, paper: float, by_seed: Any, within: float) -> Claim:
    text = f"{text} is the paper's, within {within:g}"
    return claim(text, paper, by_seed, above=paper - within, below=paper + within)
