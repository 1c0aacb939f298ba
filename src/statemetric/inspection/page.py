"""The page of an inspection: scores over training and over depth, linear probes, and CKA."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure

from statemetric.inspection.measurement import Series, latest, over_training, series_by
from statemetric.inspection.result import HEADLINE, Inspection, defined, score_rows
from statemetric.report.explorer import Explorer
from statemetric.report.figures import COLOURS, as_text, grid, png
from statemetric.report.page import render
from statemetric.report.readings import probe_rows
from statemetric.scores.scoring import REFERENCES

COLUMNS, MOST_NUMBERED = 3, 16
DASHES = ("-", "--", ":", "-.")


def _label(name: str) -> str:
    """Long names of layers and files differ at their ends."""
    return as_text(name if len(name) <= 40 else f"{name[:12]}…{name[-27:]}")


def _curves(lines: Sequence[tuple[str, list[Any], Series]], in_order: bool) -> tuple[Figure, Any]:
    """A panel for each score, with a line for each (label, x, rows)."""
    titles = defined([row for *_, rows in lines for row in rows], HEADLINE)
    high = -(-len(titles) // COLUMNS)
    figure, axes = grid(high, COLUMNS, 3.2, 2.2 + 0.1 * (len(lines) + 2) / high)
    for panel in axes.flat[len(titles) :]:
        panel.remove()
    for panel, (key, title) in zip(axes.flat, titles.items(), strict=False):
        for i, (_, x, rows) in enumerate(lines):
            turn, colour = divmod(i, len(COLOURS))
            style: dict[str, Any] = {"color": COLOURS[colour], "linestyle": DASHES[turn % 4]}
            if in_order:
                style = {"color": colormaps["viridis"](0.9 * i / len(lines))}
            y = np.array([row.columns.get(key) for row in rows], float)
            panel.plot(x, y, marker=".", **style)
        panel.set_title(title + " (Spearman)" * (key in REFERENCES), fontsize=10)
        low, top = panel.get_ylim()
        wide = key in ("effective_rank", "participation_ratio")
        panel.set_ylim((0, top) if wide else (max(min(low, -0.03), -1), 1.03))
    labels = [_label(label) for label, *_ in lines]
    if any(map(str.strip, labels)):
        figure.legend(axes[0, 0].lines, labels, loc="outside lower center", ncols=2, frameon=False)
    return figure, axes.flat[: len(titles)]


def training(rows: Series) -> Figure | None:
    lines = [(own[0].series, [row.step for row in own], own) for own in over_training(rows)]
    if not lines:
        return None
    figure, panels = _curves(lines, in_order=False)
    for panel in panels:
        panel.set_xlabel("step", fontsize=8)
        panel.ticklabel_format(axis="x", scilimits=(-3, 4))
    return figure


def depth(rows: Series) -> tuple[Figure, list[str]] | None:
    """With the layers that its numbers stand for."""
    if not (series := series_by(rows, lambda row: row.subject)):
        return None
    layers = list(dict.fromkeys(str(row.layer) for own in series for row in own))
    lines = [(own[0].subject, [layers.index(str(r.layer)) + 1 for r in own], own) for own in series]
    runs = {own[0].run for own in series}
    figure, panels = _curves(lines, in_order=len(runs) == 1 and None not in runs)
    for panel in panels:
        panel.set_xlabel("layer", fontsize=8)
        panel.locator_params("x", integer=True)
    return figure, layers


def _heat(values: Any, down: Sequence[str], across: Sequence[str]) -> Figure:
    values = np.array(values, float)
    cell = 0.5 if len(across) <= MOST_NUMBERED else 8 / len(across)
    line = min(0.32, max(8 / len(down), 0.14))
    slanted = 0.05 * max(map(len, across))
    figure, [[panel]] = grid(1, 1, 3 + cell * len(across), 0.7 + slanted + line * len(down))
    image = panel.imshow(
        values, cmap=colormaps["Blues"].with_extremes(bad="#ddd"), vmin=0, vmax=1, aspect="auto"
    )
    panel.set_xticks(range(len(across)), across, rotation=40, ha="right", rotation_mode="anchor")
    panel.set_yticks(range(len(down)), down)
    panel.spines[:].set_visible(False)
    if len(across) <= MOST_NUMBERED and len(down) <= 2 * MOST_NUMBERED:
        for (y, x), value in np.ndenumerate(values):
            text = "–" if np.isnan(value) else "< 0" if value <= -0.005 else f"{abs(value):.2f}"
            colour = "white" if value > 0.6 else "black"
            panel.text(x, y, text, ha="center", va="center", fontsize=8, color=colour)
    else:
        figure.colorbar(image, shrink=0.4)
    return figure


def probes(rows: Series) -> Figure | None:
    if not (targets := list(dict.fromkeys(name for row in rows for name in row.probes))):
        return None
    values = [[row.columns.get(f"probe_{name}") for name in targets] for row in rows]
    return _heat(values, [_label(row.name) for row in rows], list(map(_label, targets)))


def similarities(rows: Series, similarity: Any) -> Figure | None:
    numbers = [str(i + 1) for i in range(len(rows))]
    labels = [f"{_label(row.name)}  {i}" for i, row in zip(numbers, rows, strict=True)]
    return _heat(similarity, labels, numbers) if rows[1:] else None


def inspection_page(result: Inspection, explorer: Explorer, command: str | None) -> str:
    found = result.measurements
    in_depth, layers = depth(found) or (None, [])
    drawn = {
        "training": training(found),
        "depth": in_depth,
        "kept": probes(latest(found)),
        "alike": similarities(found, result.similarity),
    }
    return render(
        "inspection",
        result=result,
        observations=len(explorer.truth.states),
        explorer=explorer,
        table=score_rows(found, {"effective_rank": "", "srank": "srank"} | HEADLINE),
        figures={name: png(figure) for name, figure in drawn.items() if figure},
        layers=layers,
        probes=[(one.name, probe_rows(one.scores["probes"])) for one in found if one.probes],
        references=[name for name in defined(found, HEADLINE) if name in REFERENCES],
        command=command,
    )
