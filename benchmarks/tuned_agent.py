"""Can the tuned agent learn the task? It runs on the raw observation, in many environments.

    python benchmarks/tuned_agent.py [ENV...]

Each line gives the agent's settings, the CPU time of the pilot runs and of one agent, and the final
return of 12 agents beside a random policy's and, where that is known, the best possible.
"""

import sys
import time

import gymnasium as gym
import numpy as np

import statemetric as sm
from statemetric.agents.choice import Wanted
from statemetric.agents.evaluation import Baselines
from statemetric.agents.observations import Representation
from statemetric.agents.protocol import Problem
from statemetric.comparison.environment import open_task
from statemetric.comparison.tuning import tuned_agent
from statemetric.runs.jobs import one_thread

SEEDS = 101, 102, 103
WALLS = np.array(
    [
        [c == "#" for c in row]
        for row in ("...#....", ".#.#.##.", ".#....#.", ".####.#.", "......#.", ".##.#...")
    ]
)


class Maze(gym.Env):
    """Only the far corner is rewarded. Each cell shows a code of its own, with light noise."""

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


ENVS = {
    "maze": gym.wrappers.TimeLimit(Maze(), 50),
    **{name: name for name in ("CartPole-v1", "Acrobot-v1", "Blackjack-v1", "FrozenLake-v1")},
    **{name: name for name in ("FrozenLake8x8-v1", "CliffWalking-v1", "Taxi-v4")},
    **{name: name for name in ("MiniGrid-DoorKey-5x5-v0", "statemetric/Gridworld-v0")},
}


def final_returns(task, agent, seed):
    buffer = sm.collect(task.make(), 2000, seed)
    encoder = sm.train_encoder(buffer, "raw")
    made, sample = Representation(encoder.encode, encoder=encoder), task.table or buffer
    return agent.learn(Problem(task, made, made.encode(sample.observations), seed)).returns[:, -1]


def measure(name):
    task = open_task(ENVS[name], None, 0)
    final_returns(task, tuned_agent(task, 1.0, Wanted(100)), 0)  # compile
    start = time.process_time()
    agent = tuned_agent(task, 1.0, Wanted(), workers=1)
    tuned = time.process_time()
    found = np.concatenate([final_returns(task, agent, seed) for seed in SEEDS])
    each, s = (time.process_time() - tuned) / len(found), agent.settings
    known = Baselines.of(task, 1.0, 0)
    return (
        f"{name}: {s.steps:,} steps, discount {s.gamma}, rate {s.rate:.2g}; pilots "
        f"{tuned - start:.1f} s, an agent {each:.1f} s; return {found.mean():.2f} (the worst "
        f"{found.min():.2f}), random {known.random_policy:.2f}, "
        f"best {known.optimal_policy or np.nan:.2f}"
    )


if __name__ == "__main__":
    with one_thread():
        for name in sys.argv[1:] or ENVS:
            print(measure(name), flush=True)
