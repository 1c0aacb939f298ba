"""The aggregate statistics, against SciPy's and against plain loops."""

import numpy as np
import pytest
from scipy import stats

from statemetric.suite import aggregate

FIRST, SECOND = np.random.default_rng(0).normal([0, 1, 5], size=(2, 8, 3)).round(1)


def resampled(statistic, *tables):
    """The stratified bootstrap, written out."""
    rng = np.random.default_rng(1)
    draws = (
        [np.take_along_axis(own, rng.integers(len(own), size=own.shape), 0) for own in tables]
        for _ in range(1500)
    )
    return np.percentile([statistic(*draw) for draw in draws], [2.5, 97.5], axis=0)


def test_the_iqm_is_the_mean_of_the_middle_half_and_environments_are_never_resampled():
    def middle(scores):
        return np.sort(scores, axis=None)[6:18].mean()

    value, interval = aggregate.interquartile_mean(FIRST)
    assert value == pytest.approx(middle(FIRST))
    assert interval == pytest.approx(resampled(middle, FIRST), abs=0.06)
    assert aggregate.interquartile_mean(FIRST[:1]).interval is None


def test_the_probability_of_improvement_is_mann_and_whitneys_statistic():
    def wins(first, second):
        return ((first[:, None] > second).mean() + (first[:, None] >= second).mean()) / 2

    found = aggregate.Aggregate.of({"first": FIRST, "second": SECOND}).improvement
    for pair, tables in (
        (("first", "second"), (FIRST, SECOND)),
        (("second", "first"), (SECOND, FIRST)),
    ):
        value, interval = found[pair]
        assert value == pytest.approx(stats.mannwhitneyu(*tables).statistic.mean() / 8**2)
        assert interval == pytest.approx(resampled(wins, *tables), abs=0.025)


def test_a_profile_is_the_share_of_runs_above_each_threshold():
    thresholds = np.array([-9, 0.5, 3, 9])
    shares, band = aggregate.profile(FIRST, thresholds)
    assert shares == pytest.approx(stats.ecdf(FIRST.ravel()).sf.evaluate(thresholds))
    wanted = resampled(lambda scores: (scores[..., None] > thresholds).mean((0, 1)), FIRST)
    assert band == pytest.approx(wanted, abs=0.05)
