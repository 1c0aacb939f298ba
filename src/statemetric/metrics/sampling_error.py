"""How far the metric of an estimated MDP may be from that of the true one."""

import math
from typing import NamedTuple

import numpy as np

from statemetric import progress
from statemetric.errors import InputError, check_count
from statemetric.mdp.counts import resampled, rewards_differ
from statemetric.metrics.distances import all_distances
from statemetric.metrics.solution import Solution

LEAST_RESAMPLES = 19  # a twentieth draw exceeds the largest of these one time in twenty
ACCURACY = 1e-4  # of each resample's metric, as a share of the most that a distance can be


class SamplingError(NamedTuple):
    """Each is not exceeded with 95% confidence."""

    largest: float  # of any distance
    mean: float  # over all pairs of states


def sampling_error(metric: Solution, resamples: int, seed: int) -> SamplingError:
    check_count("resamples", resamples, LEAST_RESAMPLES)
    check_count("seed", seed, 0)
    mdp, rng, errors = metric.mdp, np.random.default_rng(seed), []
    if mdp.visits is None:
        raise InputError("The MDP was not estimated from transitions, so it has no sampling error.")
    if not rewards_differ(mdp):
        raise InputError(
            "Every transition has the same reward, so the sampling error is unknown. "
            "Collect more, or use a policy that finds the reward."
        )
    reach = metric.c_r * float(np.abs(mdp.outcomes.reward).max()) / (1 - metric.c_t)
    tol = max(ACCURACY * reach, metric.error_bound)
    with progress.task("Resampling the MDP", resamples) as report:
        for done in range(resamples):
            drawn = resampled(mdp, rng)
            other = all_distances(drawn, metric.c_t, metric.c_r, tol, metric.kind, metric.policy)
            gaps = np.subtract(other.distances, metric.distances, out=other.distances)
            errors.append((np.abs(gaps, out=gaps).max(), gaps.mean()))
            del other, gaps
            report(done + 1)
    rank = math.ceil(0.95 * (resamples + 1) - 1e-9)
    return SamplingError(*np.sort(errors, 0)[rank - 1].tolist())
