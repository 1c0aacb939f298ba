"""Let any agent see through an encoder, in a single or a vector environment."""

import gymnasium as gym

import statemetric as sm

encoder = sm.train_encoder(sm.collect("statemetric/XYSquares-v0", steps=2000), steps=50)
env = sm.encode_observations(gym.make("statemetric/XYSquares-v0"), encoder)
envs = sm.encode_observations(gym.make_vec("statemetric/XYSquares-v0", 4), encoder)
print(env.reset(seed=0)[0].shape, envs.reset(seed=0)[0].shape)
