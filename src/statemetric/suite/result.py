"""What `benchmark` gives back."""

import textwrap
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from statemetric.comparison.result import Comparison
from statemetric.errors import check_choice
from statemetric.report.exports import as_csv, as_latex
from statemetric.report.figures import png
from statemetric.report.page import render
from statemetric.report.words import text_table
from statemetric.suite import tables
from statemetric.suite.aggregate import INTERVAL, Aggregate, Values
from statemetric.suite.figures import FIGURES

FORMAT_VERSION, KIND = 1, "benchmark"
TEXT_COLUMNS = {"overview": (0,), "improvement": (0,), "environments": (0, 1)}


@dataclass(frozen=True)
class Benchmark:
    """What `benchmark` found. `print` it for the tables, or let a notebook show it.

    Attributes:
        verdict: Which method leads, in a few sentences.
        aggregate: By method, best first: the interquartile mean `iqm`, the probability of
            `improvement` over each other method, and the performance `profile` at
            `settings["thresholds"]`. Each has a 95% stratified bootstrap interval, such as
            `iqm_interval`, unless there is one seed.
        scores: By method, the normalised scores as (seeds, environments), as rliable takes them.
        comparisons: Each environment's own `Comparison`, in the order of those columns.
        skipped: Why each method that is missing from the aggregate was left out.
        settings: The `measure`, the `seeds`, and the `score_ranges` that became 0 to 1.
        report: The path of the HTML page, if there is an output folder.
    """

    verdict: str
    aggregate: dict[str, dict[str, Any]] = field(repr=False)
    scores: dict[str, Values] = field(repr=False, compare=False)
    comparisons: dict[str, Comparison] = field(repr=False)
    skipped: dict[str, str]
    settings: dict[str, Any] = field(repr=False)
    report: Path | None
    _aggregate: Aggregate = field(repr=False, compare=False)

    def to_dict(self) -> dict[str, Any]:
        """Convert the result to plain data.

        Returns:
            What `statemetric compare ENV ENV --json` prints: every attribute.
        """
        keys = ("verdict", "aggregate", "skipped", "settings")
        return {
            "report": self.report and str(self.report),
            **{key: getattr(self, key) for key in keys},
            "scores": {name: own.tolist() for name, own in self.scores.items()},
            "comparisons": {env: own.to_dict() for env, own in self.comparisons.items()},
        }

    def table(self) -> list[dict[str, Any]]:
        """Flatten the aggregate.

        Returns:
            One dict per method, best first, as `pandas.DataFrame` takes them: the IQM, each run's
            score, and the probabilities of improvement.
        """

        def cells(key: str, value: float | None, interval: Any = None) -> dict[str, Any]:
            low, high = interval or (None, None)
            return {key: value, f"{key}_low": low, f"{key}_high": high}

        rows, pairs = [], self._aggregate.improvement
        for name, iqm in self._aggregate.iqm.items():
            row = {"method": name, **cells("iqm", *iqm), "interval": f"stratified {INTERVAL}"}
            for env, own in zip(self.comparisons, self.scores[name].T.tolist(), strict=True):
                seeds = zip(self.settings["seeds"], own, strict=True)
                row |= {f"score_{env}_seed_{seed}": score for seed, score in seeds}
            for rival in self.aggregate:
                row |= cells(f"improvement_over_{rival}", *pairs.get((name, rival), [None]))
            rows.append(row)
        return rows

    def to_csv(self) -> str:
        """Format `table()` as CSV.

        Returns:
            The file's text.
        """
        return as_csv(self.table(), FORMAT_VERSION, KIND)

    def to_latex(self, name: str = "overview") -> str:
        """Format a table for a paper.

        Args:
            name: "overview" for the normalised scores, "improvement" for the probabilities of
                improvement, or "environments" for each environment's returns.

        Returns:
            A `tabular` for the package booktabs.
        """
        check_choice("table", name, TEXT_COLUMNS)
        return as_latex(self._tables()[name], TEXT_COLUMNS[name], KIND)

    def figure(self, name: str = "iqm") -> Figure:
        """Draw all methods in one figure.

        Args:
            name: "iqm" for the interquartile means, or "profiles" for the performance profiles.

        Returns:
            A Matplotlib figure to change or save.
        """
        check_choice("figure", name, FIGURES)
        return FIGURES[name](self._aggregate, self.scores)

    def _tables(self) -> dict[str, tables.Rows]:
        return {
            "overview": tables.overview(self._aggregate, self.scores, self.comparisons),
            "improvement": tables.improvements(self._aggregate),
            "environments": tables.environments(self.comparisons, self.settings["measure"]),
        }

    def _legends(self) -> dict[str, str]:
        return tables.legends(self.settings["measure"], self.settings["score_ranges"])

    def _page(self, folders: dict[str, str], command: str | None) -> str:
        parts = {"tables": self._tables(), "legends": self._legends(), "folders": folders}
        figures = {name: png(self.figure(name)) for name in FIGURES}
        return render("benchmark", result=self, figures=figures, command=command, **parts)

    def __str__(self) -> str:
        rows, legends = self._tables(), self._legends()
        parts = [
            f"{text_table(rows[name], TEXT_COLUMNS[name])}\n\n{textwrap.fill(legends[name], 100)}\n"
            for name in ("environments", "overview")
        ]
        parts += [f"Left out {name}: {reason}" for name, reason in self.skipped.items()]
        return "\n".join([*parts, self.verdict])

    def _repr_html_(self) -> str:
        figure = png(self.figure(), 90)
        return render("notebook", result=self, table=self._tables()["overview"], figure=figure)
