"""CPU time of `inspect` on 100 subjects over that on 10: python benchmarks/many_subjects.py"""

import time

import numpy as np

import statemetric as sm

rng, cartpole = np.random.default_rng(0), sm.collect("CartPole-v1", 2000)


def seconds(count, buffer):
    subjects = list(rng.standard_normal((count, len(cartpole), 32), np.float32))
    began = time.process_time()
    sm.inspect(subjects, buffer)
    return time.process_time() - began


seconds(2, cartpole)  # imports scikit-learn
for name, buffer in (("with a buffer", cartpole), ("without", None)):
    print(f"{name}: {seconds(100, buffer) / seconds(10, buffer):.1f}")
