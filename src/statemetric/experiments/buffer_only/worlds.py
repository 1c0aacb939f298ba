"""The leaderboard's worlds, with the data and the agent's budget that every method gets in each."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache, partial

import gymnasium as gym

from statemetric import sources
from statemetric.comparison import study as studies
from statemetric.comparison.calibration import calibrated
from statemetric.comparison.judge import Judge
from statemetric.comparison.study import Study
from statemetric.comparison.task import Task, open_task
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
class World:
    source: Callable[[], MDP] | str  # a finite model, or the id of an environment without one
    agent_steps: int
    noise: Callable[[gym.Env[object, object]], Noisy] | None = None


WORLDS = {
    "frozenlake": World(partial(lake, True), 300_000),
    "xysquares": World(squares, 60_000),
    "noisy-lake": World(partial(lake, False), 10_000, Noisy),
    "noisy-xysquares": World(squares, 10_000, Noisy),
    "noisy-doorkey": World(door_and_key, 10_000, partial(Noisy, strength=0.5)),
    "beacon": World(beacon, 10_000, Noisy),
    "breakout": World("MinAtar/Breakout-v1", 20_000),
}
# For choosing settings: other models, behind other noise.
TUNING_WORLDS = {
    "noisy-gridworld": World(
        partial(gridworld, "OH"), 10_000, partial(Noisy, mixing="nonlinear", mixing_seed=1)
    ),
    "noisy-room": World(partial(level, "Empty-6x6"), 10_000, partial(Noisy, strength=0.7)),
}
# These run only when named: their observations repeat, or every row ties in them.
SPARE_WORLDS = {
    "distractor": World(partial(squares, 0), 60_000),
    "gridworld": World(partial(gridworld, "OH"), 60_000),
    "doorkey": World(door_and_key, 60_000),
    "cartpole": World("CartPole-v1", 12_000),
}
EVERY_WORLD = WORLDS | TUNING_WORLDS | SPARE_WORLDS


@lru_cache(len(EVERY_WORLD))
def task_of(name: str) -> tuple[Task, Metric | None]:
    world = EVERY_WORLD[name]
    if isinstance(world.source, str):
        return open_task(world.source, {"max_episode_steps": GAME_EPISODE}, 0), None
    mdp = starting_anywhere(world.source())  # or the agents' luck in exploring would decide
    if world.noise is None:
        task = open_task(mdp, {"max_episode_steps": CLEAN_EPISODE}, 0)
    else:
        task = open_task(
            world.noise(gym.wrappers.TimeLimit(FiniteEnv(mdp), NOISY_EPISODE)), None, 0
        )
    return task, studies.metric_of(task, Study.c_t)


@lru_cache(len(EVERY_WORLD))
def judge_of(name: str, effort: float, agents: int) -> Judge:
    steps = max(100, round(effort * EVERY_WORLD[name].agent_steps))
    return replace(calibrated(task_of(name)[0], effort, steps, workers=1), agents=agents)


@lru_cache(1)
def study_of(name: str, rows: int, updates: int, effort: float, seed: int) -> Study:
    """Each seed has its own random steps, with exploring starts where there is a model."""
    task, metric = task_of(name)
    data = studies.collected(task, rows, seed, exploring_starts=metric is not None)
    study = Study(task, *data, None, effort=effort, train_steps=updates, dci=False)
    return replace(study, metric=metric, estimate=studies.estimate_of(study, seed, "cpu"))
