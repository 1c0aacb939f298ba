"""From a noisy environment, to a verdict, to an agent that uses the winner."""

import gymnasium as gym
from stable_baselines3 import DQN
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor

import statemetric as sm

env = sm.Noisy(gym.make("statemetric/Beacon-v0"))
methods = ["raw", "beta-vae", "controllable"]
budget = {"seeds": 3, "agents": 4, "agent_steps": 5000, "train_steps": 600}
result = sm.compare(env, methods, **budget, out="tutorial")
print(result.verdict)

winner = next(name for name in result.methods if name in result.encoders)
for name, seen in (("raw", env), (winner, sm.encode_observations(env, result.encoders[winner]))):
    agent = DQN("MlpPolicy", seen, 1e-3, gamma=0.9, target_update_interval=250, seed=0).learn(6000)
    print(name, round(evaluate_policy(agent, Monitor(seen), 20)[0]))
