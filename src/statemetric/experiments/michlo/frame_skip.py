"""The paper's closing prediction: skipping frames takes away the overlap that a VAE needs."""

import gymnasium as gym
import numpy as np
from matplotlib.figure import Figure

from statemetric.buffers.collecting import collect_from
from statemetric.buffers.overlap import FLAT_ABOVE, overlap
from statemetric.envs.wrappers import FrameSkip
from statemetric.experiments.base import Claim, Request, Row, Runs, claim, job_grid
from statemetric.experiments.michlo.squares import rank_correlation
from statemetric.methods.training import train_encoder
from statemetric.report.figures import band, grid
from statemetric.runs.jobs import Job

SOURCE = "Michlo et al. 2022, conclusion"
QUESTION = "Does the overlap check flip where a VAE stops working?"
SKIPS = (1, 2, 4, 6, 8)


def run(skip: int, scale: str, seed: int, device: str) -> list[Row]:
    """The square moves one pixel a frame, in a room that is seven of the agent's steps wide."""
    env = FrameSkip(
        gym.make(
            "statemetric/XYSquares-v0",
            step_size=1,
            positions=7 * skip + 1,
            max_episode_steps=500 * skip,
        ),
        skip,
    )
    env.metadata = env.metadata | {"exploring_starts": False}  # from a corner, steps stay on a grid
    steps = {"quick": 5, "standard": 800, "paper": 5000}[scale]
    buffer = collect_from(env, 200 if scale == "quick" else 10_000, seed)
    check, distinct = overlap(buffer, seed=seed), np.unique(buffer.first_alike)
    row: Row = {
        "skip": skip,
        "seed": seed,
        "first_step_share": check["first_step_share"],
        "verdict": check["verdict"],
    }
    assert buffer.factors is not None
    for method in ("beta-vae", "beta-tvae"):
        encoder = train_encoder(buffer, method, seed, device=device, steps=steps)
        row[method] = rank_correlation(
            encoder.encode(buffer.observations[distinct]), buffer.factors[distinct]
        )
    return [row]


def jobs(request: Request) -> list[Job]:
    skips = request.pick((1, 8), SKIPS, tuple(range(1, 9)))
    return job_grid(run, request.compute, seed=request.seeds(3, 10), skip=skips)


def claims(runs: Runs) -> list[Claim]:
    def separation(own: Runs) -> float:
        growing, flat = (own.where(verdict=v).column("beta-vae") for v in ("growing", "flat"))
        return float(growing.min() - flat.max()) if growing.size and flat.size else np.nan

    flat = runs.where(verdict="flat")
    fall = runs.where(skip=1).by_seed("beta-vae") - runs.where(skip=8).by_seed("beta-vae")
    return [
        claim("β-VAE's rank correlation falls from skip 1 to skip 8", "predicted", fall, above=0),
        claim(
            'β-VAE scores higher wherever the verdict is "growing" than wherever it is "flat"',
            None,
            runs.by_seed(separation),
            above=0,
        ),
        claim(
            'Where the verdict is "flat", the advised β-TVAE is ahead',
            None,
            flat.by_seed("beta-tvae") - flat.by_seed("beta-vae"),
            above=0,
        ),
    ]


def figure(runs: Runs) -> Figure:
    result, [[left, right]] = grid(1, 2, 4.2, 3.0)
    band(left, *runs.against("skip", "first_step_share"), "measured", marker=".")
    left.axhline(FLAT_ABOVE, color="grey", linestyle="--", label='"flat" above this')
    left.set(xlabel="frame skip", ylabel="share of pixel distance in one step")
    for method in ("beta-vae", "beta-tvae"):
        band(right, *runs.against("skip", method), method, marker=".")
    right.set(xlabel="frame skip", ylabel="rank correlation")
    for panel in (left, right):
        panel.legend(frameon=False)
    return result
