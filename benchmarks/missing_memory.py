"""How often the test for missing memory fires, on fully and on partially observed tasks.

python benchmarks/missing_memory.py [--design] [--seeds 0,1,2] [--steps 5000]

Its thresholds were chosen on the tasks of --design, with seeds from 100. Each buffer is tested
whole, and on its first 1,000 rows.
"""

import argparse
import itertools
import time
import warnings
from collections import Counter
from dataclasses import replace
from functools import partial

import gymnasium as gym
import numpy as np
import popgym  # noqa: F401 (registers its environments)
from minigrid.wrappers import ImgObsWrapper, RGBImgObsWrapper

import statemetric as sm
from statemetric.scores.markov import hidden_state


def showing(name, columns):
    env = gym.make(name)
    space = gym.spaces.Box(-np.inf, np.inf, (len(columns),))
    return gym.wrappers.TransformObservation(env, lambda obs: obs[list(columns)], space)


def whole_grid():
    return ImgObsWrapper(RGBImgObsWrapper(gym.make("MiniGrid-Empty-8x8-v0"), tile_size=4))


def made(name, **options):
    return partial(sm.make_env, name, **options)


def named(*names):
    return {name: made(name) for name in names}


def popgyms(*names):
    return {name: partial(gym.make, f"popgym-{name}Easy-v0") for name in names}


DESIGN = {
    "full": named("CartPole-v1", "Pendulum-v1", "MountainCar-v0", "FrozenLake-v1", "Taxi-v4")
    | named("Hopper-v5", "HalfCheetah-v5", "dm_control/reacher-easy-v0", "statemetric/XYSquares-v0")
    | {"CartPole, 3 frames": made("CartPole-v1", pixels=48, frame_stack=3)},
    "partial": {
        "CartPole, positions": partial(showing, "CartPole-v1", [0, 2]),
        "Pendulum, angle": partial(showing, "Pendulum-v1", [0, 1]),
        "Hopper, positions": partial(showing, "Hopper-v5", range(5)),
        "CartPole, 1 frame": made("CartPole-v1", pixels=48),
    }
    | named("statemetric/Hallway-v0")
    | popgyms("RepeatPrevious", "HigherLower"),
}
REPORT = {
    "full": named("Acrobot-v1", "MountainCarContinuous-v0", "FrozenLake8x8-v1", "CliffWalking-v1")
    | named("Blackjack-v1", "Walker2d-v5", "Swimmer-v5", "Reacher-v5", "InvertedDoublePendulum-v5")
    | named("dm_control/finger-spin-v0", "dm_control/ball_in_cup-catch-v0")
    | {"MiniGrid-Empty-8x8, pixels": whole_grid}
    | {"point_mass, 3 frames": made("dm_control/point_mass-easy-v0", pixels=48, frame_stack=3)},
    "partial": {
        "Acrobot, angles": partial(showing, "Acrobot-v1", range(4)),
        "MountainCar, position": partial(showing, "MountainCar-v0", [0]),
        "Walker2d, positions": partial(showing, "Walker2d-v5", range(8)),
        "Swimmer, positions": partial(showing, "Swimmer-v5", range(3)),
        "Pong, 1 frame": made("ALE/Pong-v5", pixels=42),
        "MiniGrid-MemoryS7": lambda: ImgObsWrapper(gym.make("MiniGrid-MemoryS7-v0")),
    }
    | popgyms("RepeatFirst", "CountRecall", "Autoencode", "NoisyPositionOnlyCartPole")
    | popgyms("VelocityOnlyCartpole", "MineSweeper"),
}


def persistent(space, seed):
    """A policy that keeps each random action for 8 steps."""
    space.seed(seed)
    actions = (action for _ in itertools.count() for action in [space.sample()] * 8)
    return lambda obs: next(actions)


def cases(kind, make, steps, seed):
    """Each variant's name, its buffer, and latents to test in place of the observations."""
    plain = sm.collect(env := make(), steps, seed)
    yield "plain", plain, None
    yield "Noisy", sm.collect(sm.Noisy(make()), steps, seed), None
    if (x := plain.observations).dtype.kind == "f":
        noise = np.random.default_rng(seed).normal(0, 0.3 * x.std(0), x.shape)
        yield "sensor noise", replace(plain, observations=x + noise), None
    if kind == "full" and len(x.shape) < 3:
        policy = persistent(env.action_space, seed)
        yield "held actions", sm.collect(env, steps, seed, policy=policy), None
        yield (
            "untrained encoder",
            plain,
            sm.train_encoder(plain, "random", seed, latents=64).encode(plain),
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--design", action="store_true")
    parser.add_argument("--seeds", default="0,1,2")
    parser.add_argument("--steps", type=int, default=5000)
    given = parser.parse_args()
    warnings.simplefilter("ignore")
    fired, tried, seconds = Counter(), Counter(), []
    for kind, tasks in (DESIGN if given.design else REPORT).items():
        for name, make in tasks.items():
            own = Counter()
            for seed in map(int, given.seeds.split(",")):
                for variant, buffer, latents in cases(kind, make, given.steps, seed):
                    for rows in (1000, given.steps):
                        start = time.process_time()
                        alarm = hidden_state(buffer.subset(slice(rows)), latents, seed) is not None
                        seconds += [time.process_time() - start] * (rows == given.steps)
                        own[variant, rows] += alarm
                        fired[kind, variant, rows] += alarm
                        tried[kind, variant, rows] += 1
            print(
                f"{kind:8}{name:34}",
                *(f"{v} {r}: {n}," for (v, r), n in own.items() if n),
                flush=True,
            )
    for key, count in tried.items():
        print(*key, f"rows: {fired[key]} of {count}")
    print(f"The median test takes {np.median(seconds):.2f} s, the slowest {max(seconds):.2f} s.")


if __name__ == "__main__":
    main()
