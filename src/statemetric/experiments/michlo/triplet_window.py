"""The window that is chosen from the buffer, against fixed ones, on grids of three sizes."""

from matplotlib.figure import Figure

from statemetric.experiments.base import Claim, Request, Row, Runs, claim, job_grid
from statemetric.experiments.michlo.squares import model, rank_correlation, walk
from statemetric.methods.training import train_encoder
from statemetric.report.figures import band, grid
from statemetric.runs.jobs import Job

SOURCE = "Beyond Michlo et al. 2022"
QUESTION = "Can the triplets' time window be chosen without true factors?"
STEP_SIZES = {5: 8, 8: 8, 12: 5}  # by positions a side; each keeps the image at 64 pixels
WINDOWS = (4, 8, 16, 32, 64)


def run(positions: int, window: int | None, scale: str, seed: int, device: str) -> list[Row]:
    steps = {"quick": 5, "standard": 800, "paper": 5000}[scale]
    buffer = walk(scale, seed, STEP_SIZES[positions], positions)
    mdp = model(STEP_SIZES[positions], positions)
    encoder = train_encoder(buffer, "beta-tvae", seed, device=device, steps=steps, window=window)
    row = {"positions": positions, "chosen": window is None, "seed": seed}
    rank = rank_correlation(encoder.encode(mdp.observations), mdp.factors)
    return [row | {"window": encoder.info["settings"]["window"], "rank": rank}]


def jobs(request: Request) -> list[Job]:
    windows = (None, *request.pick(WINDOWS[:1], WINDOWS, WINDOWS))
    return job_grid(
        run, request.compute, seed=request.seeds(3, 10), positions=STEP_SIZES, window=windows
    )


def claims(runs: Runs) -> list[Claim]:
    found = []
    for n in STEP_SIZES:
        _, fixed = runs.where(positions=n, chosen=False).against("window", "rank")
        loss = max(fixed, key=sum) - runs.where(positions=n, chosen=True).by_seed("rank")
        text = f"{n}x{n}: the chosen window is within 0.03 of the best fixed one"
        found.append(claim(text, None, loss, below=0.03))
    return found


def figure(runs: Runs) -> Figure:
    result, [axes] = grid(1, len(STEP_SIZES), sharey=True)
    for n, panel in zip(STEP_SIZES, axes, strict=True):
        fixed = runs.where(positions=n, chosen=False)
        band(panel, *fixed.against("window", "rank"), "fixed", marker=".")
        chosen = runs.where(positions=n, chosen=True)
        panel.scatter(
            chosen.column("window"),
            chosen.column("rank"),
            color="#D55E00",
            zorder=3,
            label="chosen",
        )
        panel.set_xscale("log", base=2)
        panel.set(title=f"{n}x{n} positions", xlabel="window (steps)")
    axes[0].set_ylabel("rank correlation")
    axes[0].legend(frameon=False)
    return result
