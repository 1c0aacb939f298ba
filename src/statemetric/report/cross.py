"""The page that shows what changed between two MDPs, and what carries over."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from statemetric.metrics.cross import Changes, CrossMetric
from statemetric.metrics.transfer import Transfer, ValueBounds
from statemetric.report.figures import COLOURS, grid, png
from statemetric.report.metric import Picture, observed, thumbnail
from statemetric.report.page import render

MOST_ROWS = 12


def _values(bounds: ValueBounds, transfer: Transfer | None) -> bytes:
    """The bounds, and beside them the losses, which may be on a far smaller scale."""
    figure, [panels] = grid(1, 2 if transfer else 1, 4.6, 3.2)
    order, x = np.argsort(transfer.values if transfer else bounds.upper), range(len(bounds.upper))
    band = bounds.lower[order], bounds.upper[order]
    panels[0].fill_between(x, *band, step="mid", color=COLOURS[5], alpha=0.4, label="proven bounds")
    panels[0].set(xlabel="new states, by value", ylabel="value")
    if transfer:
        panels[0].plot(transfer.values[order], ".", color="k", ms=3, label="optimal value")
        if transfer.copy_loss is not None:
            panels[1].plot(transfer.copy_loss[order], "x", color=COLOURS[1], label="old policy")
        panels[1].plot(transfer.loss[order], ".", color=COLOURS[0], label="transferred policy")
        panels[1].set(xlabel="new states, by value", ylabel="value lost")
    figure.legend(loc="outside upper center", ncols=4, frameon=False, fontsize=8)
    return png(figure)


def cross_page(
    cross: CrossMetric,
    names: Sequence[str],
    summary: Sequence[str],
    changes: Changes | None,
    bounds: ValueBounds,
    transfer: Transfer | None,
    *,
    gamma: float,
    pictures: Sequence[Picture | None],
    command: str,
) -> str:
    """`names` and `pictures` are of the old MDP and the new; `summary` is the terminal's."""
    draw = pictures[0] or observed(cross.old), pictures[1] or observed(cross.new)

    @cache
    def picture(side: int, state: int) -> bytes | None:
        return thumbnail(own(state)) if (own := draw[side]) else None

    return render(
        "cross",
        cross=cross,
        names=names,
        summary=summary,
        changes=changes,
        moved=changes.largest_first() if changes else np.empty(0, int),
        bounds=bounds,
        transfer=transfer,
        worst=np.lexsort((-transfer.values, -transfer.loss)) if transfer else (),
        figure=_values(bounds, transfer),
        picture=picture,
        most=MOST_ROWS,
        gamma=gamma,
        command=command,
    )
