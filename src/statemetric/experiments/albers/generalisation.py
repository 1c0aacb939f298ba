"""Figs. 3 and 4: values of the superfluous feature that training never showed."""

from collections.abc import Sequence
from itertools import product

import numpy as np
from matplotlib.figure import Figure

from statemetric.experiments.albers import domains
from statemetric.experiments.albers.domains import chosen, domain, set_up, set_ups
from statemetric.experiments.albers.phases import t_sne
from statemetric.experiments.base import Claim, Request, Row, Runs, claim, untestable
from statemetric.report.figures import band, grid, no_ticks
from statemetric.runs.jobs import Job

SOURCE = "Albers et al. 2021, Figs. 3 and 4"
QUESTION = (
    "Does the bisimulation loss help with values of an irrelevant feature never seen in training?"
)
SIZES = (10, 20, 65)
INTERVALS = (1, 2, 4, 6, 8, 10, 25, 50, 100, 500, 1000)
MODERATE, LARGE, HUGE = (2, 4, 6, 8, 10), (25, 50, 100), (500, 1000)
LOSSES = {"none": "no loss", "decayed": "loss decayed", "kept": "loss kept"}
SAMPLES = 1000


def run(
    env: str, hidden: int, loss: str, units: str, episodes: int, seed: int, pictured: bool
) -> list[Row]:
    d, ground = domain(env, "O"), domain(env, None)
    agent, rng = d.agent(hidden, episodes, seed, loss, units), np.random.default_rng(seed)
    agent.advance(agent.settings.steps)
    w, live, layer = agent.weights, np.flatnonzero(ground.mdp.live), agent.hidden()
    row: Row = {"domain": env, "hidden": hidden, "loss": loss, "seed": seed}
    row |= set_up(units, episodes) | d.match(layer)
    for interval in INTERVALS:
        features = rng.uniform(0, interval * (domains.FEATURE_VALUES - 1), (SAMPLES, 1, 1))
        # Each state's own input is folded into the bias, which leaves the feature as the only one.
        folded = w._replace(first=w.first[-1:], first_bias=w.first[live] + w.first_bias)
        values = folded.values(features.astype(np.float32), units)
        row[f"optimal_{interval}"] = 100 * float(ground.optimal[live, values.argmax(-1)].mean())
    if pictured:
        row |= {"_t_sne": t_sne(layer), "_values": d.q_star.max(1).round(3).tolist()}
    return [row]


def baselines(env: str, updates: int, seed: int) -> list[Row]:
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
        for _ in range(updates):
            optimiser.zero_grad()
            loss((inputs @ weights).relu()).backward()
            optimiser.step()
        layers[name] = (inputs @ weights).relu().detach().numpy()
    row = {"domain": env, "hidden": k}
    return [row | {"loss": name, "seed": seed} | d.match(z) for name, z in layers.items()]


def jobs(request: Request) -> list[Job]:
    env, seeds, options = chosen(request), request.seeds(20, 50), set_ups(request)
    pictured = (options[0], SIZES[0], seeds[0])
    return [
        Job(
            run,
            {"env": env, "hidden": hidden, "loss": loss, "seed": seed, **option}
            | {"pictured": (option, hidden, seed) == pictured},
        )
        for option, hidden, loss, seed in product(options, SIZES, LOSSES, seeds)
    ] + [
        Job(baselines, {"env": env, "updates": request.pick(8, 400, 1000), "seed": seed})
        for seed in seeds[:10]
    ]


def claims(runs: Runs) -> list[Claim]:
    def gain(intervals: Sequence[int], size: object, own: str = "decayed", **other: object) -> Row:
        """In points of optimal actions, over the runs that differ by `other`."""
        keys = [f"optimal_{i}" for i in intervals]
        return runs.difference(keys, {"hidden": size, "loss": own}, **other)

    found = []
    for span, size in product((MODERATE, LARGE), SIZES[:2]):
        text = f"Size {size}: the decayed loss helps on intervals {span[0]} to {span[-1]}"
        points = gain(span, size, loss="none")
        found.append(claim(f"{text} (points of optimal actions)", "better", points, above=0))
    text = "The decayed loss hurts on intervals 500 and 1000"
    found.append(claim(text, "worse", gain(HUGE, SIZES, loss="none"), below=0))
    text = "With the decayed loss, size 65 does worse than 10 and 20 on intervals 25 to 100"
    found.append(claim(text, "worse", gain(LARGE, 65, hidden=SIZES[:2]), below=0))
    text = "Size 65: keeping the loss beats decaying it on intervals 25 to 100"
    found.append(claim(text, "advised", gain(LARGE, 65, "kept", loss="decayed"), above=0))
    text = "Size 10: the decayed loss raises the final r_dfix"
    rise = runs.difference(["r_dfix"], {"hidden": 10, "loss": "decayed"}, loss="none")
    found.append(claim(text, "higher", rise, above=0))
    text = "Eq. 4 fits the metric better than the direct loss of equal weight (r_dfix)"
    targets, direct = (runs.where(loss=name).by_seed("r_dfix") for name in ("targets", "direct"))
    reason = "the two differ only in weight, which the paper does not give"
    return [*found, untestable(claim(text, "better", targets - direct, above=0), reason)]


def figure(runs: Runs) -> Figure:
    settings = runs.distinct("setting")
    result, (*curves, pictures) = grid(len(settings) + 1, 3, 3.6, 2.3)
    for setting, panels in zip(settings, curves, strict=True):
        for hidden, panel in zip(SIZES, panels, strict=True):
            for loss, label in LOSSES.items():
                own = runs.where(setting=setting, hidden=hidden, loss=loss)
                band(panel, INTERVALS, [own.by_seed(f"optimal_{i}") for i in INTERVALS], label)
            panel.set(xscale="log", ylim=(30, 102))
            panel.set_title(f"{setting}, size {hidden}", fontsize=9)
        panels[0].set_ylabel("optimal actions (%)")
    curves[-1][1].set_xlabel("interval, times that of training")
    curves[0][0].legend(frameon=False, fontsize=8)
    for (loss, label), panel in zip(LOSSES.items(), pictures, strict=True):
        row = runs.where(hidden=SIZES[0], loss=loss)[0]
        panel.scatter(*np.array(row["_t_sne"]).T, c=row["_values"], s=9)
        panel.set_title(
            f"{label}: r_dfix {row['r_dfix']:.2f}, stress {row['stress']:.2f}", fontsize=9
        )
        no_ticks(panel)
    return result
