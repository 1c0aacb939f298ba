"""A method as an auxiliary loss, by one line in a loop of your own."""

import gymnasium as gym
import torch
from torch import nn

import statemetric as sm

env = gym.make("CartPole-v1")
q_network = nn.Sequential(nn.Linear(4, 64), nn.ReLU(), nn.Linear(64, 2))
auxiliary = sm.Auxiliary("mico", q_network, env)
obs, _ = env.reset(seed=0)
for step in range(600):
    action = int(q_network(torch.tensor(obs)).argmax()) if step % 2 else env.action_space.sample()
    next_obs, reward, terminated, truncated, _ = env.step(action)
    auxiliary.observe(obs, action, reward, next_obs, terminated, truncated)  # this line
    obs = env.reset()[0] if terminated or truncated else next_obs  # your own update follows
print(auxiliary.curve[-1])
