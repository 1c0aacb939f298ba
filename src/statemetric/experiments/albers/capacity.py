"""Fig. 2: how close the hidden layer comes to the metric, by its size and the encoding."""

import numpy as np
from matplotlib.figure import Figure

from statemetric.envs.wrappers import ENCODINGS
from statemetric.experiments.albers.domains import chosen, correlations, domain, training_episodes
from statemetric.experiments.base import Claim, Experiment, Request, Row, Runs, claim
from statemetric.report.figures import band, grid
from statemetric.runs.jobs import Job

SIZES = (1, 2, 3, 4, 5, 6, 8, 10, 15, 20, 30, 40, 50, 65, 80, 100)
LOOKS, LARGE = 50, 50
# A size that finds π* only now and then is degenerate, and can alone decide a correlation.
ADMITTED = {"sizes at which most runs find π*": 0.501, "1 run in 5, as in the paper": 0.2}
CURVES = {"peak_r_dfix": "peak r_dfix", "final_r_dfix": "final r_dfix", "final_r_q": "final r_Q*"}


def run(env: str, encoding: str, hidden: int, episodes: int, seed: int) -> list[Row]:
    d = domain(env, encoding)
    agent, peak, optimal = d.agent(hidden, episodes, seed), -1.0, []
    for time in np.linspace(0, agent.settings.steps, min(LOOKS, episodes // 6) + 1)[1:]:
        agent.advance(int(time))
        r = correlations(agent.hidden(), d.all_references)
        peak = max(peak, r["r_dfix"])
        optimal.append(d.is_optimal(agent.values().argmax(1)))
    row = {"domain": env, "encoding": encoding, "hidden": hidden, "seed": seed}
    row |= {"peak_r_dfix": peak, "final_r_dfix": r["r_dfix"], "final_r_q": r["r_q"]}
    return [row | {"goal": d.reaches_goal(agent.values().argmax(1)), "optimal": all(optimal[-3:])}]


def jobs(request: Request) -> list[Job]:
    shared = {"env": chosen(request), "episodes": training_episodes(request)}
    return [
        Job(run, shared | {"encoding": encoding, "hidden": hidden, "seed": seed})
        for encoding in ENCODINGS
        for hidden in request.pick((2, 10, 50), SIZES, tuple(range(1, 101)))
        for seed in request.seeds(30, 30)
    ]


def smallest(runs: Runs, milestone: str) -> int | None:
    """The least size that meets the milestone in one run out of five."""
    sizes, met = runs.against("hidden", milestone)
    return next(
        (size for size, values in zip(sizes, met, strict=True) if values.mean() >= 0.2), None
    )


def large_enough(runs: Runs, share: float = max(ADMITTED.values())) -> Runs:
    sizes, met = runs.against("hidden", "optimal")
    return runs.where(hidden=[n for n, own in zip(sizes, met, strict=True) if own.mean() >= share])


def claims(runs: Runs) -> list[Claim]:
    def trend(key: str) -> dict[str, np.ndarray]:
        return {
            name: large_enough(runs.where(encoding="OH"), share).by_seed(
                lambda r: r.correlation("hidden", key)
            )
            for name, share in ADMITTED.items()
        }

    def gap(key: str, first: str, second: str) -> np.ndarray:
        large = Runs(row for row in runs if row["hidden"] >= LARGE)
        return large.where(encoding=first).by_seed(key) - large.where(encoding=second).by_seed(key)

    found = [
        claim(
            "OH: peak r_dfix falls with size (correlation)", -0.118, trend("peak_r_dfix"), below=0
        ),
        claim(
            "OH: final r_dfix rises with size (correlation)", 0.272, trend("final_r_dfix"), above=0
        ),
        claim("OH: final r_Q* falls with size (correlation)", -0.199, trend("final_r_q"), below=0),
    ]
    for key in ("peak_r_dfix", "final_r_dfix"):
        for first, second in (("N", "OH"), ("OH", "O")):
            text = f"Large layers: {CURVES[key]} is higher for {first} than for {second}"
            found.append(claim(text, "higher", gap(key, first, second), above=0))
    highest = runs.by_seed(lambda r: r.column("peak_r_dfix").max())
    return [
        *found,
        claim(
            "No size or encoding reaches the ideal (highest r_dfix under 0.99)",
            "below 1",
            highest,
            below=0.99,
        ),
    ]


def figure(runs: Runs) -> Figure:
    result, [axes] = grid(1, 3, 3.8, 3.4, sharey=True)
    for encoding, panel in zip(ENCODINGS, axes, strict=True):
        own = runs.where(encoding=encoding)
        for key, label in CURVES.items():
            r = large_enough(own).correlation("hidden", key)
            band(
                panel,
                *own.against("hidden", key),
                label if np.isnan(r) else f"{label} (with size: {r:.2f})",
            )
        for milestone, words, dashes in (("goal", "the goal", ":"), ("optimal", "π*", "--")):
            if (size := smallest(own, milestone)) is not None:
                panel.axvline(
                    size, color="grey", linestyle=dashes, label=f"{words} from size {size}"
                )
        panel.set(title=f"{encoding} encoding", xlabel="hidden size", xscale="log", ylim=(0, 1.02))
        panel.legend(frameon=False, fontsize=7, loc="lower right")
    axes[0].set_ylabel("Pearson r")
    return result


EXPERIMENT = Experiment(
    "capacity",
    "Albers et al. 2021, Fig. 2",
    "How do the hidden layer's size and the encoding change what is learned?",
    jobs,
    claims,
    figure,
    takes_env=True,
)
