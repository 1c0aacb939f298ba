"""Find the layer that collapses in a PPO run with too high a learning rate."""

from stable_baselines3 import PPO
from torch import nn

import statemetric as sm

relu, checkpoints = {"activation_fn": nn.ReLU}, {}
agent = PPO("MlpPolicy", "CartPole-v1", 0.01, n_steps=512, n_epochs=4, policy_kwargs=relu, seed=0)
for _ in range(6):
    agent.save("ppo")
    checkpoints[agent.num_timesteps] = PPO.load("ppo")
    agent.learn(512, reset_num_timesteps=False)
result = sm.inspect(checkpoints, sm.collect("CartPole-v1", 500), layers="all", report="ppo.html")
print(*result.findings, sep="\n")
