"""Pictures of one encoder: its latent space, its distances, and the pairs it confuses."""

import io
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from statemetric.buffers.buffer import Buffer
from statemetric.buffers.observations import columns_of, describe, take
from statemetric.report.figures import as_text, grid, png

MOST_POINTS = 2000


def principal_plane(latents: NDArray[Any]) -> NDArray[np.float64]:
    from sklearn.utils.extmath import randomized_svd

    centred = np.pad(latents - latents.mean(0, dtype=np.float64), ((0, 0), (0, 1)))
    left, sizes, _ = randomized_svd(centred, 2, random_state=0)
    return left * sizes


def latent_space(latents: NDArray[Any], colours: NDArray[Any] | None) -> bytes:
    shown = slice(None, None, -(-len(latents) // MOST_POINTS))
    figure, [[panel]] = grid(1, 1)
    points = principal_plane(latents[shown])
    panel.scatter(
        *points.T, c=None if colours is None else colours[shown], s=18 if len(points) < 200 else 5
    )
    panel.set(xlabel="first principal component", ylabel="second principal component")
    panel.set_aspect("equal", "datalim")
    return png(figure, 90)


def distance_figures(samples: Mapping[str, Any]) -> dict[str, bytes]:
    figures = {}
    for name, (reference, latent) in samples.items():
        figure, [[panel]] = grid(1, 1)
        panel.scatter(reference, latent, s=5, alpha=0.35, linewidths=0)
        panel.set(xlabel=f"{name} distance", ylabel="latent distance", ylim=(0, None))
        figures[f"Latent against {name} distance"] = png(figure, 90)
    return figures


def curves(
    lines: Mapping[str, Sequence[Any]],
    x: str,
    y: str,
    width: float = 3.4,
    log: bool = False,
    kind: str | None = None,
) -> bytes:
    """`lines` maps a label to (xs, ys). Labels that start with a space stay out of the legend."""
    figure, [[panel]] = grid(1, 1, width, 2.7 if width < 5 else 3.2)
    drawn = {label: panel.plot(*line, linewidth=1.4)[0] for label, line in lines.items()}
    panel.set(xlabel=x, ylabel=y, yscale="log" if log else "linear")
    panel.ticklabel_format(axis="x", scilimits=(-3, 4))
    if named := {label: line for label, line in drawn.items() if not label.startswith(" ")}:
        panel.legend(list(named.values()), list(map(as_text, named)), frameon=False, fontsize=8)
    return png(figure, 90, kind)


def planes_png(planes: NDArray[Any]) -> bytes:
    """(planes, height, width) in [0, 1]: three planes as colour, otherwise the newest."""
    pixels = planes.transpose(1, 2, 0) if len(planes) == 3 else planes[-1]
    data = io.BytesIO()
    Image.fromarray((255 * np.nan_to_num(pixels).clip(0, 1)).astype(np.uint8)).save(data, "PNG")
    return data.getvalue()


def contact_sheet(images: NDArray[Any]) -> bytes:
    """(rows, columns, planes, height, width) as one picture."""
    framed = np.pad(images, [(0, 0)] * 3 + [(1, 1)] * 2, constant_values=0.6)
    rows, _, planes, height, _ = framed.shape
    return planes_png(framed.transpose(2, 0, 3, 1, 4).reshape(planes, rows * height, -1))


def worst_pairs(
    scores: Mapping[str, Any], buffer: Buffer | None, picture: Callable[[int], Any] | None = None
) -> list[dict[str, Any]]:
    """The scores' worst pairs, each end with a label and, where there is one, a picture."""

    def end(row: int, label: str) -> dict[str, Any]:
        if picture is not None:
            return {"label": label, "picture": planes_png(picture(row).transpose(2, 0, 1) / 255)}
        if buffer is not None:
            columns = columns_of(take(buffer.observations, np.array([row])))
            for part in describe(buffer.observations, buffer.categories):
                if part.layout:
                    planes = part.as_planes(columns[part.key])[0] / part.divisor
                    return {"label": label, "picture": planes_png(planes / max(planes.max(), 1))}
                if 0 < columns[part.key].size <= 8 and not part.categories:
                    label += f": {np.round(columns[part.key][0].astype(float), 2).tolist()}"
        return {"label": label, "picture": None}

    pairs = []
    for pair in scores.get("worst_pairs", []):
        noun, names = ("state", pair["states"]) if "states" in pair else ("sample", pair["rows"])
        pairs.append(pair | {"ends": list(map(end, pair["rows"], (f"{noun} {n}" for n in names)))})
    return pairs
