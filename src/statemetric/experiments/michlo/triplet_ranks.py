"""Fig. 3a: how well each encoder's distances order the true positions."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray
from scipy.stats import spearmanr

from statemetric.experiments.base import Claim, Request, Row, Runs, claim, job_grid, matches
from statemetric.experiments.michlo.squares import ENCODERS, IN_THE_PAPER, model, trained
from statemetric.report.figures import grid
from statemetric.runs.jobs import Job
from statemetric.scores.intervals import mean_interval
from statemetric.scores.scoring import score

SOURCE = "Michlo et al. 2022, Fig. 3a"
QUESTION = "Do triplets taken from time give distances that follow the true position?"
PUBLISHED = {
    "papers_rank": dict(zip(IN_THE_PAPER, (0.20, 0.42, 0.96, 0.97, 0.91, 0.97), strict=True)),
    "mig": dict(zip(IN_THE_PAPER, (0.06, 0.07, 0.06, 0.025, 0.13, 0.50), strict=True)),
    "dci": {},
}
DRAWS, DRAWN_STATES, DRAWN_PAIRS = 16, 64, 512
MEASURES = {"the paper's measure": "papers_rank", "distinct states only": "rank"}


def papers_rank(latents: NDArray[Any], factors: NDArray[Any], seed: int) -> float:
    """The authors' measure, whose random pairs include identical states."""
    rng, found = np.random.default_rng(seed), []
    for _ in range(DRAWS):
        a, b = rng.choice(rng.integers(len(latents), size=DRAWN_STATES), (2, DRAWN_PAIRS))
        true = np.abs(factors[a] - factors[b]).sum(1)
        found.append(spearmanr(true, np.linalg.norm(latents[a] - latents[b], axis=1)).statistic)
    return float(np.mean(found))


def run(encoder: str, scale: str, seed: int, device: str) -> list[Row]:
    mdp = model()
    latents = trained(encoder, scale, seed, device).encode(mdp.observations)
    scores = score(latents, factors=mdp.factors, seed=seed, dci=scale != "quick")
    row: Row = {"encoder": encoder, "seed": seed, "rank": scores["factors"]["spearman"] or 0.0}
    row["papers_rank"] = papers_rank(latents, np.asarray(mdp.factors, float), seed)
    return [
        row | {"mig": scores["mig"] or 0.0, "dci": scores.get("dci", {}).get("disentanglement")}
    ]


def jobs(request: Request) -> list[Job]:
    return job_grid(run, request.compute, seed=request.seeds(5, 10), encoder=ENCODERS)


def claims(runs: Runs) -> list[Claim]:
    def get(encoder: str, key: str = "papers_rank") -> np.ndarray:
        return runs.where(encoder=encoder).by_seed(key)

    def both(encoder: str) -> dict[str, np.ndarray]:
        return {name: get(encoder, key) for name, key in MEASURES.items()}

    baseline, ours = np.maximum(get("β-VAE"), get("Ada-GVAE")), "Ada-TVAE temporal, actions"
    found = [
        matches(f"{name}: the rank correlation", paper, both(name), 0.05)
        for name, paper in PUBLISHED["papers_rank"].items()
    ]
    for name, lead in (("β-TVAE temporal", 0.54), ("Ada-TVAE temporal", 0.49)):
        text = f"{name} is ahead of both VAEs (rank correlation)"
        found.append(claim(text, lead, get(name) - baseline, above=0))
    for kind, lead in (("supervised", 0.475), ("temporal", 0.07)):
        for key in ("mig", "dci"):
            gain = get(f"Ada-TVAE {kind}", key) - get(f"β-TVAE {kind}", key)
            text = f"Ada-Triplet aligns the axes, {kind} (gain in {key.upper()})"
            found.append(claim(text, lead if key == "mig" else None, gain, above=0))
    return [
        *found,
        claim(
            "With actions and no factors, the rank correlation passes 0.95",
            0.91,
            get(ours),
            above=0.95,
        ),
        claim("With actions and no factors, MIG passes 0.40", 0.13, get(ours, "mig"), above=0.40),
    ]


def figure(runs: Runs) -> Figure:
    result, [axes] = grid(1, 3, 3.6, 3.8, sharey=True)
    titles = ("rank correlation, the paper's measure", "MIG", "DCI disentanglement")
    for panel, (key, paper), title in zip(axes, PUBLISHED.items(), titles, strict=True):
        names, samples = runs.against("encoder", key)
        mean, low, _ = np.array([mean_interval(values) for values in samples]).T
        panel.barh(names, mean, xerr=mean - low)
        panel.scatter([*paper.values()], [*paper], 22, "#D55E00", "D", zorder=3, label="paper")
        panel.set(title=title, xlim=(0, 1.03))
    axes[0].invert_yaxis()
    axes[1].legend(frameon=False)
    return result
