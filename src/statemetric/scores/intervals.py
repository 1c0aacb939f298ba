"""Summaries over seeds, with 95% intervals."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

RESAMPLES = 2000


def interquartile_mean(values: ArrayLike) -> NDArray[np.float64]:
    """The mean along the last axis without the lowest and highest quarter (Agarwal et al. 2021)."""
    ordered = np.sort(np.asarray(values, dtype=np.float64))
    cut = ordered.shape[-1] // 4
    return ordered[..., cut : ordered.shape[-1] - cut].mean(-1)


def iqm_interval(values: Sequence[float]) -> tuple[float, float]:
    resampled = np.random.default_rng(0).choice(values, (RESAMPLES, len(values)))
    low, high = np.percentile(interquartile_mean(resampled), (2.5, 97.5))
    return float(low), float(high)


def mean_interval(values: ArrayLike) -> tuple[float, float, float]:
    """The mean and Student's interval, which stays honest for a handful of seeds."""
    from scipy.special import stdtrit

    sample = np.asarray(values, dtype=np.float64)
    mean, n = float(sample.mean()), len(sample)
    half = float(stdtrit(n - 1, 0.975) * sample.std(ddof=1) / np.sqrt(n)) if n > 1 else 0.0
    return mean, mean - half, mean + half
