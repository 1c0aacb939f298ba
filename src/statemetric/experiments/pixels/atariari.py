"""The AtariARI benchmark: Anand et al. 2019, Unsupervised State Representation Learning in Atari.

The addresses, their categories, the protocol and the published figures are theirs.
"""

import json
import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray
from scipy.stats import entropy
from sklearn.metrics import f1_score

from statemetric import sources
from statemetric.buffers.buffer import Buffer
from statemetric.envs.wrappers import Observing
from statemetric.errors import import_extra
from statemetric.experiments.base import Claim, Request, Row, Runs, claim, job_grid
from statemetric.experiments.pixels.classifiers import classify
from statemetric.learn.method import with_defaults
from statemetric.methods import registry
from statemetric.methods.training import train_encoder
from statemetric.report.figures import grid
from statemetric.runs.jobs import Job

SOURCE = "Anand et al. 2019"
QUESTION = "Can a linear classifier read an Atari game's memory from the default encoder?"
# By category: the agent, small objects, other objects, scores and meters, and the rest.
ADDRESSES: dict[str, tuple[Iterable[int], ...]] = {
    "Pong": ((46, 51), (49, 54), (45, 50), (13, 14), ()),
    "Breakout": ((72,), (99, 101), (), (84,), (77, *range(30))),
    "Boxing": ((32, 34), (), (33, 35), (17, 18, 19), ()),
    "Freeway": ((14,), (), range(108, 118), (103,), ()),
    "Seaquest": ((70, 97), (71, 72, 73, 74, 103), range(30, 34), (57, 58, 59, 102), (62, 86, 87)),
    "SpaceInvaders": ((28,), (9,), (24, 26), (73, 104), (17,)),
}
CATEGORIES = ("agent", "small objects", "other objects", "score, clock and lives", "other")
PUBLISHED = {
    "untrained CNN": (0.17, 0.51, 0.19, 0.50, 0.57, 0.41),
    "ST-DIM": (0.81, 0.88, 0.58, 0.81, 0.67, 0.57),
}
OURS, CONTROL, LATENTS = "salient", "pca", 256
BUDGETS = {"quick": (300, 1000, 2), "standard": (100_000, 50_000, 1000)}  # steps, steps, updates
SHORTEST_EPISODE, LEAST_ENTROPY, PROBE_SEED = 65, 0.6, 1_000_000


class _Memory(Observing):
    def _observe(self, observation: Any, info: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        return observation, {"factors": self.get_wrapper_attr("ale").getRAM()}


def make_game(game: str) -> gym.Env[Any, Any]:
    """Grey 210x160 frames, an episode for each life, and every action but the no-op."""
    wrappers = import_extra("stable_baselines3.common.atari_wrappers", "sb3")
    gym.register_envs(import_extra("ale_py", "atari"))
    env = wrappers.NoopResetEnv(gym.make(f"{game}NoFrameskip-v4", obs_type="grayscale"))
    env = wrappers.EpisodicLifeEnv(wrappers.MaxAndSkipEnv(env))
    if "FIRE" in env.unwrapped.get_action_meanings():
        env = wrappers.FireResetEnv(env)
    actions = gym.spaces.Discrete(env.action_space.n - 1)
    return _Memory(gym.wrappers.TransformAction(env, lambda action: action + 1, actions))


def f1_by_category(game: str, latents: NDArray[Any], buffer: Buffer, seed: int) -> dict[str, float]:
    """Episodes are split 70/10/20, and test frames that were seen before are left out."""
    assert buffer.factors is not None
    assert buffer.episode_starts is not None
    episodes = buffer.episode_starts.cumsum() - 1
    long = np.flatnonzero(np.bincount(episodes) >= SHORTEST_EPISODE)
    splits = np.split(long, [int(0.7 * len(long)), math.ceil(0.8 * len(long))])
    train, validation, test = (np.isin(episodes, own) for own in splits)
    test &= ~np.isin(buffer.first_alike, buffer.first_alike[train | validation])
    memory = buffer.factors.astype(np.int64)
    variables = [
        (category, address)
        for category, addresses in zip(CATEGORIES, ADDRESSES[game], strict=True)
        for address in addresses
        if entropy(np.bincount(memory[np.isin(episodes, long), address])) >= LEAST_ENTROPY
    ]
    labels = memory[:, [address for _, address in variables]]
    predicted = classify(latents, labels, train, validation, seed)
    scores: dict[str, list[float]] = {}
    for (category, _), true, found in zip(variables, labels.T, predicted.T, strict=True):
        f1 = f1_score(true[test], found[test], average="weighted")
        scores.setdefault(category, []).append(f1)
    return {category: float(np.mean(own)) for category, own in scores.items()}


def run(game: str, methods: list[str], scale: str, seed: int, device: str) -> list[Row]:
    """The methods share one run, so that a game's 5 GB of frames are collected once, then freed."""
    steps, probed_steps, updates = BUDGETS.get(scale, BUDGETS["standard"])
    train = replace(sources.collect(make_game(game), steps, seed), factors=None, factor_names=None)
    probed = sources.collect(make_game(game), probed_steps, seed + PROBE_SEED)
    rows: list[Row] = []
    for method in methods:
        chosen = with_defaults(registry.method(method), {"steps": updates, "latents": LATENTS})
        latents = train_encoder(train, chosen, seed, device=device).encode(probed.observations)
        scores = f1_by_category(game, latents, probed, seed)
        f1, rounded = float(np.mean([*scores.values()])), {k: round(scores[k], 3) for k in scores}
        row = {"game": game, "method": method, "seed": seed}
        rows.append(row | {"f1": f1, "f1_by_category": json.dumps(rounded)})
    return rows


def jobs(request: Request) -> list[Job]:
    games = request.choose("game", request.pick(["SpaceInvaders"], ADDRESSES, ADDRESSES), ADDRESSES)
    seeds = range(request.seed, request.seed + request.pick(1, 1, 3))
    methods = request.pick([OURS], [OURS, CONTROL], [OURS, CONTROL])
    return job_grid(run, request.compute | {"methods": methods}, seed=seeds, game=games)


def f1_by_game(runs: Runs) -> dict[str, NDArray[np.float64]]:
    games = runs.distinct("game")
    ran = {
        method: [runs.where(game=game, method=method).column("f1").mean() for game in games]
        for method in runs.distinct("method")
    }
    published = {
        name: [own[[*ADDRESSES].index(g)] for g in games] for name, own in PUBLISHED.items()
    }
    return {name: np.array(own) for name, own in (published | ran).items()}


def claims(runs: Runs) -> list[Claim]:
    scores = f1_by_game(runs)
    text = "{} is above {} (its lead in F1, with an interval over the games)"
    ours = scores.pop(OURS)
    return [
        claim(text.format(OURS, name), None, ours - own, above=0) for name, own in scores.items()
    ]


def figure(runs: Runs) -> Figure:
    result, [[panel]] = grid(1, 1, 7.5, 3)
    games, scores = runs.distinct("game"), f1_by_game(runs)
    for i, (name, own) in enumerate(scores.items()):
        label = f"{name} (published)" if name in PUBLISHED else name
        panel.bar(np.arange(len(games)) + 0.2 * i - 0.3, own, 0.2, label=label)
    panel.set(xticks=range(len(games)), xticklabels=games, ylabel="probe F1", ylim=(0, 1))
    result.legend(loc="outside upper center", ncols=len(scores), frameon=False)
    return result
