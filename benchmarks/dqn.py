"""Gradient steps per second over many agents, against Stable-Baselines3's DQN on every core.

    python benchmarks/dqn.py

Gridworld 3x3 with the one-hot feature, 50 hidden units, batches of 32, one update per step.
"""

import multiprocessing
import time
from concurrent.futures import ThreadPoolExecutor

import gymnasium as gym
import joblib
from threadpoolctl import threadpool_limits

import statemetric as sm
from statemetric.agents.compiled import CompiledDQN
from statemetric.agents.settings import DQNSettings

ENV, ARGUMENTS = "statemetric/Gridworld-v0", {"encoding": "OH"}
SETTINGS = DQNSettings(steps=100_000, hidden=50, gamma=0.85, warmup=100)


def sb3_rate(seed, steps=10_000):
    import torch
    from stable_baselines3 import DQN

    torch.set_num_threads(1)
    agent = DQN(
        "MlpPolicy",
        gym.make(ENV, **ARGUMENTS),
        learning_rate=SETTINGS.rate,
        buffer_size=SETTINGS.capacity,
        learning_starts=SETTINGS.warmup,
        batch_size=SETTINGS.batch,
        gamma=SETTINGS.gamma,
        train_freq=1,
        target_update_interval=SETTINGS.target_every,
        exploration_fraction=SETTINGS.exploration,
        policy_kwargs={"net_arch": [SETTINGS.hidden]},
        seed=seed,
        device="cpu",
    )
    start = time.perf_counter()
    agent.learn(steps)
    return (steps - SETTINGS.warmup) / (time.perf_counter() - start)


def our_rate(threads, count):
    mdp, start = sm.load_mdp(ENV, env_args=ARGUMENTS), time.perf_counter()
    agents = [CompiledDQN(mdp, mdp.observations, 100, SETTINGS, s) for s in range(count)]
    with threadpool_limits(1), ThreadPoolExecutor(threads) as pool:
        list(pool.map(lambda agent: agent.advance(SETTINGS.steps), agents))
    return count * (SETTINGS.steps - SETTINGS.warmup) / (time.perf_counter() - start)


if __name__ == "__main__":
    cores = joblib.cpu_count()
    with multiprocessing.get_context("spawn").Pool(cores) as pool:
        peer = sum(pool.map(sb3_rate, range(cores)))
    our_rate(1, 1)  # compile
    alone, ours = our_rate(1, 10), our_rate(cores, 10 * cores)
    print(f"Stable-Baselines3, {cores} processes: {peer:,.0f} a second")
    print(f"compiled, {cores} threads: {ours:,.0f} a second; {ours / peer:.0f}x")
    print(f"compiled, one thread: {alone:,.0f} a second")
