"""Fig. 5: a frozen hidden layer under changed dynamics."""

from itertools import product

import numpy as np
from matplotlib.figure import Figure

from statemetric.envs.wrappers import ENCODINGS
from statemetric.experiments.albers.domains import chosen, correlations, domain, set_up, set_ups
from statemetric.experiments.base import Claim, Experiment, Request, Row, Runs, claim
from statemetric.report.figures import band, grid
from statemetric.runs.jobs import Job

TINY, MODERATE, LARGE = (3, 4), (10, 15, 20), (45, 60)
SIZES = (*TINY, 6, *MODERATE, 30, *LARGE)
N_EVALS = 20
LOSSES = {"none": ("no loss", "-"), "decayed": ("with the loss", "--")}
DRAWN = {3: "#555555", 10: "#009E73", 60: "#CC79A7"}


def run(
    env: str, encoding: str, hidden: int, loss: str, units: str, episodes: int, seed: int
) -> list[Row]:
    d, changed = domain(env, encoding), domain(env, encoding, modified=True)
    first = d.agent(hidden, episodes, seed, loss, units)
    first.advance(first.settings.steps)
    second = changed.agent(hidden, episodes, seed + 2**32, units=units, frozen=first.weights)
    errors = []
    for time in np.linspace(0, second.settings.steps, N_EVALS + 1)[1:]:
        second.advance(int(time))
        errors.append(float(np.abs(second.values() - changed.q_star)[changed.mdp.live].mean()))
    row: Row = {"domain": env, "encoding": encoding, "hidden": hidden, "loss": loss, "seed": seed}
    row |= set_up(units, episodes) | correlations(first.hidden(), d.all_references)
    row |= {"error": float(np.mean(errors[N_EVALS // 2 :])), "final_error": errors[-1]}
    return [row | {"_errors": errors, "steps": second.step}]


def jobs(request: Request) -> list[Job]:
    env, sizes = chosen(request), request.pick((3, 4, 10, 60), SIZES, tuple(range(3, 61)))
    return [
        Job(run, {"env": env, "encoding": encoding, "hidden": n, "loss": loss, "seed": seed} | way)
        for way, encoding, n in product(set_ups(request), ENCODINGS, sizes)
        for loss, seed in product(LOSSES, request.seeds(10, 10))
    ]


def claims(runs: Runs) -> list[Claim]:
    def excess(first: Row, **second: object) -> dict[str, np.ndarray]:
        """The error of the runs that `first` names, less that of those that differ by `second`."""
        return runs.difference(["error"], {"loss": "none"} | first, **second)

    def effect(hidden: object) -> dict[str, np.ndarray]:
        return excess({"hidden": hidden, "loss": "decayed"}, loss="none")

    def trend(key: str) -> dict[str, np.ndarray]:
        plain = runs.where(loss="none", hidden=SIZES[3:])
        return plain.sweep(lambda own: own.by_seed(lambda r: r.correlation(key, "error")))

    return [
        *(
            claim(
                f"{e}: large layers transfer better than moderate ones (difference in L1 error)",
                "lower",
                excess({"encoding": e, "hidden": LARGE}, hidden=MODERATE),
                below=0,
            )
            for e in ("N", "OH")
        ),
        claim(
            "O: moderate layers transfer better than large ones",
            "lower",
            excess({"encoding": "O", "hidden": MODERATE}, hidden=LARGE),
            below=0,
        ),
        claim(
            "Large layers transfer better with O than with N and OH",
            "lower",
            excess({"encoding": "O", "hidden": LARGE}, encoding=("N", "OH")),
            below=0,
        ),
        claim(
            "Layers closer to Q* transfer worse (correlation of r_Q* with the error)",
            "positive",
            trend("r_q"),
            above=0,
        ),
        claim(
            "Layers closer to the metric transfer better (correlation of r_dfix with the error)",
            "negative",
            trend("r_dfix"),
            below=0,
        ),
        claim("The loss lowers the error at sizes 10 to 60", "lower", effect(SIZES[3:]), below=0),
        *(
            claim(f"The loss raises the error at size {n}", "not lower", effect(n), above=0)
            for n in TINY
        ),
    ]


def figure(runs: Runs) -> Figure:
    settings = runs.distinct("setting")
    result, (*by_size, by_time) = grid(len(settings) + 1, 3, 3.6, 2.3, sharey="row")
    for setting, panels in zip(settings, by_size, strict=True):
        for encoding, panel in zip(ENCODINGS, panels, strict=True):
            for loss, (label, _) in LOSSES.items():
                own = runs.where(setting=setting, encoding=encoding, loss=loss)
                band(panel, *own.against("hidden", "error"), label)
            panel.set(xlabel="hidden size", xscale="log")
            panel.set_title(f"{setting}, {encoding}", fontsize=9)
        panels[0].set_ylabel("L1 error of Q")
    shares = np.linspace(0, 1, N_EVALS + 1)[1:].tolist()
    for encoding, panel in zip(ENCODINGS, by_time, strict=True):
        for (loss, (label, dashes)), (hidden, colour) in product(LOSSES.items(), DRAWN.items()):
            own = runs.where(setting=settings[0], encoding=encoding, loss=loss, hidden=hidden)
            errors, name = list(own.column("_errors").T), f"size {hidden}, {label}"
            band(panel, shares, errors, name, color=colour, linestyle=dashes)
        panel.set(xlabel="share of retraining", yscale="log")
        panel.set_title(f"{settings[0]}, {encoding}", fontsize=9)
    for panel in (by_size[0][0], by_time[0]):
        panel.legend(frameon=False, fontsize=7)
    return result


EXPERIMENT = Experiment(
    "transfer",
    "Albers et al. 2021, Fig. 5",
    "Which frozen hidden layers still serve when the dynamics change?",
    jobs,
    claims,
    figure,
    takes_env=True,
)
