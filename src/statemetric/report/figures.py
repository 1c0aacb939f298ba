"""The look of every figure. Nothing here touches pyplot or its global state."""

import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from statemetric.files.stamps import stamp
from statemetric.scores.intervals import mean_interval

# Okabe and Ito's colours, which stay apart under the common kinds of colour blindness.
COLOURS = (
    "#0072B2",
    "#D55E00",
    "#009E73",
    "#CC79A7",
    "#E69F00",
    "#56B4E9",
    "#555555",
    "#8C6D31",
    "#000000",
)


def grid(
    rows: int, columns: int, width: float = 3.4, height: float = 2.7, **shared: Any
) -> tuple[Figure, Any]:
    figure = Figure((columns * width, rows * height), layout="constrained")
    axes = figure.subplots(rows, columns, squeeze=False, **shared)
    for panel in axes.flat:
        panel.spines[["top", "right"]].set_visible(False)
        panel.set_prop_cycle(color=COLOURS)
        panel.tick_params(labelsize=8)
    return figure, axes


def band(panel: Axes, x: Sequence[float], samples: Sequence[Any], label: str, **style: Any) -> None:
    """The mean over seeds at each x, with its 95% interval."""
    mean, low, high = np.array([mean_interval(values) for values in samples]).T
    (line,) = panel.plot(x, mean, label=label, **style)
    panel.fill_between(x, low, high, color=line.get_color(), alpha=0.18, linewidth=0)


def as_text(name: str) -> str:
    """A leading underscore would hide a label, and a dollar sign would start a formula."""
    shown = "".join(c if c.isprintable() else " " for c in name[:40])
    return " " + shown.replace("$", r"\$")


def no_ticks(panel: Axes) -> None:
    panel.set(xticks=[], yticks=[])


def png(figure: Figure, dpi: int = 110, kind: str | None = None) -> bytes:
    """A figure that becomes a file of its own states its `kind`."""
    data = io.BytesIO()
    figure.savefig(data, format="png", dpi=dpi, metadata={"Software": kind and stamp(kind)})
    return data.getvalue()
