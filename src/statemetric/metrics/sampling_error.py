"""How far the metric of an estimated model may be from that of the world behind its steps."""

import math
from typing import NamedTuple

import numpy as np

from statemetric import progress
from statemetric.errors import InputError, check_count
from statemetric.mdp.counts import resampled, rewards_differ
from statemetric.metrics.metric import Metric
from statemetric.metrics.solve import bisimulation_metric

LEAST_RESAMPLES = 19  # a twentieth draw exceeds the largest of these one time in twenty
ACCURACY = 1e-4  # of each resample's metric, as a share of the most that a distance can be


class SamplingError(NamedTuple):
    """Each is not exceeded with 95% confidence."""

    largest: float  # of any distance
    mean: float  # over all pairs of states


def sampling_error(metric: Metric, resamples: int, seed: int) -> SamplingError:
    check_count("resamples", resamples, LEAST_RESAMPLES)
    check_count("seed", seed, 0)
    mdp, rng, errors = metric.mdp, np.random.default_rng(seed), []
    if mdp.visits is None:
        raise InputError("The model was given, not estimated from steps: it has no sampling error.")
    if not rewards_differ(mdp):
        raise InputError(
            "Every step paid the same, so the steps cannot say how large the error is. "
            "Take more of them, or from a policy that finds the reward."
        )
    reach = metric.c_r * float(np.abs(mdp.outcomes.reward).max()) / (1 - metric.c_t)
    tol = max(ACCURACY * reach, metric.error_bound)
    with progress.task("Resampling the model", resamples) as report:
        for done in range(resamples):
            model = resampled(mdp, rng)
            other = bisimulation_metric(
                model, metric.c_t, metric.c_r, tol, metric.kind, metric.policy
            )
            gaps = np.subtract(other.distances, metric.distances, out=other.distances)
            errors.append((np.abs(gaps, out=gaps).max(), gaps.mean()))
            del other, gaps
            report(done + 1)
    rank = math.ceil(0.95 * (resamples + 1) - 1e-9)
    return SamplingError(*np.sort(errors, 0)[rank - 1].tolist())
