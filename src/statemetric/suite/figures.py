"""The benchmark's two figures."""

from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure

from statemetric.report.figures import COLOURS, as_text, grid
from statemetric.suite.aggregate import INTERVAL, Aggregate, Values


def iqm(aggregate: Aggregate, scores: Mapping[str, Values]) -> Figure:
    figure, [[panel]] = grid(1, 1, 6.0, 1.2 + 0.35 * len(scores))
    for row, (name, (value, interval)) in enumerate(aggregate.iqm.items()):
        low, high = interval or (value, value)
        panel.barh(row, high - low, 0.5, low, color=COLOURS[row % len(COLOURS)], alpha=0.5)
        panel.vlines(value, row - 0.25, row + 0.25, "black")
        panel.plot(scores[name].ravel(), np.full(scores[name].size, row + 0.36), "k.", ms=2)
    panel.use_sticky_edges = False
    panel.set_yticks(range(len(scores)), map(as_text, aggregate.iqm))
    panel.invert_yaxis()
    panel.set_xlabel("normalised score")
    panel.set_title(f"interquartile mean, its stratified {INTERVAL}, and each run", fontsize=8)
    return figure


def profiles(aggregate: Aggregate, scores: Mapping[str, Values]) -> Figure:
    figure, [[panel]] = grid(1, 1, 6.0, max(3.3, 0.2 * len(scores)))
    for i, (name, (shares, interval)) in enumerate(aggregate.profiles.items()):
        colour, style = COLOURS[i % len(COLOURS)], ("-", "--", "-.")[i // len(COLOURS) % 3]
        panel.plot(aggregate.thresholds, shares, style, color=colour, label=as_text(name))
        if interval:
            panel.fill_between(aggregate.thresholds, *interval, color=colour, alpha=0.15, lw=0)
    panel.set(xlabel="normalised score τ", ylabel="share of runs above τ")
    panel.set_title(f"performance profiles, with a stratified {INTERVAL} at each τ", fontsize=8)
    figure.legend(loc="outside right upper", frameon=False, fontsize=8)
    return figure


FIGURES = {"iqm": iqm, "profiles": profiles}
