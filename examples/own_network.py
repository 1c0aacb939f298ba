"""A network of your own under any method, saved and loaded without pickles."""

import math

from torch import nn

import statemetric as sm


def make(input_shape, outputs):
    first = nn.Linear(math.prod(input_shape), 64)
    return nn.Sequential(nn.Flatten(), first, nn.LayerNorm(64), nn.GELU(), nn.Linear(64, outputs))


buffer = sm.collect("CartPole-v1", steps=1000)
sm.train_encoder(buffer, "beta-tvae", network=make, steps=50).save("encoder")
print(sm.load_encoder("encoder", network=make).encode(buffer.observations).shape)
