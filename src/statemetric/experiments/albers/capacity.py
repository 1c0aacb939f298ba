"""Fig. 2: how close the hidden layer comes to the metric, by its size and the encoding."""

from itertools import product

import numpy as np
from matplotlib.figure import Figure

from statemetric.envs.wrappers import ENCODINGS
from statemetric.experiments.albers.domains import chosen, correlations, domain, lengths
from statemetric.experiments.base import Claim, Request, Row, Runs, claim, job_grid
from statemetric.report.figures import band, grid
from statemetric.runs.jobs import Job

SOURCE = "Albers et al. 2021, Fig. 2"
QUESTION = "How do the hidden layer's size and the encoding change what is learned?"
SIZES = (1, 2, 3, 4, 5, 6, 8, 10, 15, 20, 30, 40, 50, 65, 80, 100)
N_EVALS, LARGE = 50, 50
# A size that finds π* only now and then is degenerate, and can alone decide a correlation.
MOST, PAPERS_SHARE = 0.501, 0.2  # of a size's runs that must find π*
CURVES = {"peak_r_dfix": "peak r_dfix", "final_r_dfix": "final r_dfix", "final_r_q": "final r_Q*"}


def run(env: str, encoding: str, hidden: int, episodes: int, seed: int) -> list[Row]:
    d = domain(env, encoding)
    agent, peak, optimal = d.agent(hidden, episodes, seed), -1.0, []
    for time in np.linspace(0, agent.settings.steps, min(N_EVALS, max(3, episodes // 6)) + 1)[1:]:
        agent.advance(int(time))
        r = correlations(agent.hidden(), d.all_references)
        peak = max(peak, r["r_dfix"])
        optimal.append(d.is_optimal(agent.values().argmax(1)))
    row: Row = {"domain": env, "setting": f"{episodes:,} episodes", "episodes": episodes}
    row |= {"encoding": encoding, "hidden": hidden, "seed": seed}
    row |= {"peak_r_dfix": peak, "final_r_dfix": r["r_dfix"], "final_r_q": r["r_q"]}
    return [row | {"goal": d.reaches_goal(agent.values().argmax(1)), "optimal": all(optimal[-3:])}]


def jobs(request: Request) -> list[Job]:
    sizes = request.pick((2, 10, 50), SIZES, tuple(range(1, 101)))
    axes = {"episodes": lengths(request), "encoding": ENCODINGS, "hidden": sizes}
    return job_grid(run, {"env": chosen(request)}, **axes, seed=request.seeds(30, 30))


def smallest(runs: Runs, milestone: str) -> int | None:
    """The least size that meets the milestone in one run out of five."""
    return min(large_enough(runs, PAPERS_SHARE, milestone).distinct("hidden"), default=None)


def large_enough(runs: Runs, share: float = MOST, milestone: str = "optimal") -> Runs:
    sizes, met = runs.against("hidden", milestone)
    return runs.where(hidden=[n for n, own in zip(sizes, met, strict=True) if own.mean() >= share])


def admitted(runs: Runs) -> dict[str, Runs]:
    """Per setting; and again by the paper's looser rule, where that admits more sizes."""
    found = {}
    for setting in runs.distinct("setting"):
        own = runs.where(setting=setting)
        found[setting] = large_enough(own)
        if len(loose := large_enough(own, PAPERS_SHARE)) > len(found[setting]):
            found[f"{setting}, sizes at which 1 run in 5 finds π*"] = loose
    return found


def with_size(runs: Runs, key: str) -> np.ndarray:
    return runs.by_seed(lambda own: own.correlation("hidden", key))


def claims(runs: Runs) -> list[Claim]:
    def trend(key: str, verb: str, paper: float, **bound: float) -> Claim:
        values = {name: with_size(own, key) for name, own in one_hot.items()}
        return claim(f"OH: {CURVES[key]} {verb} with size (correlation)", paper, values, **bound)

    one_hot = admitted(runs.where(encoding="OH"))
    large = Runs(row for row in runs if row["hidden"] >= LARGE)
    found = [
        trend("peak_r_dfix", "falls", -0.118, below=0),
        trend("final_r_dfix", "rises", 0.272, above=0),
        trend("final_r_q", "falls", -0.199, below=0),
    ]
    for key in ("peak_r_dfix", "final_r_dfix"):
        for first, second in (("N", "OH"), ("OH", "O")):
            text = f"Large layers: {CURVES[key]} is higher for {first} than for {second}"
            gap = large.difference([key], {"encoding": first}, encoding=second)
            found.append(claim(text, "higher", gap, above=0))
    highest = runs.by_seed(lambda r: r.column("peak_r_dfix").max())
    text = "No size or encoding reaches the ideal (highest r_dfix under 0.99)"
    return [*found, claim(text, "below 1", highest, below=0.99)]


def figure(runs: Runs) -> Figure:
    settings = runs.distinct("setting")
    result, axes = grid(len(settings), 3, 3.8, 3.8, sharey=True)
    for (setting, encoding), panel in zip(product(settings, ENCODINGS), axes.flat, strict=True):
        own = runs.where(setting=setting, encoding=encoding)
        for key, label in CURVES.items():
            trends = with_size(large_enough(own), key)
            r = trends.mean() if trends.size else np.nan
            shown = label if np.isnan(r) else f"{label} (with size: {r:.2f})"
            band(panel, *own.against("hidden", key), shown)
        for milestone, words, dashes in (("goal", "the goal", ":"), ("optimal", "π*", "--")):
            if (size := smallest(own, milestone)) is not None:
                panel.axvline(
                    size, color="grey", linestyle=dashes, label=f"{words} from size {size}"
                )
        panel.set(xlabel="hidden size", xscale="log", ylim=(0, 1.02))
        panel.set_title(f"{encoding} encoding, {setting}")
        panel.legend(
            frameon=False, fontsize=7, ncols=2, loc="upper center", bbox_to_anchor=(0.5, -0.2)
        )
    result.supylabel("Pearson r", fontsize="medium")
    return result
