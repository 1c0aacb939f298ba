"""The leaderboard's worlds, with the data and the agent's budget that every method gets in each."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache

from statemetric import sources
from statemetric.comparison import study as studies
from statemetric.comparison.calibration import calibrated
from statemetric.comparison.judge import Judge
from statemetric.comparison.study import Study
from statemetric.comparison.task import Task, open_task
from statemetric.envs.finite import starting_anywhere
from statemetric.errors import import_extra
from statemetric.mdp.model import MDP
from statemetric.metrics.metric import Metric
from statemetric.metrics.solve import bisimulation_metric

UNSEEN_DISTRACTORS, EPISODE_STEPS = (1, 2, 3), 100


def squares(distractor: int | None = None) -> MDP:
    """At half the size, which keeps every position of the agent apart."""
    mdp = sources.load_mdp("statemetric/XYSquares-v0", env_args={"distractor": distractor})
    assert mdp.observations is not None
    return starting_anywhere(replace(mdp, observations=mdp.observations[:, ::2, ::2].copy()))


def door_and_key() -> MDP:
    """The whole of DoorKey-5x5, at four pixels a tile."""
    wrappers = import_extra("minigrid.wrappers", "minigrid")
    level = sources.make_env("MiniGrid-DoorKey-5x5-v0").unwrapped
    return sources.load_mdp(wrappers.ImgObsWrapper(wrappers.RGBImgObsWrapper(level, tile_size=4)))


def gridworld(encoding: str | None = None) -> MDP:
    return sources.load_mdp("statemetric/Gridworld-v0", env_args={"size": 5, "encoding": encoding})


@dataclass(frozen=True)
class World:
    source: Callable[[], MDP] | str  # a finite model, or the id of an environment without one
    agent_steps: int


WORLDS = {
    "xysquares": World(squares, 60_000),
    "distractor": World(lambda: squares(distractor=0), 60_000),
    "gridworld": World(lambda: gridworld("OH"), 60_000),
    "frozenlake": World(lambda: sources.load_mdp("FrozenLake8x8-v1"), 300_000),
    "doorkey": World(door_and_key, 60_000),
    "cartpole": World("CartPole-v1", 12_000),
}


@lru_cache(len(WORLDS))
def _task(name: str) -> tuple[Task, Metric | None]:
    source = WORLDS[name].source
    if isinstance(source, str):
        return open_task(source, None, 0), None
    mdp = starting_anywhere(source())  # or the agents' luck in exploring would decide
    return open_task(mdp, {"max_episode_steps": EPISODE_STEPS}, 0), bisimulation_metric(mdp)


@lru_cache(len(WORLDS))
def judge_of(name: str, effort: float, agents: int) -> Judge:
    steps = max(100, round(effort * WORLDS[name].agent_steps))
    return replace(calibrated(_task(name)[0], effort, steps, workers=1), agents=agents)


@lru_cache(1)
def study_of(name: str, rows: int, updates: int, effort: float, seed: int) -> Study:
    """Each seed has its own random steps, with exploring starts where there is a model."""
    task, metric = _task(name)
    data = studies.collected(task, rows, seed, exploring_starts=metric is not None)
    return Study(task, *data, metric, effort=effort, train_steps=updates, dci=False)
