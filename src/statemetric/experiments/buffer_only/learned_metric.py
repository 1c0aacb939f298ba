"""The learned metric against the exact one of the same kind, by estimator and size of buffer."""

from operator import itemgetter

import numpy as np
from matplotlib.figure import Figure

from statemetric import sources
from statemetric.buffers.buffer import Buffer
from statemetric.estimates.learning import learn_metric
from statemetric.experiments.base import Claim, Request, Row, Runs, claim
from statemetric.experiments.buffer_only.environments import door_and_key, gridworld
from statemetric.metrics.solve import bisimulation_metric
from statemetric.report.figures import band, grid
from statemetric.runs.jobs import Job
from statemetric.scores.agreement import agreement
from statemetric.scores.references import Reference, estimated, pairs_among

SOURCE = "statemetric"
QUESTION = "How close does a metric learned from a buffer come to the exact one?"
MDPS = {
    "gridworld": gridworld,
    "frozenlake": lambda: sources.load_mdp("FrozenLake8x8-v1"),
    "taxi": lambda: sources.load_mdp("Taxi-v4"),
    "doorkey": door_and_key,
}
SIZES, WITHIN = (2000, 5000, 20_000, 100_000), 0.05


def run(world: str, estimator: str, rows: int, updates: int, seed: int, device: str) -> list[Row]:
    """Scored on the pairs of states that the buffer holds."""
    mdp = MDPS[world]()
    buffer = sources.collect(mdp, rows, seed, exploring_starts=True)
    steps = updates if estimator == "network" else None
    learned = learn_metric(buffer, estimator=estimator, steps=steps, seed=seed, device=device)
    assert buffer.states is not None
    assert mdp.observations is not None
    exact, seen = bisimulation_metric(mdp, kind=learned.kind), np.unique(buffer.states)
    pairs = pairs_among(seen, np.random.default_rng(seed))
    found = estimated(learned, Buffer(mdp.observations, categories=buffer.categories), pairs)
    wanted = exact.between(found.pairs.first, found.pairs.second)
    reference = Reference(found.pairs, wanted, 2 * exact.error_bound)
    scores = agreement(found.distances, reference, np.arange(mdp.n_states), False)
    row = {"world": world, "estimator": estimator, "rows": rows, "seed": seed, "kind": learned.kind}
    row |= {"spearman": scores["spearman"], "cap": scores["spearman_cap"]}
    return [
        row | {"gap": scores["spearman_cap"] - scores["spearman"], "residual": learned.residual}
    ]


def jobs(request: Request) -> list[Job]:
    sizes = request.pick(SIZES[:1], SIZES, (*SIZES, 1_000_000))
    shared = {"updates": request.pick(2, 3000, 30_000), "device": request.device}
    return [
        Job(run, shared | {"world": env, "estimator": estimator, "rows": rows, "seed": seed})
        for env in list(MDPS)[: request.pick(2, None, None)]
        for seed in request.seeds(3, 10)
        for estimator, chosen in (("table", sizes), ("network", sizes[-1:]))
        for rows in chosen
    ]


def claims(runs: Runs) -> list[Claim]:
    largest = runs.where(rows=max(runs.distinct("rows")))
    return [
        claim(
            f"The {estimator}'s Spearman correlation is within {WITHIN} of its cap in {env}",
            None,
            largest.where(world=env, estimator=estimator).by_seed("gap"),
            below=WITHIN,
        )
        for estimator in ("table", "network")
        for env in runs.distinct("world")
    ]


def figure(runs: Runs) -> Figure:
    envs = runs.distinct("world")
    result, axes = grid(1, len(envs), 2.7, 2.6, sharey=True)
    for env, panel in zip(envs, axes.flat, strict=True):
        for estimator in ("table", "network"):
            if own := Runs(
                sorted(runs.where(world=env, estimator=estimator), key=itemgetter("rows"))
            ):
                band(panel, *own.against("rows", "gap"), estimator, marker="o")
        panel.axhline(WITHIN, color="grey", linestyle=":")
        panel.set(xscale="log", xlabel="steps in the buffer", title=env)
    axes[0, 0].set(ylabel="Spearman: gap to the cap", ylim=(-0.05, 0.8))
    axes[0, 0].legend(fontsize=8)
    return result
