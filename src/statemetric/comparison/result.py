"""What `compare` gives back."""

import textwrap
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from statemetric.comparison import tables
from statemetric.comparison.figures import Figures
from statemetric.encoders.encoder import Encoder
from statemetric.errors import check_choice
from statemetric.report.exports import as_csv, as_latex
from statemetric.report.figures import png
from statemetric.report.page import render
from statemetric.report.words import text_table

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Comparison:
    """`print` it for the table, or let a notebook show it."""

    verdict: str
    methods: dict[str, dict[str, Any]]  # best first: what agents found, and scores over seeds
    skipped: dict[str, str]  # why each was left out
    yardsticks: dict[str, Any]  # the returns of a random and, where known, an optimal policy
    settings: dict[str, Any] = field(repr=False)
    encoders: dict[str, Encoder] = field(repr=False)  # of the first seed
    report: Path | None
    _figures: Figures = field(repr=False, compare=False)

    def to_dict(self) -> dict[str, Any]:
        """As `statemetric compare --json` prints it."""
        keys = ("verdict", "methods", "skipped", "yardsticks", "settings")
        return {"report": self.report and str(self.report)} | {k: getattr(self, k) for k in keys}

    def table(self) -> list[dict[str, Any]]:
        """One flat row per method, best first, as `pandas.DataFrame` takes them."""
        return tables.flat(self.methods)

    def to_csv(self) -> str:
        """`table()` as text."""
        return as_csv(self.table(), FORMAT_VERSION)

    def to_latex(self) -> str:
        """The printed table, as a `tabular` for the package booktabs."""
        return as_latex(tables.as_rows(self._columns()), left=self._text_columns())

    def figure(self, name: str = "learning") -> Figure:
        """The "learning" curves or the "latents", as a Matplotlib figure to change or save."""
        check_choice("figure", name, self._figures.names())
        return self._figures.learning() if name == "learning" else self._figures.latent_spaces()

    def _columns(self) -> dict[str, list[str]]:
        return tables.standings(self.methods) | tables.scores(self.methods)

    def _text_columns(self) -> set[int]:
        return {i for i, title in enumerate(self._columns()) if title in ("method", "experience")}

    def __str__(self) -> str:
        columns = self._columns()
        table = text_table(tables.as_rows(columns), left=self._text_columns())
        if all(s["rank"] is None for s in self.methods.values()):  # the advice rests on these
            table += "\n\n" + text_table(tables.as_rows(tables.readings(self.methods)))
        legend = textwrap.fill(
            f"{tables.legend(columns, self.methods)} {tables.SCORES}".strip(), 100
        )
        left_out = [f"Left out {name}: {reason}" for name, reason in self.skipped.items()]
        return "\n".join([table, "", legend, *left_out, "", self.verdict])

    def _repr_html_(self) -> str:
        figure = png(self.figure(self._figures.names()[0]), 90)
        return render("notebook", result=self, table=tables.as_rows(self._columns()), figure=figure)
