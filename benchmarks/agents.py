"""Seconds per CartPole agent of `compare`, against the first release's and Stable-Baselines3's.

    python benchmarks/agents.py

All take 15,000 steps on one thread through the same frozen encoder, with 128 hidden units and an
update on 64 steps every second step. Ours and the release's also play their test episodes.
"""

import io
import os
import subprocess
import sys
import tarfile
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import gymnasium as gym
from stable_baselines3 import DQN

import statemetric as sm
from statemetric.agents.choice import Wanted, untuned_agent
from statemetric.agents.observations import Representation
from statemetric.agents.protocol import Problem
from statemetric.comparison.environment import open_task
from statemetric.runs.jobs import one_thread

RELEASE, ROUNDS = "6560643", 2
RELEASED = """
import sys, time, statemetric as sm
from statemetric.comparison import agents, study
from statemetric.runs.jobs import one_thread
task, buffer = study.open_task("CartPole-v1", None, 0), sm.collect("CartPole-v1", 2000)
shared = study.Study(task, buffer, buffer, None, None, 1.0, None, None)
encode = sm.train_encoder(buffer, "random").encode
with one_thread():
    start = time.process_time()
    agents.train_in_env(shared, encode, encode(buffer.observations), int(sys.argv[1]))
    print(time.process_time() - start)
"""


def released(seed):
    root = Path(__file__).parents[1]
    source = subprocess.check_output(["git", "archive", RELEASE, "src"], cwd=root)
    with tempfile.TemporaryDirectory() as folder, tarfile.open(fileobj=io.BytesIO(source)) as tar:
        tar.extractall(folder, filter="data")
        environment = os.environ | {"PYTHONPATH": f"{folder}/src"}
        return float(
            subprocess.check_output([sys.executable, "-c", RELEASED, str(seed)], env=environment)
        )


def ours(encoder, buffer, seed, effort=1.0):
    task = open_task("CartPole-v1", None, 0)
    agent = replace(untuned_agent(task, buffer, 1, Wanted(round(15_000 * effort))), runs=8)
    start = time.process_time()
    made = Representation(encoder.encode, encoder=encoder)
    agent.learn(Problem(task, made, made.latents(buffer), seed))
    return (time.process_time() - start) / agent.runs


def stable_baselines(encoder, seed):
    env = sm.encode_observations(gym.make("CartPole-v1"), encoder)
    sizes = {"batch_size": 64, "train_freq": 2, "policy_kwargs": {"net_arch": [128]}}
    agent, start = DQN("MlpPolicy", env, seed=seed, device="cpu", **sizes), time.process_time()
    agent.learn(15_000)
    return time.process_time() - start


if __name__ == "__main__":
    buffer = sm.collect("CartPole-v1", 2000)
    encoder = sm.train_encoder(buffer, "random")
    with one_thread():
        ours(encoder, buffer, 0, effort=0.01)  # compile
        rounds = [
            (ours(encoder, buffer, s), released(s), stable_baselines(encoder, s))
            for s in range(ROUNDS)
        ]
    mine, old, peer = (sum(column) / ROUNDS for column in zip(*rounds, strict=True))
    print(f"in lockstep: {mine:.2f} s an agent")
    print(f"the first release: {old:.1f} s; {old / mine:.1f}x")
    print(f"Stable-Baselines3: {peer:.1f} s; {peer / mine:.1f}x")
