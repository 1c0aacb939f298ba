"""How well a linear probe reads Pong's ball and paddle from an encoder trained on random steps.

python benchmarks/pong.py [--methods A,B] [--seeds 0,1] [--set KEY=VALUE]

Observations are stacks of four grey 84x84 frames. R² is on other episodes, with the ball in play.
"""

import argparse
import time

import gymnasium as gym
import numpy as np
from PIL import Image
from sklearn.linear_model import RidgeCV
from sklearn.metrics import r2_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import statemetric as sm
from statemetric.cli.options import key_values
from statemetric.runs.jobs import keep_freed_memory

STEPS, PROBE_STEPS, LATENTS, SIDE = 12_000, 3000, 32, 84
READ = ("ball_x", "ball_y", "player_y")


def pong():
    def shrunk(frame):
        return np.asarray(Image.fromarray(frame).resize((SIDE, SIDE), Image.Resampling.BOX))

    env = sm.AtariFactors(sm.make_env("ALE/Pong-v5", env_args={"obs_type": "grayscale"}))
    space = gym.spaces.Box(0, 255, (SIDE, SIDE), np.uint8)
    stacked = gym.wrappers.TransformObservation(env, shrunk, space)
    return gym.wrappers.FrameStackObservation(stacked, 4)


def in_play(encode, buffer):
    truth = buffer.factors[:, [buffer.factor_names.index(name) for name in READ]]
    shown = np.isfinite(truth).all(1) & (truth[:, 1] > 0)
    return encode(buffer.observations)[shown], truth[shown]


def probed(encode, known, asked):
    probe = make_pipeline(StandardScaler(), RidgeCV(np.logspace(-2, 3, 6)))
    latents, truth = in_play(encode, asked)
    guess = probe.fit(*in_play(encode, known)).predict(latents)
    return r2_score(truth, guess, multioutput="raw_values")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--methods", default="random,controllable")
    parser.add_argument("--seeds", default="0")
    parser.add_argument("--set", action="append")
    options = parser.parse_args()
    keep_freed_memory()
    for seed in map(int, options.seeds.split(",")):
        buffer = sm.collect(pong(), STEPS, seed)
        others = [sm.collect(pong(), PROBE_STEPS, seed + offset) for offset in (1000, 2000)]
        for method in options.methods.split(","):
            start, settings = time.perf_counter(), {"latents": LATENTS} | key_values(options.set)
            encoder = sm.train_encoder(buffer, method, seed, **settings)
            seconds, found = time.perf_counter() - start, probed(encoder.encode, *others)
            scores = ", ".join(f"{name} {r2:.2f}" for name, r2 in zip(READ, found, strict=True))
            print(f"{method}, seed {seed}: {scores} ({seconds:.0f} s)", flush=True)
