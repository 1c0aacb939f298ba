"""Fig. 5: a frozen hidden layer under changed dynamics."""

import numpy as np
from matplotlib.figure import Figure

from statemetric.agents.compiled import CompiledDQN
from statemetric.envs.wrappers import ENCODINGS
from statemetric.experiments.albers.domains import chosen, correlations, domain, training_steps
from statemetric.experiments.base import Claim, Experiment, Request, Row, Runs, claim
from statemetric.report.figures import band, grid
from statemetric.runs.jobs import Job

TINY, MODERATE, LARGE = (3, 4), (10, 15, 20), (45, 60)
SIZES = (*TINY, 6, *MODERATE, 30, *LARGE)
LOOKS = 20


def run(env: str, encoding: str, hidden: int, loss: str, steps: int, seed: int) -> list[Row]:
    d, changed = domain(env, encoding), domain(env, encoding, modified=True)
    first = d.agent(hidden, steps, seed, loss)
    first.advance(first.settings.steps)
    settings = first.settings._replace(frozen=True)
    second = CompiledDQN(
        changed.played,
        changed.mdp.observations,
        d.episode_steps,
        settings,
        seed + 2**32,
        first_layer=first.weights,
    )
    errors = []
    for time in np.linspace(0, settings.steps, LOOKS + 1)[1:]:
        second.advance(int(time))
        errors.append(float(np.abs(second.values() - changed.q_star)[changed.mdp.live].mean()))
    row: Row = {"domain": env, "encoding": encoding, "hidden": hidden, "loss": loss, "seed": seed}
    row |= correlations(first.hidden(), d.all_references)
    return [
        row
        | {
            "error": float(np.mean(errors[LOOKS // 2 :])),
            "final_error": errors[-1],
            "_errors": errors,
            "steps": settings.steps,
        }
    ]


def jobs(request: Request) -> list[Job]:
    shared = {"env": chosen(request), "steps": training_steps(request)}
    return [
        Job(run, shared | {"encoding": encoding, "hidden": hidden, "loss": loss, "seed": seed})
        for encoding in ENCODINGS
        for hidden in request.pick((3, 10, 60), SIZES, tuple(range(3, 61)))
        for loss in ("none", "decayed")
        for seed in request.seeds(10, 10)
    ]


def claims(runs: Runs) -> list[Claim]:
    plain = runs.where(loss="none")

    def error(**wanted: object) -> np.ndarray:
        return runs.where(**{"loss": "none"} | wanted).by_seed("error")

    def effect(sizes: tuple[int, ...]) -> np.ndarray:
        return error(hidden=sizes, loss="decayed") - error(hidden=sizes)

    def trend(key: str) -> np.ndarray:
        return plain.where(hidden=SIZES[3:]).by_seed(lambda r: r.correlation(key, "error"))

    return [
        *(
            claim(
                f"{e}: large layers transfer better than moderate ones (difference in L1 error)",
                "lower",
                error(encoding=e, hidden=LARGE) - error(encoding=e, hidden=MODERATE),
                below=0,
            )
            for e in ("N", "OH")
        ),
        claim(
            "O: moderate layers transfer better than large ones",
            "lower",
            error(encoding="O", hidden=MODERATE) - error(encoding="O", hidden=LARGE),
            below=0,
        ),
        claim(
            "Large layers transfer better with O than with N and OH",
            "lower",
            error(encoding="O", hidden=LARGE) - error(encoding=("N", "OH"), hidden=LARGE),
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
        claim("The loss raises the error at sizes 3 and 4", "not lower", effect(TINY), above=0),
    ]


def figure(runs: Runs) -> Figure:
    result, (by_size, by_time) = grid(2, 3, 3.6, 2.8, sharey="row")
    for encoding, top, bottom in zip(ENCODINGS, by_size, by_time, strict=True):
        for loss, label, dashes in (("none", "no loss", "-"), ("decayed", "with the loss", "--")):
            own = runs.where(encoding=encoding, loss=loss)
            band(top, *own.against("hidden", "error"), label)
            for hidden, colour in ((3, "#555555"), (10, "#009E73"), (60, "#CC79A7")):
                errors = own.where(hidden=hidden).column("_errors").T
                steps = np.linspace(0, own[0]["steps"], LOOKS + 1)[1:].tolist()
                band(
                    bottom,
                    steps,
                    list(errors),
                    f"size {hidden}, {label}",
                    color=colour,
                    linestyle=dashes,
                )
        top.set(title=f"{encoding} encoding", xlabel="hidden size", xscale="log")
        bottom.set(xlabel="steps of retraining", yscale="log")
    for panel in (by_size[0], by_time[0]):
        panel.set_ylabel("L1 error of Q")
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
