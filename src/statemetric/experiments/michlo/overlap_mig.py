"""Fig. 2b: disentanglement fades as the squares stop overlapping."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

from statemetric.buffers.buffer import Buffer
from statemetric.buffers.rows import Lazy
from statemetric.encoders.networks import pick_device
from statemetric.experiments.base import Claim, Request, Row, Runs, claim, job_grid, matches
from statemetric.experiments.michlo.squares import AUTHORS, model
from statemetric.learn.fitting import fitting_of
from statemetric.methods import registry
from statemetric.report.figures import COLOURS, grid
from statemetric.runs.jobs import Job
from statemetric.scores.disentanglement import mig

SOURCE = "Michlo et al. 2022, Fig. 2b"
QUESTION = "Do VAEs disentangle less as observations overlap less?"
# Read off the paper's fitted curves, for spacings 1 to 8.
PUBLISHED = {
    "ada-gvae": (0.85, 0.66, 0.42, 0.21, 0.08, 0.03, 0.03, 0.01),
    "beta-vae": (0.27, 0.14, 0.06, 0.02, 0.01, 0.02, 0.03, 0.01),
}
BETA = {"ada-gvae": 0.03, "beta-vae": 0.3}
SHRINK = 4


class ThreeSquares(Lazy):
    """All 8⁶ images, each put together from three single squares when it is asked for."""

    def __init__(self, spacing: int, shrink: int) -> None:
        squares, side = model(spacing).observations, 64 // shrink
        assert squares is not None
        self._squares = (
            squares.reshape(64, side, shrink, side, shrink).mean((2, 4)).round().astype(np.uint8)
        )
        self.factors = np.indices((8,) * 6).reshape(6, -1).T
        self.shape, self.dtype = (len(self.factors), 3, side, side), self._squares.dtype

    def read(self, rows: NDArray[np.int64]) -> NDArray[np.uint8]:
        factors = self.factors[rows]
        return self._squares[factors[:, ::2] + 8 * factors[:, 1::2]]


def _settings(scale: str, method: str, spacing: int) -> dict[str, Any]:
    if scale == "paper":
        beta = 0.00316 if method == "beta-vae" and spacing <= 2 else 0.001
        return AUTHORS | {"steps": 57_600, "batch": 256, "rate": 1e-3, "beta": beta}
    batch = 64 if method == "ada-gvae" else 128  # the same number of images
    steps = 4 if scale == "quick" else 3000
    return {
        "network": "mlp",
        "steps": steps,
        "batch": batch,
        "rate": 1e-3,
        "weight_decay": 0.0,
        "beta": BETA[method],
    }


def run(method: str, spacing: int, scale: str, seed: int, device: str) -> list[Row]:
    images = ThreeSquares(spacing, 1 if scale == "paper" else SHRINK)
    buffer, settings = Buffer(images, factors=images.factors), _settings(scale, method, spacing)
    paired = {"supervised": True} if method == "ada-gvae" else {}
    chosen = registry.method(method, **settings, **paired)
    training = fitting_of(buffer, chosen, seed, pick_device(device))
    rows = np.random.default_rng(seed).integers(
        len(images), size=500 if scale == "quick" else 10_000
    )
    sample, n_evals, scores = images[rows], {"quick": 1, "standard": 6, "paper": 24}[scale], []
    for i in range(1, n_evals + 1):
        training.advance(settings["steps"] * i // n_evals)
        scores.append(mig(training.encoder.encode(sample).astype(np.float64), images.factors[rows]))
    row = {"method": method, "spacing": spacing, "seed": seed}
    return [row | {"best_mig": max(scores), "final_mig": scores[-1]}]


def jobs(request: Request) -> list[Job]:
    spacings = (1, 8) if request.scale == "quick" else range(1, 9)
    return job_grid(
        run, request.compute, seed=request.seeds(5, 5), method=PUBLISHED, spacing=spacings
    )


def claims(runs: Runs) -> list[Claim]:
    def best(method: str, spacing: int) -> NDArray[np.float64]:
        return runs.where(method=method, spacing=spacing).by_seed("best_mig")

    found = []
    for method, paper in PUBLISHED.items():
        trend = runs.where(method=method).by_seed(lambda r: r.correlation("spacing", "best_mig"))
        found += [
            claim(
                f"{method}: MIG falls as the spacing grows (correlation)", "falls", trend, below=0
            ),
            matches(f"{method}: MIG at spacing 1", paper[0], best(method, 1), 0.15),
            claim(
                f"{method}: nothing is disentangled at spacing 8 (MIG under 0.05)",
                paper[-1],
                best(method, 8),
                below=0.05,
            ),
        ]
    lead = best("ada-gvae", 1) - best("beta-vae", 1)
    return [*found, claim("At spacing 1 Ada-GVAE is ahead of β-VAE", 0.58, lead, above=0)]


def figure(runs: Runs) -> Figure:
    result, [[panel]] = grid(1, 1, 6.0, 3.8)
    smooth = np.linspace(1, 8, 100)
    for (method, paper), colour in zip(PUBLISHED.items(), COLOURS, strict=False):
        own = runs.where(method=method)
        x, y = own.column("spacing"), own.column("best_mig")
        fit = np.polynomial.Polynomial.fit(x, y, min(4, len(own.distinct("spacing")) - 1))
        panel.scatter(x, y, s=12, color=colour, alpha=0.6)
        panel.plot(smooth, fit(smooth), color=colour, label=method)
        panel.plot(range(1, 9), paper, ":", color=colour, label=f"{method}, paper")
    panel.set(xlabel="spacing (pixels)", ylabel="best MIG during training")
    panel.legend(frameon=False)
    return result
