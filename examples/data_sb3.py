"""Train from an agent's replay buffer, or from fresh episodes of its policy."""

from stable_baselines3 import DQN

import statemetric as sm

agent = DQN("MlpPolicy", "CartPole-v1", seed=0).learn(500)
for buffer in (sm.load_buffer(agent), sm.collect("CartPole-v1", steps=500, policy=agent)):
    print(sm.train_encoder(buffer, "beta-tvae", steps=50).encode(buffer.observations).shape)
