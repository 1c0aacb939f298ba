"""The two figures that show all methods at once."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

from statemetric.agents.evaluation import Baselines
from statemetric.report.figures import COLOURS, as_text, grid, no_ticks
from statemetric.report.latents import MOST_POINTS, principal_components

MOST_COLUMNS = 5


def learning(
    runs: Mapping[str, NDArray[np.float64]], eval_steps: Sequence[int], known: Baselines | None
) -> Figure:
    """Of (seeds, runs, steps). Bands are a standard error over seeds, or over one seed's runs."""
    figure, [[panel]] = grid(1, 1, 6.0, max(3.3, 0.2 * len(runs)))
    lines = {}
    for i, (name, curves) in enumerate(runs.items()):
        units = curves.mean(1) if len(curves) > 1 else curves[0]
        mean, error = units.mean(0), units.std(0) / np.sqrt(max(len(units) - 1, 1))
        colour, style = COLOURS[i % len(COLOURS)], ("-", "--", "-.")[i // len(COLOURS) % 3]
        [lines[name]] = panel.plot(eval_steps, mean, style, color=colour, linewidth=1.5)
        panel.fill_between(eval_steps, mean - error, mean + error, color=colour, alpha=0.15, lw=0)
    handles, labels = list(lines.values()), list(map(as_text, lines))
    if known:
        for value, label, shade in (
            (known.random_policy, "random policy", "#999999"),
            (known.optimal_policy, "optimal policy", "#000000"),
        ):
            if value is not None:
                handles.append(panel.axhline(value, color=shade, linestyle=":", lw=1))
                labels.append(label)
    panel.set(xscale="log", xlabel="environment steps", ylabel="return" if known else "score")
    panel.xaxis.set_minor_formatter("")
    over = "seeds" if len(curves) > 1 else "agents"
    panel.set_title(f"mean ± standard error over {len(units)} {over}", fontsize=8)
    figure.legend(handles, labels, loc="outside right upper", frameon=False, fontsize=8)
    return figure


def latent_spaces(spaces: Mapping[str, NDArray[Any]], factors: NDArray[Any] | None) -> Figure:
    count = len(spaces)
    rows = -(-count // MOST_COLUMNS)
    figure, axes = grid(rows, -(-count // rows), 2.0, 2.1)
    for panel in axes.flat:
        no_ticks(panel)
        panel.spines[:].set(visible=False, color="#cccccc")
    for panel, (name, latents) in zip(axes.flat, spaces.items(), strict=False):
        shown = slice(None, None, -(-len(latents) // MOST_POINTS))
        points = principal_components(latents[shown])
        size = 14 if len(points) < 200 else 3
        panel.scatter(*points.T, c=_colours(factors, shown, len(points)), s=size, linewidths=0)
        panel.set_title(as_text(name), fontsize=10)
        panel.spines[:].set_visible(True)
        panel.set_aspect("equal", "datalim")
    return figure


def _colours(factors: NDArray[Any] | None, shown: slice, count: int) -> NDArray[np.float64]:
    """Red follows the first true factor and blue the second."""
    colours = np.tile([0.1, 0.45, 0.7], (count, 1))
    if factors is not None:
        own = np.asarray(factors, np.float64)[shown, :2]
        shares = (own - own.min(0)) / np.where(np.ptp(own, 0), np.ptp(own, 0), 1)
        colours[:, : 2 * own.shape[1] : 2] = 0.1 + 0.8 * shares
    return colours
