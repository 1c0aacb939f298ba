"""Each method as an auxiliary loss inside three agents: its own score, and the agent's return."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from matplotlib.figure import Figure
from numpy.typing import NDArray
from torch import nn

from statemetric import sources
from statemetric.encoders.layers import layer_encoder
from statemetric.encoders.networks import seeded
from statemetric.errors import import_extra
from statemetric.experiments.base import Claim, Request, Row, Runs, claim, job_grid
from statemetric.integrations.auxiliary import Auxiliary
from statemetric.mdp.values import optimal_q, policy_return
from statemetric.metrics.solve import bisimulation_metric
from statemetric.report.figures import COLOURS, grid
from statemetric.runs.jobs import Job
from statemetric.scores.intervals import mean_interval
from statemetric.scores.scoring import score

SOURCE = "statemetric"
QUESTION = (
    "Does each method, as an auxiliary loss, raise its own score, and at what cost in return?"
)
# Gridworld with a superfluous feature: an agent learns it in seconds, and every reference is exact.
ENV_ID, ARGUMENTS, EPISODE_STEPS, GAMMA = "statemetric/Gridworld-v0", {"encoding": "O"}, 20, 0.9
HOSTS = ("loop", "DQN", "PPO")
METHODS = ("beta-vae", "ada-gvae", "beta-tvae", "ada-tvae", "dqn", "mico", "dbc", "self-predictive")
N_EVALS = 20  # of the greedy policy, evenly through training
Layer = Callable[[Any], NDArray[Any]]
Evaluate = Callable[
    [int, Callable[[Any], Any]], None
]  # gets the step's number and the greedy policy


def _env() -> gym.Env[Any, Any]:
    return gym.make(ENV_ID, max_episode_steps=EPISODE_STEPS, **ARGUMENTS)  # type: ignore[arg-type]


def _loop(method: str | None, steps: int, seed: int, evaluate: Evaluate) -> Layer:
    """A DQN in the manner of CleanRL, with the method as one more line."""
    env, rng, replay = _env(), np.random.default_rng(seed), []
    obs = env.reset(seed=seed)[0]
    with seeded(seed):
        q = nn.Sequential(
            nn.Linear(len(obs), 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 2)
        )
    target, optimiser = copy.deepcopy(q), torch.optim.Adam(q.parameters(), 1e-3, fused=True)
    auxiliary = None if method is None else Auxiliary(method, q, env, seed=seed)
    for step in range(steps):
        exploring = rng.random() < max(0.05, 1 - 2 * step / steps)
        action = int(rng.integers(2) if exploring else q(torch.tensor(obs)).argmax())
        next_obs, reward, terminated, truncated, _ = env.step(action)
        if auxiliary:
            auxiliary.observe(obs, action, reward, next_obs, terminated, truncated)
        replay.append((obs, action, np.float32(reward), next_obs, terminated))
        obs = env.reset()[0] if terminated or truncated else next_obs
        if step >= 100 and step % 4 == 0:
            batch = zip(*(replay[i] for i in rng.integers(len(replay), size=32)), strict=True)
            states, actions, rewards, next_states, terminals = (
                torch.tensor(np.array(column)) for column in batch
            )
            wanted = rewards + GAMMA * target(next_states).detach().amax(1) * ~terminals
            optimiser.zero_grad()
            (q(states).gather(1, actions[:, None])[:, 0] - wanted).square().mean().backward()
            optimiser.step()
        if step % 200 == 0:
            target.load_state_dict(q.state_dict())
        evaluate(step + 1, lambda seen: q(torch.tensor(seen)).argmax(1).numpy())
    return layer_encoder(q)


def _stable_baselines(
    host: str, method: str | None, steps: int, seed: int, evaluate: Evaluate
) -> Layer:
    library = import_extra("stable_baselines3", "sb3")
    from stable_baselines3.common.callbacks import ConvertCallback

    from statemetric.integrations.auxiliary_callback import AuxiliaryCallback
    from statemetric.integrations.sb3 import agent_encoder

    own = (
        {"n_steps": 128, "n_epochs": 4}
        if host == "PPO"
        else {"target_update_interval": 200, "exploration_fraction": 0.5}
    )
    shared = {"learning_rate": 1e-3, "gamma": GAMMA, "seed": seed, "device": "cpu"}
    agent = getattr(library, host)("MlpPolicy", _env(), **own, **shared)

    def after_step(*_: Any) -> bool:
        evaluate(agent.num_timesteps, lambda seen: agent.predict(seen, deterministic=True)[0])
        return True

    callbacks = [] if method is None else [AuxiliaryCallback(method, seed=seed)]
    agent.learn(steps, [*callbacks, ConvertCallback(after_step)])
    return agent_encoder(agent)


def _explained(features: NDArray[Any], wanted: NDArray[Any]) -> float:
    """The share of the variance that a linear map from the features' 8 main directions explains."""
    axes = np.linalg.svd(features - features.mean(0), full_matrices=False)[0][:, :8]
    centred = wanted - wanted.mean(0)
    return float(np.square(axes.T @ centred).sum() / (np.square(centred).sum() or 1.0))


def _decoded(features: NDArray[Any], wanted: NDArray[Any]) -> float:
    """The share that a linear map explains, through noise as wide as a VAE's prior."""
    axes, lengths, _ = np.linalg.svd(features - features.mean(0), full_matrices=False)
    power, centred = np.square(lengths), wanted - wanted.mean(0)
    passed = power / (power + len(features))
    return float(passed @ np.square(axes.T @ centred).sum(1) / np.square(centred).sum())


def own_scores(layer: Layer) -> dict[str, float]:
    """For every method, a measure of what its loss asks for, on a held-out random rollout."""
    mdp = sources.load_mdp(ENV_ID, env_args=ARGUMENTS)
    rollout = sources.collect(_env(), 600, 2**30)
    assert rollout.actions is not None
    frames, rows = np.asarray(rollout.observations), np.flatnonzero(rollout.steps_left)
    z = layer(frames)
    live = np.flatnonzero(mdp.live)
    states = layer(mdp.observations)[live]
    directions = states / np.linalg.norm(states, axis=1, keepdims=True).clip(1e-12)

    def follows(kind: str, latents: NDArray[Any], norm: str) -> float:
        metric = bisimulation_metric(mdp, GAMMA, kind=kind)
        return (
            score(latents, metric=metric, states=live, norm=norm)["bisimulation"]["spearman"] or 0.0
        )

    temporal = (
        score(z, buffer=rollout, norm="l1", window=8, dci=False)["temporal"]["spearman"] or 0.0
    )
    by_action = [rows[rollout.actions[rows] == action] for action in range(mdp.n_actions)]
    return {
        **dict.fromkeys(("beta-vae", "ada-gvae"), _decoded(z, frames / frames.std(0).clip(1e-6))),
        **dict.fromkeys(("beta-tvae", "ada-tvae"), temporal),
        "dqn": _explained(states, optimal_q(mdp, 0.99)[live]),
        "mico": follows("mico", directions, "l2"),
        "dbc": follows("on-policy", states, "l1"),
        "self-predictive": float(np.mean([_explained(z[own], z[own + 1]) for own in by_action])),
    }


def run(host: str, method: str | None, steps: int, seed: int) -> list[Row]:
    """Without a method, one row for each method: the score that it has to raise."""
    mdp, returns = sources.load_mdp(ENV_ID, env_args=ARGUMENTS), []

    def evaluate(step: int, act: Callable[[Any], Any]) -> None:
        if step % (steps // N_EVALS) == 0:
            returns.append(policy_return(mdp, act(mdp.observations), EPISODE_STEPS))

    train = _loop if host == "loop" else partial(_stable_baselines, host)
    layer = train(method, steps, seed, evaluate)
    shared = {"host": host, "seed": seed, "with_loss": method is not None}
    shared |= {"learning": float(np.mean(returns)), "return": returns[-1]}
    scores = own_scores(layer)
    return [shared | {"method": m, "score": scores[m]} for m in scores if method in (None, m)]


def jobs(request: Request) -> list[Job]:
    seeds = request.seeds(5, 20)[: request.pick(1, None, None)]
    hosts, methods = (HOSTS[:2], METHODS[-1:]) if request.scale == "quick" else (HOSTS, METHODS)
    fixed = {"steps": request.pick(300, 3000, 30_000)}
    return job_grid(run, fixed, seed=seeds, host=hosts, method=(None, *methods))


def gains(runs: Runs, host: str, method: str, key: str) -> NDArray[np.float64]:
    """Per seed, against the same agent without the loss."""
    own = runs.where(host=host, method=method)
    return own.where(with_loss=True).by_seed(key) - own.where(with_loss=False).by_seed(key)


def claims(runs: Runs) -> list[Claim]:
    return [
        claim(
            f"{method} raises its own score in {host}",
            None,
            gains(runs, host, method, "score"),
            above=0,
        )
        for method in runs.where(with_loss=True).distinct("method")
        for host in runs.distinct("host")
    ]


def figure(runs: Runs) -> Figure:
    result, [axes] = grid(1, 3, 3.0, 3.4, sharey=True)
    methods = runs.where(with_loss=True).distinct("method")
    for key, panel in zip(("score", "learning", "return"), axes, strict=True):
        for place, host in enumerate(runs.distinct("host")):
            mean, low, _ = np.array([mean_interval(gains(runs, host, m, key)) for m in methods]).T
            rows = np.arange(len(methods)) + 0.2 * (place - 1)
            panel.errorbar(
                mean, rows, xerr=mean - low, fmt="o", color=COLOURS[place], label=host, ms=4
            )
        panel.axvline(0, color="grey", linestyle=":")
        panel.set(xlabel=f"change in {'its own score' if key == 'score' else key}")
    axes[0].set_yticks(range(len(methods)), methods)
    axes[0].invert_yaxis()
    axes[0].legend(frameon=False, fontsize=8)
    return result
