"""Put your own encoder in the table. Drop `steps` for a full-length comparison."""

import statemetric as sm

encoders = {"pole only": lambda observations: observations[:, 2:]}
print(sm.compare("CartPole-v1", methods=["raw"], encoders=encoders, steps=200, workers=1))
