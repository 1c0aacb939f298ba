"""Can the judge learn the task? Its agents on the raw observation, in worlds of many kinds.

    python benchmarks/judge.py [WORLD...]

Each line gives the settings that the pilot runs chose, and the final return beside a random
policy's, the best possible where that is known, and that of agents with a discount of 0.99.
"""

import sys
from dataclasses import replace

import gymnasium as gym
import numpy as np

import statemetric as sm
from statemetric.comparison.calibration import calibrated
from statemetric.comparison.judge import curves_in_env, curves_on_table
from statemetric.comparison.task import open_task
from statemetric.comparison.yardsticks import yardsticks
from statemetric.encoders.quick import quick_encode
from statemetric.runs.jobs import one_thread

WALLS = np.array(
    [
        [c == "#" for c in row]
        for row in ("...#....", ".#.#.##.", ".#....#.", ".####.#.", "......#.", ".##.#...")
    ]
)


class Maze(gym.Env):
    """Only the far corner pays. Each cell shows a code of its own, with light noise."""

    observation_space, action_space = gym.spaces.Box(-np.inf, np.inf, (16,)), gym.spaces.Discrete(4)
    CODES = np.random.default_rng(0).normal(size=(*WALLS.shape, 16))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cell = tuple(self.np_random.choice(np.argwhere(~WALLS)[1:]))
        return self.seen(), {}

    def seen(self):
        return (self.CODES[self.cell] + 0.1 * self.np_random.normal(size=16)).astype(np.float32)

    def step(self, action):
        down, across = ((-1, 0), (0, 1), (1, 0), (0, -1))[action]
        cell = min(max(self.cell[0] + down, 0), 5), min(max(self.cell[1] + across, 0), 7)
        self.cell = self.cell if WALLS[cell] else cell
        return self.seen(), float(self.cell == (0, 0)), self.cell == (0, 0), False, {}


WORLDS = {
    "maze": gym.wrappers.TimeLimit(Maze(), 50),
    **{name: name for name in ("CartPole-v1", "Acrobot-v1", "Blackjack-v1", "FrozenLake-v1")},
    **{name: name for name in ("FrozenLake8x8-v1", "CliffWalking-v1", "Taxi-v4")},
    **{name: name for name in ("MiniGrid-DoorKey-5x5-v0", "statemetric/Gridworld-v0")},
}


def final_return(task, judge):
    buffer = sm.collect(task.make(), 2000)
    encode = quick_encode(sm.train_encoder(buffer, "raw"))
    if task.model is not None:
        return curves_on_table(task, judge, encode(task.model.observations), 0)[:, -1].mean()
    return curves_in_env(task, judge, encode, encode(buffer.observations), 0)[:, -1].mean()


if __name__ == "__main__":
    for name in sys.argv[1:] or WORLDS:
        with one_thread():
            task = open_task(WORLDS[name], None, 0)
            judge, known = calibrated(task, 1.0, None, workers=1), yardsticks(task, 1.0, 0)
            s, found = judge.settings, final_return(task, judge)
            usual = replace(judge, settings=s._replace(gamma=0.99))
            fixed = found if usual == judge else final_return(task, usual)
        print(
            f"{name}: discount {s.gamma}, rate {s.rate:.2g}, {judge.agents} agents, "
            f"{task.episode_steps} steps an episode: {found:.2f} (at 0.99: {fixed:.2f}); random "
            f"{known['random_policy']:.2f}, best {known.get('optimal_policy', np.nan):.2f}",
            flush=True,
        )
