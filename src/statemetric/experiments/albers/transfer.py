"""Fig. 5: a frozen hidden layer under changed dynamics."""

from itertools import product

import numpy as np
from matplotlib.figure import Figure

from statemetric.envs.wrappers import ENCODINGS
from statemetric.experiments.albers.domains import chosen, correlations, domain, set_up, set_ups
from statemetric.experiments.base import Claim, Request, Row, Runs, claim
from statemetric.report.figures import band, grid
from statemetric.runs.jobs import Job

SOURCE = "Albers et al. 2021, Fig. 5"
QUESTION = "Which frozen hidden layers still serve when the dynamics change?"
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
    def lower(text: str, first: Row, **second: object) -> Claim:
        """The runs that `first` names have a lower error than those that differ by `second`."""
        excess = runs.difference(["error"], {"loss": "none"} | first, **second)
        return claim(text, "lower", excess, below=0)

    def trend(key: str) -> dict[str, np.ndarray]:
        plain = runs.where(loss="none", hidden=SIZES[3:])
        return plain.sweep(lambda own: own.by_seed(lambda r: r.correlation(key, "error")))

    text = "large layers transfer better than moderate ones (difference in L1 error)"
    found = [
        lower(f"{e}: {text}", {"encoding": e, "hidden": LARGE}, hidden=MODERATE)
        for e in ("N", "OH")
    ]
    text = "O: moderate layers transfer better than large ones"
    found.append(lower(text, {"encoding": "O", "hidden": MODERATE}, hidden=LARGE))
    text = "Large layers transfer better with O than with N and OH"
    found.append(lower(text, {"encoding": "O", "hidden": LARGE}, encoding=("N", "OH")))
    text = "Layers closer to Q* transfer worse (correlation of r_Q* with the error)"
    found.append(claim(text, "positive", trend("r_q"), above=0))
    text = "Layers closer to the metric transfer better (correlation of r_dfix with the error)"
    found.append(claim(text, "negative", trend("r_dfix"), below=0))
    text = "The loss lowers the error at sizes 10 to 60"
    found.append(lower(text, {"hidden": SIZES[3:], "loss": "decayed"}, loss="none"))
    for n in TINY:
        effect = runs.difference(["error"], {"hidden": n, "loss": "decayed"}, loss="none")
        found.append(claim(f"The loss raises the error at size {n}", "not lower", effect, above=0))
    return found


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
