"""Score latents from anywhere, here against real-valued factors."""

import numpy as np

import statemetric as sm

rng = np.random.default_rng(0)
factors = rng.uniform(size=(100_000, 2))
scores = sm.score(np.sin(4 * factors) @ rng.normal(size=(2, 8)), factors=factors)
print(scores["factors"]["intervals"], scores["mig"], scores["worst_pairs"][0])
