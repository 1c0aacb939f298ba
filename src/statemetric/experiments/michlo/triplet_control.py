"""Fig. 3b: a DQN on each frozen encoder, from corner to corner."""

from collections.abc import Sequence
from itertools import product

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

from statemetric.agents.compiled import CompiledDQN
from statemetric.agents.observations import normalised
from statemetric.agents.settings import DQNSettings, Weights
from statemetric.agents.unseen import unseen_returns
from statemetric.experiments.base import Claim, Request, Row, Runs, claim, job_grid
from statemetric.experiments.michlo.squares import IN_THE_PAPER, model, trained
from statemetric.mdp.values import policy_return
from statemetric.report.figures import grid
from statemetric.runs.jobs import Job

SOURCE = "Michlo et al. 2022, Fig. 3b"
QUESTION = "Which frozen encoder lets a DQN learn soonest?"
BASELINES = ("true position", "one-hot state")
ENCODERS = (*IN_THE_PAPER, "Ada-TVAE temporal, actions", *BASELINES)
EPISODES, EPISODE_STEPS, AGENTS = 300, 500, 5
AGENT = DQNSettings(steps=EPISODES * EPISODE_STEPS, exploration=1 / 30, target_every=200)
NETWORKS = {"64 units": 64, "16 units": 16, "8 units": 8, "linear": None}  # the paper gives none
LINEAR_RATE = 1e-2
EARLY, LATE = slice(25, 75), slice(250, 300)


def _agent(network: str, inputs: NDArray[np.float32], limit: int, seed: int) -> CompiledDQN:
    if (hidden := NETWORKS[network]) is not None:
        return CompiledDQN(model(), inputs, limit, AGENT._replace(hidden=hidden), seed)
    n = inputs.shape[1]
    settings = AGENT._replace(hidden=n, frozen=True, rate=LINEAR_RATE, final_rate=LINEAR_RATE)
    identity = Weights(*(np.eye(n, dtype=np.float32), np.zeros(n, np.float32)) * 2)
    return CompiledDQN(model(), inputs, limit, settings, seed, first_layer=identity, units="linear")


def run(encoder: str, scale: str, seed: int, device: str) -> list[Row]:
    mdp, quick = model(), scale == "quick"
    if encoder in BASELINES:
        table = np.eye(mdp.n_states) if encoder == "one-hot state" else np.asarray(mdp.factors)
    else:
        table = trained(encoder, scale, seed, device).encode(mdp.observations)
    inputs, rows, limit = normalised(table), [], 5 if quick else EPISODE_STEPS
    unseen = unseen_returns(mdp, table, AGENT.gamma, limit, seed, 0 if quick else 1).mean()
    for network, number in product(NETWORKS, range(1 if quick else AGENTS)):
        agent = _agent(network, inputs, limit, AGENTS * seed + number)
        while len(agent.returns) < EPISODES:
            agent.advance(agent.step + 100)
        returns = agent.returns[:EPISODES].astype(float)
        row: Row = {"encoder": encoder, "setting": network, "seed": seed, "agent": number}
        row |= {
            "mean": returns.mean(),
            "early": returns[EARLY].mean(),
            "late": returns[LATE].mean(),
        }
        row |= {"greedy": policy_return(mdp, agent.values().argmax(1), limit), "unseen": unseen}
        rows.append(row | {"_returns": returns.tolist()})
    return rows


def jobs(request: Request) -> list[Job]:
    return job_grid(run, request.compute, seed=request.seeds(6, 6), encoder=ENCODERS)


def _lead(runs: Runs, name: str, rivals: Sequence[str], key: str = "mean") -> NDArray[np.float64]:
    """Per seed, over the rival that is best on average."""
    own, *others = (runs.where(encoder=encoder).by_seed(key) for encoder in (name, *rivals))
    return own - max(others, key=sum)


def claims(runs: Runs) -> list[Claim]:
    def ahead(text: str, name: str, rivals: Sequence[str], paper: str = "ahead") -> Claim:
        return claim(text, paper, runs.sweep(lambda r: _lead(r, name, rivals)), above=0)

    vaes, triplets, best = IN_THE_PAPER[:2], IN_THE_PAPER[2:], "Ada-TVAE supervised"
    return [
        *(ahead(f"{name} is ahead of both VAEs (mean return)", name, vaes) for name in triplets),
        *(
            ahead(f"Ada-TVAE is ahead of β-TVAE, {kind}", f"Ada-TVAE {kind}", [f"β-TVAE {kind}"])
            for kind in ("temporal", "supervised")
        ),
        ahead("Supervised Ada-TVAE is the best of the paper's six", best, IN_THE_PAPER[:5], "best"),
        claim(
            "Time comes close to supervision (Ada-TVAE's late return, within 50)",
            -50,
            runs.sweep(lambda r: _lead(r, "Ada-TVAE temporal", [best], "late")),
            above=-50,
        ),
        claim(
            "β-VAE does not learn the task (late return under -200)",
            -405,
            runs.where(encoder="β-VAE").sweep(lambda r: r.by_seed("late")),
            below=-200,
        ),
        *(
            claim(
                f"{name} is ahead of both VAEs with Q* fitted on half of the states (return)",
                None,
                _lead(runs, name, vaes, "unseen"),
                above=0,
            )
            for name in triplets
        ),
    ]


def figure(runs: Runs) -> Figure:
    result, axes = grid(3, 3, 3.3, 2.1, sharex=True, sharey=True)
    for name, panel in zip(ENCODERS, axes.flat, strict=True):
        own = runs.where(encoder=name)
        for network in NETWORKS:
            returns = own.where(setting=network).column("_returns")
            panel.plot(returns.mean(0), linewidth=1, label=f"{network}: {returns.mean():.0f}")
        panel.legend(frameon=False, fontsize=7, loc="center right")
        panel.set_title(f"{name} (held out: {own.column('unseen').mean():.0f})", fontsize=9)
    axes[0, 0].set_ylim(-EPISODE_STEPS, 0)
    result.supxlabel("episode")
    result.supylabel("mean return, by Q-network")
    return result
