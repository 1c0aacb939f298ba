"""The leaderboard's environments, with the data and the agent that every method gets in each."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any

import gymnasium as gym

from statemetric import sources
from statemetric.agents.batched import OffPolicyAgent
from statemetric.agents.choice import Wanted
from statemetric.agents.task import Task
from statemetric.comparison import plan as planning
from statemetric.comparison.environment import open_task
from statemetric.comparison.plan import Plan
from statemetric.comparison.tuning import tuned_agent
from statemetric.envs.finite import FiniteEnv, starting_anywhere
from statemetric.envs.noise import Noisy
from statemetric.errors import import_extra
from statemetric.mdp.model import MDP
from statemetric.metrics.metric import Metric

CLEAN_EPISODE, NOISY_EPISODE, GAME_EPISODE = 100, 30, 200  # the longest, in steps


def squares(distractor: int | None = None) -> MDP:
    """At half the size, which keeps every position of the agent apart."""
    mdp = sources.load_mdp("statemetric/XYSquares-v0", env_args={"distractor": distractor})
    assert mdp.observations is not None
    return replace(mdp, observations=mdp.observations[:, ::2, ::2].copy())


def level(name: str) -> MDP:
    """The whole of a MiniGrid level, at four pixels a tile."""
    wrappers = import_extra("minigrid.wrappers", "minigrid")
    bare = sources.make_env(f"MiniGrid-{name}-v0").unwrapped
    return sources.load_mdp(wrappers.ImgObsWrapper(wrappers.RGBImgObsWrapper(bare, tile_size=4)))


def door_and_key() -> MDP:
    return level("DoorKey-5x5")


def gridworld(encoding: str | None = None) -> MDP:
    return sources.load_mdp("statemetric/Gridworld-v0", env_args={"size": 5, "encoding": encoding})


def lake(slippery: bool) -> MDP:
    return sources.load_mdp("FrozenLake8x8-v1", env_args={"is_slippery": slippery})


def beacon() -> MDP:
    return sources.load_mdp("statemetric/Beacon-v0")


@dataclass(frozen=True)
class EnvSpec:
    source: Callable[[], MDP] | str  # a tabular MDP, or the id of an environment without one
    agent_steps: int
    distractors: Callable[[gym.Env[object, object]], Noisy] | None = None


ENVS = {
    "frozenlake": EnvSpec(partial(lake, True), 300_000),
    "xysquares": EnvSpec(squares, 60_000),
    "noisy-lake": EnvSpec(partial(lake, False), 10_000, Noisy),
    "noisy-xysquares": EnvSpec(squares, 10_000, Noisy),
    "noisy-doorkey": EnvSpec(door_and_key, 10_000, partial(Noisy, strength=0.5)),
    "beacon": EnvSpec(beacon, 10_000, Noisy),
    "breakout": EnvSpec("MinAtar/Breakout-v1", 20_000),
}
# For choosing settings: other MDPs, with other distractors.
TUNING_ENVS = {
    "noisy-gridworld": EnvSpec(
        partial(gridworld, "OH"), 10_000, partial(Noisy, mixing="nonlinear", mixing_seed=1)
    ),
    "noisy-room": EnvSpec(partial(level, "Empty-6x6"), 10_000, partial(Noisy, strength=0.7)),
}
# These run only when named: their observations repeat, or every method ties in them.
SPARE_ENVS = {
    "distractor": EnvSpec(partial(squares, 0), 60_000),
    "gridworld": EnvSpec(partial(gridworld, "OH"), 60_000),
    "doorkey": EnvSpec(door_and_key, 60_000),
    "cartpole": EnvSpec("CartPole-v1", 12_000),
}
ALL_ENVS = ENVS | TUNING_ENVS | SPARE_ENVS
# The one-step DQN's discount and rate in the published tables, which pilot runs chose.
PILOTED = {
    **dict.fromkeys(("noisy-lake", "noisy-doorkey", "beacon"), (0.9, 2e-3)),
    **dict.fromkeys(("xysquares", "noisy-gridworld", "noisy-room"), (0.9, 6e-3)),
    "frozenlake": (0.97, 2e-3 / 3),
    "noisy-xysquares": (0.99, 6e-3),
    "breakout": (0.97, 2e-3),
}


def source_of(name: str) -> dict[str, Any]:
    """The `env` and the `env_args` that `compare` takes."""
    spec = ALL_ENVS[name]
    if isinstance(spec.source, str):
        return {"env": spec.source, "env_args": {"max_episode_steps": GAME_EPISODE}}
    mdp = starting_anywhere(spec.source())  # or the agents' luck in exploring would decide
    if spec.distractors is None:
        return {"env": mdp, "env_args": {"max_episode_steps": CLEAN_EPISODE}}
    limited = gym.wrappers.TimeLimit(FiniteEnv(mdp), NOISY_EPISODE)
    return {"env": spec.distractors(limited), "env_args": None}


def agent_steps(name: str, effort: float) -> int:
    return max(100, round(effort * ALL_ENVS[name].agent_steps))


@lru_cache(len(ALL_ENVS))
def task_of(name: str) -> tuple[Task, Metric | None]:
    source = source_of(name)
    task = open_task(source["env"], source["env_args"], 0)
    return task, planning.metric_of(task, Plan.c_t)


@lru_cache(len(ALL_ENVS))
def agent_of(name: str, effort: float, agents: int) -> OffPolicyAgent:
    chosen = dict(zip(("gamma", "rate"), PILOTED.get(name, ()), strict=False))
    wanted = Wanted(agent_steps(name, effort), chosen | {"n_step": 1})
    return replace(tuned_agent(task_of(name)[0], effort, wanted, workers=1), runs=agents)


@lru_cache(1)
def plan_of(name: str, steps: int, updates: int, effort: float, seed: int) -> Plan:
    """Each seed has its own random steps, with exploring starts where there is a tabular MDP."""
    task, metric = task_of(name)
    data = planning.collected(task, steps, seed, exploring_starts=metric is not None)
    plan = Plan(task, *data, None, effort=effort, train_steps=updates, dci=False)
    return replace(plan, metric=metric, estimate=planning.estimate_of(plan, seed, "cpu"))
