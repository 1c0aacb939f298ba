"""Fig. 3b: a DQN on each frozen encoder, from corner to corner."""

import numpy as np
from matplotlib.figure import Figure

from statemetric.agents.compiled import CompiledDQN
from statemetric.agents.senses import normalised
from statemetric.agents.settings import DQNSettings
from statemetric.experiments.base import Claim, Experiment, Request, Row, Runs, claim
from statemetric.experiments.michlo.world import IN_THE_PAPER, model, trained
from statemetric.mdp.values import policy_return
from statemetric.report.figures import grid
from statemetric.runs.jobs import Job

YARDSTICKS = ("true position", "one-hot state")
ENCODERS = (*IN_THE_PAPER, "Ada-TVAE temporal, actions", *YARDSTICKS)
EPISODES, EPISODE_STEPS, AGENTS = 300, 500, 5
AGENT = DQNSettings(steps=EPISODES * EPISODE_STEPS, exploration=1 / 30, target_every=200)
EARLY, LATE = slice(25, 75), slice(250, 300)


def run(encoder: str, scale: str, seed: int, device: str) -> list[Row]:
    mdp = model()
    if encoder in YARDSTICKS:
        table = np.eye(mdp.n_states) if encoder == "one-hot state" else np.asarray(mdp.factors)
    else:
        table = trained(encoder, scale, seed, device).encode(mdp.observations)
    inputs, rows = normalised(table, table), []
    limit = 5 if scale == "quick" else EPISODE_STEPS
    for number in range(1 if scale == "quick" else AGENTS):
        agent = CompiledDQN(mdp, inputs, limit, AGENT, AGENTS * seed + number)
        while len(agent.returns) < EPISODES:
            agent.advance(agent.step + 100)
        returns = agent.returns[:EPISODES].astype(float)
        row: Row = {"encoder": encoder, "seed": seed, "agent": number, "mean": returns.mean()}
        row |= {
            "early": returns[EARLY].mean(),
            "late": returns[LATE].mean(),
            "_returns": returns.tolist(),
        }
        rows.append(row | {"greedy": policy_return(mdp, agent.values().argmax(1), limit)})
    return rows


def jobs(request: Request) -> list[Job]:
    shared = {"scale": request.scale, "device": request.device}
    return [
        Job(run, shared | {"encoder": name, "seed": seed})
        for seed in request.seeds(6, 6)
        for name in ENCODERS
    ]


def claims(runs: Runs) -> list[Claim]:
    def get(*encoders: str, key: str = "mean") -> np.ndarray:
        return runs.where(encoder=encoders).by_seed(key)

    best_vae = np.maximum(get("β-VAE"), get("Ada-GVAE"))
    others = np.max([get(name) for name in IN_THE_PAPER[:5]], axis=0)
    found = [
        claim(
            f"{name} is ahead of both VAEs (mean return over 300 episodes)",
            "ahead",
            get(name) - best_vae,
            above=0,
        )
        for name in IN_THE_PAPER[2:]
    ]
    for kind in ("temporal", "supervised"):
        found.append(
            claim(
                f"Ada-TVAE is ahead of β-TVAE, {kind}",
                "ahead",
                get(f"Ada-TVAE {kind}") - get(f"β-TVAE {kind}"),
                above=0,
            )
        )
    return [
        *found,
        claim(
            "Supervised Ada-TVAE is the best of the paper's six",
            "best",
            get("Ada-TVAE supervised") - others,
            above=0,
        ),
        claim(
            "Time comes close to supervision (Ada-TVAE's late return, within 50)",
            -50,
            get("Ada-TVAE temporal", key="late") - get("Ada-TVAE supervised", key="late"),
            above=-50,
        ),
        claim(
            "β-VAE does not learn the task (late return under -200)",
            -405,
            get("β-VAE", key="late"),
            below=-200,
        ),
    ]


def figure(runs: Runs) -> Figure:
    result, axes = grid(3, 3, 3.3, 2.1, sharex=True, sharey=True)
    for name, panel in zip(ENCODERS, axes.flat, strict=True):
        own = runs.where(encoder=name)
        returns = own.column("_returns")
        mean, deviation = returns.mean(0), returns.std(0)
        panel.plot(mean, linewidth=1)
        panel.fill_between(
            range(EPISODES), mean - deviation, mean + deviation, alpha=0.2, linewidth=0
        )
        panel.set_title(f"{name}: mean {returns.mean():.0f}", fontsize=9)
    axes[0, 0].set_ylim(-EPISODE_STEPS, 0)
    result.supxlabel("episode")
    result.supylabel("return, mean and deviation over runs")
    return result


EXPERIMENT = Experiment(
    "triplet-control",
    "Michlo et al. 2022, Fig. 3b",
    "Which frozen encoder lets a DQN learn soonest?",
    jobs,
    claims,
    figure,
)
