"""Settings per method, an encoder that is retrained for each seed, and a fixed one.

Drop the arguments in `quick` for a full-length comparison.
"""

from sklearn.decomposition import PCA

import statemetric as sm


def fit(buffer, seed):
    return PCA(2, random_state=seed).fit(buffer.observations).transform


methods = {"narrow": sm.method("beta-tvae", latents=2), "pca": fit}
encoders = {"pole only": lambda observations: observations[:, 2:]}
quick = {"steps": 200, "seeds": 3, "agents": 2, "workers": 1}
result = sm.compare("CartPole-v1", methods, encoders, **quick)
print(result, result.table()[0], sep="\n")
