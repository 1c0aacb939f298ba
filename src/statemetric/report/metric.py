"""The page that shows which states of an MDP are alike."""

import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from statemetric.buffers.observations import columns_of, describe
from statemetric.mdp.counts import unexplored
from statemetric.mdp.model import MDP
from statemetric.metrics.aggregation import ValueLost
from statemetric.metrics.embedding import fit
from statemetric.metrics.metric import Metric
from statemetric.report.figures import COLOURS, grid, png
from statemetric.report.page import render

Picture = Callable[[int], NDArray[np.uint8]]  # of a state, as (height, width, 3)
MOST_CLASSES, MOST_PICTURED_CLASSES = 1500, 300
NEAREST, PICTURES_PER_CLASS, PICTURE_SIDE = 3, 3, 105
MAP_WIDTH, MAP_HEIGHT, MAP_MARGIN, MAP_PICTURE = 720, 520, 50, 64
LABEL_LETTERS, LETTER_WIDTH, LINE_HEIGHT = 22, 8, 16
EPSILONS, HIGHEST_ROOT = 9, 8


@dataclass
class _Class:
    number: int
    names: list[str]
    pictures: list[bytes]
    nearest: list[tuple[int, str, float]]  # each other class's number, first name and distance
    x: float
    y: float
    label: str = ""  # on the map, where there is room


class _Merging(NamedTuple):
    epsilon: float
    states: int
    bound: float
    lost: ValueLost


def observed(mdp: MDP) -> Picture | None:
    """The states' own observations, if they are images."""
    seen = mdp.observations
    if seen is None or (seen.ndim == 1 and not seen.dtype.names):
        return None
    part = next((part for part in describe(seen, {}) if part.layout), None)
    if part is None:
        return None

    def picture(state: int) -> NDArray[np.uint8]:
        planes = part.as_planes(columns_of(seen[state : state + 1])[part.key])[0] / part.divisor
        planes = np.nan_to_num(planes if len(planes) == 3 else planes[[-1] * 3])
        levels = (planes / max(planes.max(), 1)).clip(0, 1)
        return (255 * levels).astype(np.uint8).transpose(1, 2, 0)

    return picture


def thumbnail(pixels: NDArray[np.uint8]) -> bytes:
    image, data = Image.fromarray(pixels), io.BytesIO()
    image.thumbnail((PICTURE_SIDE, PICTURE_SIDE), Image.Resampling.BOX)
    image.save(data, "PNG")
    return data.getvalue()


def _root(distances: NDArray[np.float64]) -> int:
    """The lowest that lifts the median distance to half of the largest.

    Distances shrink geometrically away from a reward, so as they are, most classes form one clump.
    A root of a metric is a metric, and keeps the order of distances.
    """
    apart = distances[distances > 0]
    share = np.median(apart) / apart.max() if apart.size else 1
    return int(np.clip(np.ceil(-np.log2(share)), 1, HIGHEST_ROOT))


def _on_the_map(points: NDArray[np.float64]) -> NDArray[np.float64]:
    """One scale for both axes, so that distances on the page mean something."""
    size, low, high = np.array([MAP_WIDTH, MAP_HEIGHT]), points.min(0), points.max(0)
    scale = ((high - low) / (size - 2 * MAP_MARGIN)).max() or 1.0
    return size / 2 + (points - (low + high) / 2) / scale


def _label(classes: list[_Class]) -> None:
    """Label the largest classes first, and none that would cover another's label."""
    taken: list[tuple[float, float, float]] = []
    for c in sorted(classes, key=lambda c: -len(c.names)):
        name = c.names[0]
        name = name if len(name) <= LABEL_LETTERS else name[: LABEL_LETTERS - 1] + "…"
        label = name + (f" +{len(c.names) - 1}" if len(c.names) > 1 else "")
        width = max(LETTER_WIDTH * len(label), MAP_PICTURE * bool(c.pictures))
        height = LINE_HEIGHT + MAP_PICTURE * bool(c.pictures)
        if all(2 * abs(c.x - x) > width + w or abs(c.y - y) > height for x, y, w in taken):
            c.label = label
            taken.append((c.x, c.y, width))


def _untried(mdp: MDP) -> set[int] | None:
    """Of an estimated MDP: the states with an outcome that was filled in."""
    return None if mdp.visits is None else {*np.flatnonzero(unexplored(mdp).any(1)).tolist()}


def _classes(metric: Metric, picture: Picture | None) -> tuple[list[_Class], int, float]:
    """The classes, evenly chosen if there are too many, and the map's root and distortion."""
    numbers, leaders, sizes = np.unique(metric.classes, return_index=True, return_counts=True)
    most = MOST_PICTURED_CLASSES if picture else MOST_CLASSES
    shown = np.linspace(0, len(leaders) - 1, min(most, len(leaders))).round().astype(int)
    distances = metric.between(leaders[shown, None], leaders)
    root = _root(target := distances[:, shown].clip(0))
    points, distortion = fit(target ** (1 / root), sizes[shown].astype(np.float64), 2)
    classes, untried = [], _untried(metric.mdp) or ()
    marked = [name + "?" * (state in untried) for state, name in enumerate(metric.states)]
    for k, row, (x, y) in zip(shown, distances, _on_the_map(points), strict=True):
        members = np.flatnonzero(metric.classes == numbers[k])
        others = [i for i in np.argsort(row, kind="stable")[: NEAREST + 1] if i != k][:NEAREST]
        pictures = [thumbnail(picture(s)) for s in members[:PICTURES_PER_CLASS]] if picture else []
        nearest = [(numbers[i], marked[leaders[i]], float(row[i])) for i in others]
        names = [marked[state] for state in members]
        classes.append(_Class(numbers[k], names, pictures, nearest, round(x, 1), round(y, 1)))
    _label(classes)
    return classes, root, distortion


def _mergings(metric: Metric, gamma: float, closest: float, asked: float | None) -> list[_Merging]:
    """From nothing merged, over the closest classes, to nearly all."""
    largest = float(metric.distances.max()) or 1.0
    smallest = np.clip(1.05 * closest, largest / 200, largest / 4)
    steps = np.geomspace(smallest, 0.8 * largest, EPSILONS)
    epsilons = {float(f"{step:.2g}") for step in steps} | {0.0, asked or 0.0}
    mergings = []
    for epsilon in sorted(epsilons):
        small = metric.aggregate(epsilon, gamma=gamma)
        lost = metric.value_lost(small, gamma=gamma)
        mergings.append(_Merging(epsilon, small.mdp.n_states, small.value_bound, lost))
    return mergings


def _trade_off(mergings: list[_Merging]) -> bytes:
    figure, [[panel]] = grid(1, 1, 6.0, 3.2)
    sizes, lost = [m.states for m in mergings], [m.lost for m in mergings]
    panel.plot(sizes, [x.value_error for x in lost], "o-", label="largest error of a value")
    if lost[0].worst_loss is not None:
        panel.plot(sizes, [x.worst_loss for x in lost], "s-", label="value lost, at worst")
        panel.plot(sizes, [x.start_loss for x in lost], "^-", label="value lost, from the start")
    top = 1.25 * max(max(filter(None, x), default=0) for x in lost)
    panel.plot(sizes, [m.bound for m in mergings], ":", color=COLOURS[6], label="proven bound")
    panel.set(xlabel="states left", ylabel="value", ylim=(-0.03 * top, top) if top else None)
    panel.invert_xaxis()
    panel.locator_params("x", integer=True)
    figure.legend(loc="outside upper center", ncols=2, frameon=False, fontsize=8)
    return png(figure)


def metric_page(
    metric: Metric,
    name: str,
    summary: Sequence[str],
    *,
    gamma: float,
    epsilon: float | None,
    picture: Picture | None,
    command: str,
) -> str:
    """`summary` is what the terminal is told; `epsilon` is shown among the others."""
    classes, root, distortion = _classes(metric, picture or observed(metric.mdp))
    closest = min((c.nearest[0][2] for c in classes if c.nearest), default=0.0)
    mergings = _mergings(metric, gamma, closest, epsilon)
    return render(
        "metric",
        name=name,
        summary=summary,
        classes=classes,
        shown={c.number for c in classes},
        n_classes=len(np.unique(metric.classes)),
        root=root,
        distortion=distortion,
        untried=_untried(metric.mdp),
        map={"width": MAP_WIDTH, "height": MAP_HEIGHT, "picture": MAP_PICTURE},
        mergings=mergings,
        trade_off=_trade_off(mergings),
        gamma=gamma,
        command=command,
    )
