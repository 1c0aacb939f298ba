"""CPU seconds per agent of `compare`, against Stable-Baselines3's at equal sizes, on one thread.

    python benchmarks/agents.py [dqn] [sac]

DQN: 15,000 steps of CartPole through a frozen encoder, with 128 hidden units and an update on 64
steps every second step. Ours also play their test episodes.

SAC: Pendulum, with two critics and one update a step; ours alone, and as one of several runs.
"""

import sys
import time
from functools import partial

import gymnasium as gym
import numpy as np
from stable_baselines3 import DQN, SAC
from torch import nn

import statemetric as sm
from statemetric.agents.batched import RunBatch
from statemetric.agents.choice import Wanted, untuned_agent
from statemetric.agents.observations import ObservationTransform, Representation
from statemetric.agents.protocol import Problem
from statemetric.agents.sac import LockstepSACs
from statemetric.agents.sac_update import SACSettings
from statemetric.comparison.environment import open_task
from statemetric.runs.jobs import one_thread

DQN_STEPS, ROUNDS = 15_000, 3
SAC_WORK = 100 * 64**2  # steps in a round, times the squared width
SAC_RUNS = 1, 8
# Units, batch and LayerNorm. The first is our default, and the last Stable-Baselines3's.
SAC_SIZES = (64, 128, True), (64, 128, False), (256, 256, False)


def seconds(function, *arguments):
    start = time.process_time()
    function(*arguments)
    return time.process_time() - start


def dqn():
    task, buffer = open_task("CartPole-v1", None, 0), sm.collect("CartPole-v1", 2000)
    encoder = sm.train_encoder(buffer, "random")
    made = Representation(encoder.encode, encoder=encoder)
    problem = Problem(task, made, made.latents(buffer), 0)
    brief, agent = (untuned_agent(task, buffer, 1, Wanted(n)) for n in (100, DQN_STEPS))
    brief.learn(problem)  # compile
    ours = seconds(agent.learn, problem) / agent.runs
    env = sm.encode_observations(gym.make("CartPole-v1"), encoder)
    sizes = {"batch_size": 64, "train_freq": 2, "policy_kwargs": {"net_arch": [128]}}
    theirs = seconds(DQN("MlpPolicy", env, seed=0, device="cpu", **sizes).learn, DQN_STEPS)
    print(f"DQN: ours {ours:.2f} s, Stable-Baselines3 {theirs:.1f} s; {theirs / ours:.1f}x")


def our_sacs(s, runs):
    """Takes the warm-up's steps, and gives a function that takes more."""
    envs, transform = [gym.make("Pendulum-v1") for _ in range(runs)], ObservationTransform(np.array)
    agents = LockstepSACs(RunBatch(envs, range(runs), transform, s.steps), s)
    agents.advance(s.warmup + 10)
    return lambda steps: agents.advance(agents.step + steps)


def their_sac(s):
    def normed():
        return nn.Sequential(nn.LayerNorm(s.hidden, elementwise_affine=False), nn.ReLU())

    policy = {"net_arch": [s.hidden] * 2, "activation_fn": normed if s.layer_norm else nn.ReLU}
    sizes = {"batch_size": s.batch, "learning_starts": s.warmup, "policy_kwargs": policy}
    agent = SAC("MlpPolicy", "Pendulum-v1", seed=0, device="cpu", **sizes)
    return partial(agent.learn(s.warmup + 10).learn, reset_num_timesteps=False)


def sac():
    for hidden, batch, layer_norm in SAC_SIZES:
        s = SACSettings(hidden=hidden, batch=batch, layer_norm=layer_norm, n_step=1)
        agents, steps = [their_sac(s), *(our_sacs(s, n) for n in SAC_RUNS)], SAC_WORK // hidden**2
        rounds = [[seconds(advance, steps) for advance in agents] for _ in range(ROUNDS)]
        theirs, *ours = 1000 * np.median(rounds, 0) / steps / (1, *SAC_RUNS)
        print(f"SAC {hidden=} {batch=} {layer_norm=}: Stable-Baselines3 {theirs:.2f} ms a step")
        for runs, own in zip(SAC_RUNS, ours, strict=True):
            print(f"  ours, {runs} at once: {own:.2f} ms; {theirs / own:.1f}x")


if __name__ == "__main__":
    with one_thread():
        for name in sys.argv[1:] or ("dqn", "sac"):
            {"dqn": dqn, "sac": sac}[name]()
