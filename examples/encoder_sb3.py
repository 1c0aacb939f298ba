"""An encoder as PPO's features extractor. Pass frozen=False to fine-tune it."""

from stable_baselines3 import PPO

import statemetric as sm
from statemetric.sb3 import policy_kwargs

encoder = sm.train_encoder(sm.collect("CartPole-v1", steps=2000), steps=50)
agent = PPO("MlpPolicy", "CartPole-v1", n_steps=128, policy_kwargs=policy_kwargs(encoder))
agent.learn(256).save("agent.zip")
print(PPO.load("agent.zip").predict([0.0, 0.0, 0.1, 0.0])[0])
