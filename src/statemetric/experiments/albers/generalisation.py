"""Figs. 3 and 4: values of the superfluous feature that training never showed."""

import numpy as np
from matplotlib.figure import Figure
from scipy.spatial.distance import pdist

from statemetric.experiments.albers import domains
from statemetric.experiments.albers.domains import chosen, correlations, domain, training_steps
from statemetric.experiments.albers.phases import t_sne
from statemetric.experiments.base import Claim, Experiment, Request, Row, Runs, claim
from statemetric.report.figures import band, grid, no_ticks
from statemetric.runs.jobs import Job
from statemetric.scores.agreement import stress

SIZES = (10, 20, 65)
INTERVALS = (1, 2, 4, 6, 8, 10, 25, 50, 100, 500, 1000)
MODERATE, HUGE = (2, 4, 6, 8, 10), (500, 1000)
LOSSES = {"none": "no loss", "decayed": "loss decayed", "kept": "loss kept"}
SAMPLES = 1000


def run(env: str, hidden: int, loss: str, steps: int, seed: int, pictured: bool) -> list[Row]:
    d, ground = domain(env, "O"), domain(env, None)
    agent, rng = d.agent(hidden, steps, seed, loss), np.random.default_rng(seed)
    agent.advance(agent.settings.steps)
    w, live, layer = agent.weights, np.flatnonzero(ground.mdp.live), agent.hidden()
    row: Row = {"domain": env, "hidden": hidden, "loss": loss, "seed": seed}
    row["r_dfix"] = correlations(layer, d.all_references)["r_dfix"]
    row["stress"] = (
        stress(pdist(layer), d.all_references["r_dfix"]) if np.ptp(layer, axis=0).any() else 1.0
    )
    for interval in INTERVALS:
        features = rng.uniform(0, interval * (domains.FEATURE_VALUES - 1), (SAMPLES, 1, 1))
        values = (
            np.maximum(w.first[live] + w.first_bias + features.astype(np.float32) * w.first[-1], 0)
            @ w.second.T
            + w.second_bias
        )
        row[f"optimal_{interval}"] = 100 * float(ground.optimal[live, values.argmax(-1)].mean())
    if pictured:
        row |= {"_t_sne": t_sne(layer), "_values": d.q_star.max(1).round(3).tolist()}
    return [row]


def yardsticks(env: str, steps: int, seed: int) -> list[Row]:
    """The metric's embedding, and a layer fitted by Eq. 4 or the direct loss at equal weight."""
    import torch

    from statemetric.learn.losses import bisimulation_loss

    d = domain(env, "O")
    truth, inputs = d.all_references["r_dfix"], torch.tensor(d.mdp.observations).double()
    wanted, n, k = torch.tensor(d.metric.distances), len(inputs), SIZES[0]
    losses = {
        "targets": lambda z: bisimulation_loss(z, wanted),
        "direct": lambda z: (torch.pdist(z) - torch.tensor(truth)).square().sum() / (2 * n * k),
    }
    layers = {"embedding": d.metric.embed(k).coordinates}
    for name, loss in losses.items():
        start = np.random.default_rng(seed).uniform(0, 0.1, (inputs.shape[1], k))
        weights = torch.tensor(start, requires_grad=True)
        optimiser = torch.optim.Adam([weights], 3e-3)
        for _ in range(steps // 50):
            optimiser.zero_grad()
            loss((inputs @ weights).relu()).backward()
            optimiser.step()
        layers[name] = (inputs @ weights).relu().detach().numpy()
    return [
        {
            "domain": env,
            "hidden": k,
            "loss": name,
            "seed": seed,
            "r_dfix": correlations(z, d.all_references)["r_dfix"],
            "stress": stress(pdist(z), truth),
        }
        for name, z in layers.items()
    ]


def jobs(request: Request) -> list[Job]:
    shared, seeds = (
        {"env": chosen(request), "steps": training_steps(request)},
        request.seeds(20, 50),
    )
    return [
        Job(
            run,
            shared
            | {
                "hidden": hidden,
                "loss": loss,
                "seed": seed,
                "pictured": (hidden, seed) == (SIZES[0], seeds[0]),
            },
        )
        for hidden in SIZES
        for loss in LOSSES
        for seed in seeds
    ] + [Job(yardsticks, shared | {"seed": seed}) for seed in seeds[:10]]


def claims(runs: Runs) -> list[Claim]:
    def optimal(hidden: object, loss: str, intervals: tuple[int, ...]) -> np.ndarray:
        own = runs.where(hidden=hidden, loss=loss)
        return np.mean([own.by_seed(f"optimal_{i}") for i in intervals], axis=0)

    def gain(
        hidden: object, loss: str, intervals: tuple[int, ...], over: str = "none"
    ) -> np.ndarray:
        return optimal(hidden, loss, intervals) - optimal(hidden, over, intervals)

    def at_ten(loss: str, key: str) -> np.ndarray:
        return runs.where(hidden=10, loss=loss).by_seed(key)

    large = (25, 50, 100)
    return [
        *(
            claim(
                f"Size {h}: the decayed loss helps on intervals 2 to 10 "
                "(points of optimal actions)",
                "better",
                gain(h, "decayed", MODERATE),
                above=0,
            )
            for h in SIZES[:2]
        ),
        claim(
            "The decayed loss hurts on intervals 500 and 1000",
            "worse",
            gain(SIZES, "decayed", HUGE),
            below=0,
        ),
        claim(
            "With the decayed loss, size 65 does worse than 10 and 20 on intervals 25 to 100",
            "worse",
            optimal(65, "decayed", large) - optimal(SIZES[:2], "decayed", large),
            below=0,
        ),
        claim(
            "Size 65: keeping the loss beats decaying it on intervals 25 to 100",
            "advised",
            gain(65, "kept", large, over="decayed"),
            above=0,
        ),
        claim(
            "Size 10: the decayed loss raises the final r_dfix",
            "higher",
            at_ten("decayed", "r_dfix") - at_ten("none", "r_dfix"),
            above=0,
        ),
        claim(
            "Eq. 4 fits the metric better than the direct loss of equal weight "
            "(r_dfix, by over 0.001)",
            "better",
            at_ten("targets", "r_dfix") - at_ten("direct", "r_dfix"),
            above=0.001,
        ),
    ]


def figure(runs: Runs) -> Figure:
    result, (curves, pictures) = grid(2, 3, 3.6, 2.9)
    for hidden, panel in zip(SIZES, curves, strict=True):
        for loss, label in LOSSES.items():
            own = runs.where(hidden=hidden, loss=loss)
            band(panel, INTERVALS, [own.by_seed(f"optimal_{i}") for i in INTERVALS], label)
        panel.set(
            title=f"hidden size {hidden}",
            xscale="log",
            ylim=(30, 102),
            xlabel="interval, times that of training",
        )
    curves[0].set_ylabel("optimal actions (%)")
    curves[0].legend(frameon=False, fontsize=8)
    for (loss, label), panel in zip(LOSSES.items(), pictures, strict=True):
        row = runs.where(hidden=SIZES[0], loss=loss)[0]
        panel.scatter(*np.array(row["_t_sne"]).T, c=row["_values"], s=9)
        panel.set_title(
            f"{label}: r_dfix {row['r_dfix']:.2f}, stress {row['stress']:.2f}", fontsize=9
        )
        no_ticks(panel)
    return result


EXPERIMENT = Experiment(
    "generalisation",
    "Albers et al. 2021, Figs. 3 and 4",
    "Does the bisimulation loss help with values of an irrelevant feature never seen in training?",
    jobs,
    claims,
    figure,
    takes_env=True,
)
