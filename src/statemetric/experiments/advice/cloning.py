"""Does the policy probe pick the representation from which a cloned policy acts best?"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.preprocessing import StandardScaler

from statemetric.agents.evaluation import EVAL_SEED, episode_returns
from statemetric.agents.observations import ObservationTransform, Representation, ShowFactors
from statemetric.agents.task import Env
from statemetric.buffers.buffer import Buffer
from statemetric.comparison.offline import evidence_of
from statemetric.comparison.plan import split
from statemetric.encoders.networks import seeded
from statemetric.experiments.advice import agreement
from statemetric.experiments.advice.experts import ARMS, EXPERTS, JOINTS
from statemetric.experiments.advice.truth import from_factors
from statemetric.experiments.base import Claim, Request, Row, Runs, claim, job_grid
from statemetric.methods.salient import LATENTS
from statemetric.methods.training import train_encoder
from statemetric.report.figures import COLOURS, grid
from statemetric.runs.jobs import Job

SOURCE = "statemetric"
QUESTION = "Does the policy probe predict the return of cloned policies?"
# Per scale: steps of demonstrations, an encoder's updates, a policy's, and its test episodes.
BUDGETS = {"quick": (300, 0, 2, 2), "standard": (5000, 200, 1000, 10)}
BUDGETS["paper"] = (20_000, 1000, 6000, 50)
USUAL = (*ARMS, "pendulum", "inverted-pendulum")  # those with continuous actions
HIDDEN, BATCH, MOST_LOST, GOAL = (128, 128), 128, 0.05, 0.8


def _representations(
    world: str, training: Buffer, updates: int, seed: int, device: str
) -> Iterator[tuple[str, Representation]]:
    for name in ("salient", "pca", "random")[not updates :]:
        # An arm's demonstrations get the default as it is, which needs few updates there.
        settings: Any = {"steps": updates} if name == "salient" and world not in ARMS else {}
        settings |= {"latents": LATENTS} if name == "random" else {}
        encoder = train_encoder(training, name, seed, device=device, **settings)
        yield name, Representation(encoder.encode)
    yield from from_factors(training, seed).items()
    if world in ARMS:
        yield "joints", Representation(lambda state: state[:, :JOINTS], factors_of=training)


def _cloned(latents: NDArray[Any], buffer: Buffer, updates: int, seed: int) -> Callable[[Any], Any]:
    """Another learner than the probe's: wider, with no weight penalty and no early stopping."""
    rows = np.random.default_rng(seed).choice(np.flatnonzero(buffer.steps_left), BATCH * updates)
    actions, scaler = np.asarray(buffer.actions), StandardScaler().fit(latents)
    x = scaler.transform(latents).astype(np.float32)[rows]
    settings = {"hidden_layer_sizes": HIDDEN, "batch_size": BATCH, "random_state": seed}
    if actions.dtype.kind != "f":
        model = MLPClassifier(**settings).partial_fit(x, actions[rows], classes=np.unique(actions))
        return lambda z: model.predict(scaler.transform(z))
    scale, limit = actions.std(), np.abs(actions).max()
    model = MLPRegressor(**settings).partial_fit(x, actions[rows].squeeze() / scale)
    return lambda z: (scale * model.predict(scaler.transform(z)).reshape(len(z), -1)).clip(
        -limit, limit
    )


def _returns(
    made: Representation, act: Callable[[Any], Any], envs: list[Env], episodes: int, seed: int
) -> NDArray[np.float64]:
    """Every representation meets the same episodes."""
    encode, coded = ObservationTransform(made.encode), made.factors_of
    shown = [env if coded is None else ShowFactors(env, coded) for env in envs]
    seeds = [EVAL_SEED + episodes * seed + number for number in range(len(envs))]
    return episode_returns(shown, lambda seen: act(encode(seen)), [np.array] * episodes, seeds)


def run(world: str, scale: str, seed: int, device: str) -> list[Row]:
    """The demonstrations have no rewards, as a robot's have none, and `compare` splits them."""
    steps, encoder_updates, updates, episodes = BUDGETS[scale]
    expert, rows = EXPERTS[world], []
    envs = [expert.make_env() for _ in range(1 if world in ARMS else episodes)]
    blind = [expert.make_env(pixels=None)] if world in ARMS else envs  # rendering is slow
    demos = expert.demonstrations(envs[0], steps, seed)
    bare = replace(demos, rewards=None, terminations=None, states=None)
    training, held_out = split(bare, None)
    with seeded(seed):
        for name, made in _representations(world, training, encoder_updates, seed, device):
            found = evidence_of(made, training, held_out, seed)
            assert isinstance(found, dict), found
            act = _cloned(made.latents(training), training, updates, seed)
            row = {"world": world, "kind": found["kind"], "method": name, "seed": seed}
            row |= {"policy": float(np.mean(found["by_episode"]["policy"]))}
            row |= {k: found["policy"][k] for k in ("linear", "mlp", "previous_action", "vectors")}
            returns = _returns(made, act, blind if made.factors_of else envs, episodes, seed)
            row |= {"return": float(returns.mean())}
            rows.append(row | {"expert": _mean_return(demos)})
    envs[0].close()
    return rows


def _mean_return(buffer: Buffer) -> float:
    """Of the episodes before the last, which collecting may have cut short."""
    starts = np.flatnonzero(np.asarray(buffer.episode_starts))
    return float(np.asarray(buffer.rewards)[: starts[-1]].sum() / (len(starts) - 1))


def jobs(request: Request) -> list[Job]:
    worlds = request.choose("world", request.pick(USUAL[2:3], USUAL, (*EXPERTS,)), EXPERTS)
    seeds = request.seeds(3, 10)[: request.pick(1, None, None)]
    return job_grid(run, request.compute, seed=seeds, world=worlds)


def claims(runs: Runs) -> list[Claim]:
    text = f"The policy probe correlates over {GOAL} with the return of cloned policies"
    found = [claim(text, None, agreement.correlations(runs, "policy", "return"), above=GOAL)]
    for world in runs.where(world=ARMS).distinct("world"):
        own = [
            runs.where(world=world, method=name).by_seed("policy") for name in ("state", "salient")
        ]
        text = f"{world}: salient's R² is within {MOST_LOST} of the joints and goal's (its loss)"
        found.append(claim(text, None, own[0] - own[1], below=MOST_LOST))
    return found


def figure(runs: Runs) -> Figure:
    worlds = runs.distinct("world")
    result, axes = grid(-(-len(worlds) // 4), min(4, len(worlds)), 2.7, 2.9)
    for world, panel in zip(worlds, axes.flat, strict=False):
        for i, name in enumerate(runs.distinct("method")):
            own = runs.where(world=world, method=name)
            style = {"color": COLOURS[i % len(COLOURS)], "marker": "os^"[i % 3], "s": 18}
            panel.scatter(own.column("policy"), own.column("return"), label=name, **style)
        panel.axhline(runs.where(world=world).column("expert").mean(), color="grey", linestyle=":")
        panel.set_title(world, fontsize=10)
    for panel in axes.flat[len(worlds) :]:
        panel.set_axis_off()
    result.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside right center", fontsize=8)
    result.supxlabel("policy probe", fontsize=10)
    result.supylabel("return (dotted: the expert)", fontsize=10)
    return result
