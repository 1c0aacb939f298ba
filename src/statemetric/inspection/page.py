"""The page of an inspection."""

from statemetric.inspection import figures
from statemetric.inspection.result import HEADLINE, Inspection, defined, worded
from statemetric.inspection.rows import Row, latest
from statemetric.report.figures import png
from statemetric.report.page import render
from statemetric.report.readings import probe_rows
from statemetric.scores.scoring import REFERENCES


def page_of(result: Inspection, rows: list[Row], observations: int, command: str | None) -> str:
    in_depth, layers = figures.depth(rows) or (None, [])
    drawn = {
        "training": figures.training(rows),
        "depth": in_depth,
        "kept": figures.kept(latest(rows)),
        "alike": figures.alike(rows, result.similarity),
    }
    return render(
        "inspection",
        result=result,
        observations=observations,
        table=worded(rows, {"effective_rank": "", "srank": "srank"} | HEADLINE),
        figures={name: png(figure) for name, figure in drawn.items() if figure},
        layers=layers,
        probes=[(row.name, probe_rows(row.scores["probes"])) for row in rows if row.probes],
        references=[name for name in defined(rows, HEADLINE) if name in REFERENCES],
        command=command,
    )
