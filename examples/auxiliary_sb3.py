"""A method as an auxiliary loss inside Stable-Baselines3's DQN and PPO."""

from stable_baselines3 import DQN, PPO

from statemetric.sb3 import AuxiliaryCallback

for agent in (DQN("MlpPolicy", "CartPole-v1"), PPO("MlpPolicy", "CartPole-v1", n_steps=192)):
    auxiliary = AuxiliaryCallback("beta-tvae")
    agent.learn(500, callback=auxiliary)
    print(auxiliary.curve[-1])
