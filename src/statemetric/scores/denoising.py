"""The denoising factor (Luo et al. 2025): whether the observations of one state lie together."""

import numpy as np

from statemetric.scores.jackknife import groupings_in_time
from statemetric.scores.references import Indices, Pairs, pair_distances, pairs_in_ranges
from statemetric.scores.splits import FEWEST_IN_TRAJECTORY, is_grouped
from statemetric.scores.truth import GroundTruth, Sample

MOST_PAIRS = 100_000  # of each kind; beyond that, a seeded sample
PERSISTENT = 0.2  # how much more often than by chance a time series stays in its state
NEEDS_REPEATS = "No denoising_factor: it needs true states that recur with different observations."


def _independent(truth: GroundTruth) -> Indices:
    """Per sample, its episode or block, within which latents can be alike whatever the state."""
    states, starts, n = truth.states, truth.episode_starts, len(truth.states)
    if starts is None and n >= FEWEST_IN_TRAJECTORY and not is_grouped(states):
        persistence = np.mean(np.diff(states) == 0) - np.square(np.bincount(states) / n).sum()
        starts = np.arange(n) == 0 if persistence > PERSISTENT else None
    return np.arange(n) if starts is None else groupings_in_time(starts)[-1]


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
    groups, means = _independent(sample.truth), []
    for low, high in ((following, next_state), (next_state, np.full(n, n))):
        found = pairs_in_ranges(low, high, MOST_PAIRS, rng)
        first, second = order[found.first], order[found.second]
        if not (apart := groups[first] != groups[second]).any():
            return None, [NEEDS_REPEATS]
        pairs = Pairs(first[apart], second[apart], found.sampled)
        means.append(float(pair_distances(sample.points, pairs, sample.norm).mean()))
    near, far = means
    if not near + far:
        return None, ["denoising_factor is undefined: the encoder is collapsed."]
    if near <= 1e-4 * far and buffer is not None:  # 1 would only say that nothing needed denoising
        seen = buffer.first_alike[order]
        if (seen == seen[next_state - 1]).all():
            return None, [NEEDS_REPEATS]
    return (far - near) / (far + near), []
