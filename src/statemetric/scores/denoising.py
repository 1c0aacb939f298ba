"""The denoising factor (Luo et al. 2025): whether the observations of one state lie together."""

import numpy as np

from statemetric.scores.references import Indices, Pairs, pair_distances, pairs_in_ranges
from statemetric.scores.truth import Sample

MOST_PAIRS = 100_000  # of each kind; beyond that, a seeded sample
NEEDS_REPEATS = "denoising_factor needs each sample's state, and several observations of a state."


def measure(sample: Sample) -> tuple[float | None, list[str]]:
    """(far - near) / (far + near), of the mean latent distances between and within states."""
    states, buffer = sample.truth.states, sample.truth.buffer
    rng = np.random.default_rng(sample.seed)
    order, n = np.argsort(states, kind="stable"), len(states)
    following, next_state = np.arange(1, n + 1), states[order].searchsorted(states[order], "right")
    if (next_state == following).all():
        return None, [NEEDS_REPEATS]
    if next_state[0] == n:
        return None, ["denoising_factor is undefined: all samples are of one state."]

    def mean_distance(low: Indices, high: Indices) -> float:
        found = pairs_in_ranges(low, high, MOST_PAIRS, rng)
        pairs = Pairs(order[found.first], order[found.second], found.sampled)
        return float(pair_distances(sample.points, pairs, sample.norm).mean())

    near, far = mean_distance(following, next_state), mean_distance(next_state, np.full(n, n))
    if not near + far:
        return None, ["denoising_factor is undefined: the encoder is collapsed."]
    if near <= 1e-4 * far and buffer is not None:  # 1 would only say that nothing needed denoising
        seen = buffer.first_alike[order]
        if (seen == seen[next_state - 1]).all():
            return None, [NEEDS_REPEATS]
    return (far - near) / (far + near), []
