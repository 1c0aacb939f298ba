"""The tasks, and the random steps that every method gets in each."""

from functools import lru_cache
from typing import Any

import gymnasium as gym

from statemetric import sources
from statemetric.buffers.buffer import Buffer
from statemetric.envs.noise import Noisy
from statemetric.experiments.pixels.maze import DISTRACTORS, Maze

IDS = {
    "pong": "ALE/Pong-v5",
    "breakout": "ALE/Breakout-v5",
    "boxing": "ALE/Boxing-v5",
    "reacher": "dm_control/reacher-easy-v0",
    "cup": "dm_control/ball_in_cup-catch-v0",
    "cartpole": "dm_control/cartpole-swingup-v0",
    "cheetah": "dm_control/cheetah-run-v0",
    "walker": "dm_control/walker-walk-v0",
    "finger": "dm_control/finger-spin-v0",
}
# Named only after the default's design was fixed.
LATER_IDS = {
    "seaquest": "ALE/Seaquest-v5",
    "hopper": "dm_control/hopper-hop-v0",
    "acrobot": "dm_control/acrobot-swingup-v0",
}
NOISY = ("noisy-pong", "noisy-reacher", "noisy-cup")
MAZES = tuple(f"maze-{distractor}" for distractor in DISTRACTORS)
TASKS = (*IDS, *LATER_IDS, *NOISY, *MAZES)
CONTROL_EPISODE, MAZE_EPISODE = 50, 30  # the longest, in steps
TEST_SEED = 1_000_000  # is added to the run's


def make_task(name: str) -> gym.Env[Any, Any]:
    if name in NOISY:
        return Noisy(make_task(name.removeprefix("noisy-")))
    if name in MAZES:
        return gym.wrappers.TimeLimit(Maze(name.removeprefix("maze-")), MAZE_EPISODE)
    if (source := (IDS | LATER_IDS)[name]).startswith("ALE/"):
        return sources.make_env(source, pixels=84, frame_stack=4)
    limit = {"max_episode_steps": CONTROL_EPISODE}
    return sources.make_env(source, env_args=limit, pixels=64, frame_stack=3, action_repeat=4)


@lru_cache(1)
def buffers_of(name: str, steps: int, seed: int) -> tuple[Buffer, Buffer]:
    """One to train on, and a quarter as many steps of other episodes to test on."""
    env = make_task(name)
    return sources.collect(env, steps, seed), sources.collect(env, steps // 4, seed + TEST_SEED)
