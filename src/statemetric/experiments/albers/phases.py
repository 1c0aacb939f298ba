"""Fig. 1: a hidden layer groups states first by reward, then by behaviour, then by Q-value."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray
from scipy.spatial.distance import pdist

from statemetric.buffers.collecting import collect_from
from statemetric.envs.wrappers import History
from statemetric.experiments.albers import domains
from statemetric.experiments.albers.domains import Domain, correlations, domain
from statemetric.experiments.base import Claim, Experiment, Request, Row, Runs, claim
from statemetric.mdp.values import optimal_q
from statemetric.report.figures import band, grid, no_ticks
from statemetric.runs.jobs import Job

HIDDEN, HISTORY, SAMPLED_HISTORIES = 50, 4, 300
LOOKS, HORIZONS = 100, range(1, 7)
MILESTONES = ("goal", "optimal", "converged")
MOMENTS = ("at the start", "before update 1", "before update 2", "peak r_dfix", "at the end")


@dataclass(frozen=True)
class Subject:
    """An agent, the inputs that it is watched on, and their true states."""

    agent: Any
    inputs: NDArray[Any]
    states: NDArray[np.int64]
    milestones: Callable[[NDArray[np.int64]], tuple[bool, bool]]  # reaches the goal; is π*


def _subject(env: str, d: Domain, steps: int, seed: int) -> Subject:
    if env != "hallway":
        assert d.mdp.observations is not None
        agent, states = d.agent(HIDDEN, steps, seed), np.arange(d.mdp.n_states)
        return Subject(
            agent, d.mdp.observations, states, lambda a: (d.reaches_goal(a), d.is_optimal(a))
        )
    from statemetric.agents.plain import PlainDQN

    def make() -> gym.Env[Any, Any]:
        return History(gym.make("statemetric/Hallway-v0"), HISTORY)

    seen, stride = collect_from(make(), 10 * SAMPLED_HISTORIES, 0), 10
    assert seen.states is not None
    plain = PlainDQN(make(), lambda history: history, d.settings(HIDDEN, steps), seed)

    def milestones(actions: NDArray[np.int64]) -> tuple[bool, bool]:
        """π* of the hidden state is out of reach from histories, so only the goal is tested."""
        test = make()
        for episode in range(100):
            history, terminated, truncated = test.reset(seed=episode)[0], False, False
            while not (terminated or truncated):
                history, _, terminated, truncated, _ = test.step(plain.act(history))
            if not terminated:
                return False, False
        return True, False

    return Subject(plain, seen.observations[::stride], seen.states[::stride], milestones)


def t_sne(latents: NDArray[Any]) -> list[list[float]]:
    from sklearn.manifold import TSNE

    layout = TSNE(perplexity=min(30, len(latents) / 4), random_state=0, init="random")
    return np.round(layout.fit_transform(latents).astype(float), 2).tolist()


def run(env: str, steps: int, seed: int, pictured: bool) -> list[Row]:
    d = domain(env, "OH")
    subject = _subject(env, d, steps, seed)
    settings, references = subject.agent.settings, d.references(subject.states)
    times = np.linspace(0, settings.steps, min(LOOKS, steps // 40) + 1).astype(int)
    layers, curves, reached = [], [], []
    for time in times:
        subject.agent.advance(time)
        weights = subject.agent.weights
        layers.append(weights.hidden(subject.inputs))
        curves.append(correlations(layers[-1], references))
        reached.append(subject.milestones(weights.values(subject.inputs).argmax(1)))
    curve = {name: np.array([point[name] for point in curves]) for name in references}
    goal, optimal = np.array(reached).T
    row: Row = {"domain": env, "seed": seed, "steps": settings.steps}
    for name, met in zip(MILESTONES, (goal, optimal, np.cumprod(optimal[::-1])[::-1]), strict=True):
        row[f"{name}_step"] = int(times[met.argmax()]) if met.any() else None
    for name, values in curve.items():
        row |= {
            f"first_{name}": values[0],
            f"peak_{name}": values.max(),
            f"final_{name}": values[-1],
        }
        row |= {
            f"peak_{name}_step": int(times[values.argmax()]),
            f"_{name}": values.round(4).tolist(),
        }

    by_horizon = {
        str(n): pdist(optimal_q(d.mdp, d.gamma, n)[subject.states], "chebyshev") for n in HORIZONS
    }
    before = [
        min(int(times.searchsorted(n * settings.target_every)), len(times) - 1) for n in (1, 2, 3)
    ]
    for updates, look in enumerate(before):
        fits = list(correlations(layers[look], by_horizon).values())
        row[f"horizon_after_{updates}"] = HORIZONS[int(np.argmax(fits))]
    if pictured:
        looks = (0, *before[:2], int(curve["r_dfix"].argmax()), -1)
        row["_t_sne"] = [t_sne(layers[look]) for look in looks]
        row["_values"] = d.q_star.max(1)[subject.states].round(3).tolist()
    return [row]


def jobs(request: Request) -> list[Job]:
    names, steps = [request.env] if request.env else domains.NAMES, domains.training_steps(request)
    for name in names:
        domain(name, "OH")
    return [
        Job(
            run,
            {
                "env": env,
                "steps": steps,
                "seed": seed,
                "pictured": seed == request.seed and (request.scale != "quick" or env == names[0]),
            },
        )
        for env in names
        for seed in request.seeds(10, 30)
    ]


def claims(runs: Runs) -> list[Claim]:
    found = []
    for name in runs.distinct("domain"):
        get = runs.where(domain=name).by_seed
        steps = get("steps")
        misses = np.mean([abs(get(f"horizon_after_{n}") - (n + 1)) for n in range(3)], axis=0)
        found += [
            claim(
                f"{name}: after n target updates the best-fitting reward horizon is n + 1 "
                "(mean miss for n up to 2, under 0.5)",
                0,
                misses,
                below=0.5,
            ),
            claim(
                f"{name}: r_Rew peaks before r_dfix (lead, as a share of training)",
                "earlier",
                (get("peak_r_dfix_step") - get("peak_r_reward_step")) / steps,
                above=0,
            ),
            claim(
                f"{name}: r_dfix rises (peak minus start)",
                "rises",
                get("peak_r_dfix") - get("first_r_dfix"),
                above=0,
            ),
            claim(
                f"{name}: the ideal representation is never reached (peak r_dfix under 0.99)",
                "below 1",
                get("peak_r_dfix"),
                below=0.99,
            ),
            claim(f"{name}: r_Q* ends near 1 (above 0.9)", "near 1", get("final_r_q"), above=0.9),
        ]
        if name == "gridworld3":
            found.append(
                claim(
                    f"{name}: r_dfix falls again (peak minus final, over 0.01)",
                    "falls",
                    get("peak_r_dfix") - get("final_r_dfix"),
                    above=0.01,
                )
            )
    return found


def figure(runs: Runs) -> Figure:
    names = runs.distinct("domain")
    result, axes = grid(len(names), 6, 2.3, 2.3, width_ratios=[2.4] + [1] * 5)
    for name, (curves, *pictures) in zip(names, axes, strict=True):
        own = runs.where(domain=name)
        for key, label in (("r_reward", "r_Rew"), ("r_dfix", "r_dfix"), ("r_q", "r_Q*")):
            values = own.column(f"_{key}").T
            band(curves, np.linspace(0, own[0]["steps"], len(values)).tolist(), list(values), label)
        for milestone, dashes in zip(MILESTONES, (":", "--", "-"), strict=True):
            steps = np.nan_to_num(own.column(f"{milestone}_step"), nan=np.inf)
            if np.isfinite(median := np.median(steps)):
                curves.axvline(median, color="grey", linestyle=dashes, linewidth=1, label=milestone)
        curves.set(xlabel="steps", ylabel="Pearson r", ylim=(-0.1, 1.02))
        curves.set_title(name, parse_math=False)
        curves.legend(frameon=False, fontsize=7, ncols=2)
        for i, panel in enumerate(pictures):
            no_ticks(panel)
            panel.set_visible("_t_sne" in own[0])
            if "_t_sne" in own[0]:
                panel.scatter(*np.array(own[0]["_t_sne"][i]).T, c=own[0]["_values"], s=7)
                panel.set_title(MOMENTS[i], fontsize=9)
    return result


EXPERIMENT = Experiment(
    "phases",
    "Albers et al. 2021, Fig. 1",
    "What does a DQN's hidden layer group states by, as training goes on?",
    jobs,
    claims,
    figure,
    takes_env=True,
)
