"""Score one layer of your own network, at any point in your own loop."""

from torch import nn

import statemetric as sm

network = nn.Sequential(nn.Linear(4, 32), nn.Tanh(), nn.Linear(32, 2))
buffer = sm.collect("CartPole-v1", steps=500)
encode = sm.layer_encoder(network, "1")  # for JAX, any function from a batch to an array
print(sm.score(encode(buffer.observations), buffer=buffer)["temporal"]["spearman"])
