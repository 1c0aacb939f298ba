"""Pictures of one encoder: its distances, its curves, and the pairs it confuses."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from statemetric.buffers.buffer import Buffer
from statemetric.buffers.observations import columns_of, take
from statemetric.report.figures import as_text, grid, png
from statemetric.report.frames import Frames, compressed, thumbnail

MOST_POINTS, FRAME_BYTES, SHEET_BYTES = 2000, 4000, 40_000


def principal_components(latents: NDArray[Any], count: int = 2) -> NDArray[Any]:
    """(samples, count), with zeros where there are fewer."""
    from sklearn.utils.extmath import randomized_svd

    centred = latents - latents.mean(0, dtype=np.float64).astype(np.result_type(latents, "f4"))
    left, sizes, _ = randomized_svd(centred, count, n_iter=4, random_state=0)
    return np.pad(left * sizes, ((0, 0), (0, count - len(sizes))))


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


def contact_sheet(images: NDArray[Any]) -> bytes:
    """(rows, columns, planes, height, width) as one picture."""
    framed = np.pad(images, [(0, 0)] * 3 + [(1, 1)] * 2, constant_values=0.6)
    rows, _, planes, height, _ = framed.shape
    sheet = framed.transpose(0, 3, 1, 4, 2).reshape(rows * height, -1, planes)
    sheet = sheet if planes == 3 else sheet[..., [-1] * 3]
    return compressed((255 * np.nan_to_num(sheet).clip(0, 1)).astype(np.uint8), SHEET_BYTES)


def worst_pairs(
    scores: Mapping[str, Any], buffer: Buffer | None, picture: Callable[[int], Any] | None = None
) -> list[dict[str, Any]]:
    """The scores' worst pairs, each end with a label and, where there is one, a picture."""

    frames = Frames.of(buffer)

    def end(row: int, label: str) -> dict[str, Any]:
        shown = picture(row) if picture else frames.pictures([row])[0] if frames else None
        if shown is not None:
            return {"label": label, "picture": compressed(thumbnail(shown, 128), FRAME_BYTES)}
        columns = columns_of(take(buffer.observations, np.array([row]))) if buffer else {}
        for column in columns.values():
            if 0 < column.size <= 8 and column.ndim > 1:
                label += f": {np.round(column[0].astype(float), 2).tolist()}"
        return {"label": label, "picture": None}

    pairs = []
    for pair in scores.get("worst_pairs", []):
        noun, names = ("state", pair["states"]) if "states" in pair else ("sample", pair["rows"])
        pairs.append(pair | {"ends": list(map(end, pair["rows"], (f"{noun} {n}" for n in names)))})
    return pairs
