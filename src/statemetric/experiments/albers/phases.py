"""Fig. 1: a hidden layer groups states first by reward, then by behaviour, then by Q-value."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray
from scipy.spatial.distance import pdist

from statemetric.experiments.albers import domains, subjects
from statemetric.experiments.albers.domains import correlations
from statemetric.experiments.albers.subjects import HISTORIES, SETTINGS, USUAL
from statemetric.experiments.base import Claim, Request, Row, Runs, claim, untestable
from statemetric.mdp.values import optimal_q
from statemetric.report.figures import band, grid, no_ticks
from statemetric.runs.jobs import Job
from statemetric.scores.agreement import pearson

SOURCE = "Albers et al. 2021, Fig. 1"
QUESTION = "What does a DQN's hidden layer group states by, as training goes on?"
N_EVALS, HORIZONS = 60, range(1, 7)
MILESTONES = ("goal", "optimal", "converged")
MOMENTS = ("at the start", "before update 1", "before update 2", "peak r_dfix", "at the end")
COLLINEAR = 0.9  # where the metric and Q* correlate more than this, a layer cannot follow one alone


def t_sne(latents: NDArray[Any]) -> list[list[float]]:
    from sklearn.manifold import TSNE

    layout = TSNE(perplexity=min(30, len(latents) / 4), random_state=0, init="random")
    return np.round(layout.fit_transform(latents).astype(float), 2).tolist()


def run(env: str, setting: str, episodes: int, seed: int, pictured: bool) -> list[Row]:
    subject = subjects.subject(env, setting, episodes, seed)
    d, settings = subject.domain, subject.agent.settings
    references, every = d.references(subject.states), settings.target_every
    early = np.arange(0, min(6 * every, settings.steps), every // 5)
    times = np.union1d(early, np.linspace(0, settings.steps, min(N_EVALS, episodes // 6) + 1) // 1)
    layers, curves, reached = [], [], []
    for time in times:
        subject.agent.advance(time)
        weights = subject.agent.weights
        layers.append(weights.hidden(subject.inputs))
        curves.append(correlations(layers[-1], references))
        reached.append(subject.milestones(weights.values(subject.inputs).argmax(1)))
    curve = {name: np.array([point[name] for point in curves]) for name in references}
    goal, optimal = np.array(reached).T
    row: Row = {"domain": env, "setting": setting, "seed": seed, "episodes": settings.steps}
    row |= {"steps": subject.agent.step, "_episodes": times.tolist()}
    row["paid_before_update"] = int(np.count_nonzero(subject.agent.returns[:every]))
    row["dfix_with_q"] = pearson(references["r_dfix"], references["r_q"])
    if setting == HISTORIES:
        filtered = subjects.beliefs(d.mdp, subject.inputs) @ d.q_star
        row["filter_r_q"] = correlations(filtered, references)["r_q"]
    for name, met in zip(MILESTONES, (goal, optimal, np.cumprod(optimal[::-1])[::-1]), strict=True):
        row[f"{name}_episode"] = int(times[met.argmax()]) if met.any() else None
    for name, values in curve.items():
        row |= {
            f"first_{name}": values[0],
            f"peak_{name}": values.max(),
            f"final_{name}": values[-1],
        }
        row |= {
            f"peak_{name}_episode": int(times[values.argmax()]),
            f"_{name}": values.round(4).tolist(),
        }

    by_horizon = {
        str(n): pdist(optimal_q(d.mdp, d.gamma, n)[subject.states], "chebyshev") for n in HORIZONS
    }
    before = [min(int(times.searchsorted(n * every)), len(times) - 1) for n in (1, 2, 3)]
    for updates, i in enumerate(before):
        fits = list(correlations(layers[i], by_horizon).values())
        row[f"horizon_after_{updates}"] = HORIZONS[int(np.argmax(fits))]
    if pictured:
        snapshots = (0, *before[:2], int(curve["r_dfix"].argmax()), -1)
        row["_t_sne"] = [t_sne(layers[i]) for i in snapshots]
        row["_values"] = d.q_star.max(1)[subject.states].round(3).tolist()
    return [row]


def jobs(request: Request) -> list[Job]:
    names = [domains.resolved(request.env)] if request.env else domains.NAMES
    kinds = [(env, setting) for env in names for setting in SETTINGS.get(env, [USUAL])]
    pictured = kinds[:1] if request.scale == "quick" else kinds
    return [
        Job(
            run,
            {"env": env, "setting": setting, "episodes": domains.lengths(request)[0]}
            | {"seed": seed, "pictured": seed == request.seed and (env, setting) in pictured},
        )
        for env, setting in kinds
        for seed in request.seeds(10, 30)
    ]


def above_end(runs: Runs, end: int) -> NDArray[np.float64]:
    """Half of the seeds find r_dfix's peak; the others give its height over one end of training.

    A seed's own peak could never lie below its own ends.
    """
    finding, testing = np.array_split(runs.column("_r_dfix"), 2)
    return testing[:, finding.mean(0).argmax()] - testing[:, end]


def _horizon_miss(runs: Runs) -> NDArray[np.float64]:
    return np.mean([abs(runs.column(f"horizon_after_{n}") - (n + 1)) for n in range(3)], axis=0)


def _lead(runs: Runs) -> NDArray[np.float64]:
    late, early = (runs.column(f"peak_{name}_episode") for name in ("r_dfix", "r_reward"))
    return (late - early) / runs.column("episodes")


def _claims_in(name: str, runs: Runs) -> Iterator[Claim]:
    def test(text: str, paper: Any, measure: Callable[[Runs], Any], **bounds: float) -> Claim:
        values = runs.sweep(measure) if name in SETTINGS else measure(runs)
        return claim(f"{name}: {text}", paper, values, **bounds)

    yield test(
        "r_Rew peaks before r_dfix (lead, as a share of training)", "earlier", _lead, above=0
    )
    yield test("r_dfix rises (peak minus start)", "rises", partial(above_end, end=0), above=0)
    # The paper says this of its Gridworld alone.
    paper = "falls" if name == "gridworld3" else None
    falls = test("r_dfix falls again (peak minus end)", paper, partial(above_end, end=-1), above=0)
    correlation = runs.column("dfix_with_q").min()
    reason = f"the metric and the distances by Q* correlate at {correlation:.2f}"
    yield untestable(falls, reason) if correlation > COLLINEAR else falls
    text = "after n target updates the best-fitting reward horizon is n + 1"
    yield test(f"{text} (mean miss for n up to 2, under 0.5)", 0, _horizon_miss, below=0.5)
    text = "the ideal representation is never reached (peak r_dfix under 0.99)"
    yield test(text, "below 1", lambda r: r.column("peak_r_dfix"), below=0.99)
    yield test("r_Q* ends near 1 (above 0.9)", "near 1", lambda r: r.column("final_r_q"), above=0.9)
    if pomdp := runs.where(setting=HISTORIES):
        text = f"{name}: on histories r_Q* ends within 0.1 of Bayes' filter on the same histories"
        yield claim(text, None, pomdp.column("final_r_q") - pomdp.column("filter_r_q"), above=-0.1)


def claims(runs: Runs) -> list[Claim]:
    return [
        c for name in runs.distinct("domain") for c in _claims_in(name, runs.where(domain=name))
    ]


def figure(runs: Runs) -> Figure:
    kinds = dict.fromkeys((row["domain"], row["setting"]) for row in runs)
    result, axes = grid(len(kinds), 6, 2.3, 2.3, width_ratios=[2.4] + [1] * 5)
    for (name, setting), (curves, *pictures) in zip(kinds, axes, strict=True):
        own = runs.where(domain=name, setting=setting)
        for key, label in (("r_reward", "r_Rew"), ("r_dfix", "r_dfix"), ("r_q", "r_Q*")):
            band(curves, own[0]["_episodes"], list(own.column(f"_{key}").T), label)
        for milestone, dashes in zip(MILESTONES, (":", "--", "-"), strict=True):
            times = np.nan_to_num(own.column(f"{milestone}_episode"), nan=np.inf)
            if np.isfinite(median := np.median(times)):
                curves.axvline(median, color="grey", linestyle=dashes, linewidth=1, label=milestone)
        curves.set_xscale("symlog", linthresh=100)
        curves.set(xlabel="episodes", ylabel="Pearson r", ylim=(-0.1, 1.02), xlim=(0, None))
        curves.set_title(f"{name}: {setting}" if name in SETTINGS else name, parse_math=False)
        curves.legend(frameon=False, fontsize=7, ncols=2)
        for i, panel in enumerate(pictures):
            no_ticks(panel)
            panel.set_visible("_t_sne" in own[0])
            if "_t_sne" in own[0]:
                panel.scatter(*np.array(own[0]["_t_sne"][i]).T, c=own[0]["_values"], s=7)
                panel.set_title(MOMENTS[i], fontsize=9)
    return result
