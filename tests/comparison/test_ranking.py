"""By simulation: intervals cover, equal methods stay tied, and the verdict is true to both."""

import re
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from statemetric.agents.evaluation import Baselines
from statemetric.comparison.ranking import RISK, Ranking
from statemetric.comparison.request import SEEDS
from statemetric.comparison.statistics import Estimate, MethodResult
from statemetric.comparison.verdict import Verdict
from statemetric.scores.intervals import INTERVAL, SeedStatistics

RUNS = 400
# A way to draw returns, and their mean.
SHAPES = {
    "normal": (lambda rng, size: rng.normal(size=size), 0),
    "skewed": (lambda rng, size: rng.exponential(size=size), 1),
    "two humps": (lambda rng, size: (rng.random(size) < 0.4) + 0.05 * rng.normal(size=size), 0.4),
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("source", ["encoders", "agents"])
@pytest.mark.parametrize(("methods", "seeds"), [(2, 3), (8, 2), (13, 3), (4, SEEDS), (4, 1)])
def test_intervals_cover_and_equal_methods_stay_tied(shape, source, methods, seeds):
    """With one seed the encoder is given, so only its agents vary."""
    (draw, mean), rng = SHAPES[shape], np.random.default_rng(0)
    covered = differ = 0
    for _ in range(RUNS):
        runs = draw(rng, (methods, seeds, 1 if source == "encoders" and seeds > 1 else 8))
        ranking = Ranking.of(dict(enumerate(runs)), dict(enumerate(draw(rng, runs.shape))))
        covered += np.mean([low <= mean <= high for low, high in ranking.learning.intervals()])
        differ += ranking.ahead.any()
    assert covered / RUNS >= 0.93
    assert stats.binomtest(int(differ), RUNS, 0.05, alternative="greater").pvalue > 0.05


def unsteady_coverage(seeds, noise):
    """Half of one method's encoders fail, while three other methods are steady."""
    rng, covered = np.random.default_rng(0), 0
    for _ in range(1000):
        runs = 0.5 + noise * rng.normal(size=(4, seeds, 1))
        runs[0] += rng.choice([-0.4, 0.4], (seeds, 1))
        low, high = SeedStatistics.of(runs).intervals()[0]
        covered += low <= 0.5 <= high
    return covered / 1000


def test_the_default_seeds_are_the_fewest_that_cover_an_unsteady_method_among_steady_ones():
    assert unsteady_coverage(3, 0.02) < unsteady_coverage(SEEDS - 1, 0.02) < 0.95
    assert unsteady_coverage(SEEDS, 0.02) >= 0.95


def test_equal_seeds_get_the_exact_binomial_bound_and_never_a_point():
    exact = stats.binomtest(5, 5).proportion_ci(0.99)
    ones = np.ones((5, 1))
    assert SeedStatistics.of([ones, 0 * ones]).intervals()[0] == pytest.approx(exact)
    assert SeedStatistics.of([ones]).intervals((0, 1))[0] == pytest.approx(exact)
    assert SeedStatistics.of([0.1 * ones]).intervals() == [None]


def test_an_interval_is_students_at_the_level_that_it_is_named_for_and_within_bounds():
    returns = np.array([20.0, 290, 500])
    statistics = SeedStatistics.of([returns[:, None]])
    wanted = stats.ttest_1samp(returns, 0).confidence_interval(float(INTERVAL[:2]) / 100)
    assert statistics.intervals()[0] == pytest.approx(wanted)
    assert statistics.intervals((0, 500)) == [[0, 500]]


@pytest.mark.parametrize("lead", [2, 4, 8])
def test_equal_methods_stay_tied_below_a_better_one(lead):
    rng, means = np.random.default_rng(0), np.array([lead, 0, 0, 0, 0])[:, None, None]
    ranks = [
        Ranking.of(dict(enumerate(means + rng.normal(size=(5, 3, 1))))).ranks for _ in range(RUNS)
    ]
    assert np.mean([len({r[row] for row in range(1, 5)}) > 1 for r in ranks]) < 0.02
    assert lead < 8 or np.mean([r[0] < r[1] for r in ranks]) > 0.95


def test_with_equal_spreads_the_margin_is_tukeys():
    runs = np.array([0.0, 1.9, 5.0])[:, None] + [-1, 0, 0, 1]
    interval = stats.tukey_hsd(*runs).confidence_interval(1 - RISK)
    margins = SeedStatistics.of(runs[..., None]).margins(RISK)
    assert margins[0, 1] == pytest.approx((interval.high - interval.low)[0, 1] / 2)


def test_the_advised_number_of_seeds_is_enough_and_not_far_more():
    def differ(seeds):
        spread = stats.zscore(np.arange(seeds), ddof=1)[:, None]
        return SeedStatistics.of([1 + spread, spread])

    needed = differ(3).seeds_needed(0, 1, RISK)
    assert differ(needed).ahead(RISK).any()
    assert not differ(int(0.7 * needed)).ahead(RISK).any()


def around(*means):
    return {
        name: mean + np.array([[-0.1], [0], [0.1]])
        for name, mean in zip("abc", means, strict=False)
    }


def test_unseen_orders_methods_whose_learning_ties_and_no_others():
    ranking = Ranking.of(around(5.1, 5, 0), around(0, 5, 9))
    assert ranking.ranks == {"b": 1, "a": 2, "c": 3}


def verdict(learning, roles=(None, None, None), unseen=None, chance=-10.0, lacks_replay=False):
    ranking = Ranking.of(learning, unseen)
    methods = []
    for name in ranking.ranks:
        role, mean = roles["abc".index(name)], Estimate(learning[name].mean())
        scored = MethodResult(name, "", role, {}, None, "none", "l2", False, [])
        own = {"curves": learning[name].repeat(2, 1), "ahead_of": ranking.beaten_by(name)}
        methods.append(replace(scored, learning=mean, final=mean, **own))
    return str(Verdict(methods, ranking, Baselines(chance, [chance, chance]), lacks_replay))


@pytest.mark.parametrize(
    ("said", "words"),
    [
        (
            lambda: verdict(around(5, 2, 0), (None, "raw", None)),
            r"\. It beats the raw observation by 3.00 in area under the learning curve\. "
            r"It is also clearly ahead of c by 5.00\. With",
        ),
        (
            lambda: verdict(around(5, 2, 0), (None, "raw", "raw")),
            r"beats the raw observation \(b and c\) by 3.00 or more in area [a-z ]+\. With",
        ),
        (
            lambda: verdict(around(5, 4.9, 0), (None, "raw", "raw")),
            r"ahead of c by .* from b, so it does not clearly beat the raw observation\. If the",
        ),
        (
            lambda: verdict(around(5, 2), (None, "raw"), lacks_replay=True),
            r"ahead of b by 3.00 [a-z ]+\. Add raw-replay to see if a beats",
        ),
        (
            lambda: verdict(around(5, 4.9, 0), (None, "raw", None)),
            "^Use a.*told apart from b.*not clearly beat the raw",
        ),
        (lambda: verdict(around(5, 2, 0), ("raw", None, None)), "No encoder beats the raw"),
        (
            lambda: verdict(around(5, 4.9, 4.8), (None, None, "untrained")),
            r"^No difference is significant.*untrained network.*a and c is real, .* \d+ seeds",
        ),
        (lambda: verdict(around(5, 4.9, 4.8), (None, "raw", None)), "a and b is real"),
        (lambda: verdict(around(5, 5, 5)), "too small for any practical"),
        (
            lambda: verdict(around(9, 5, 0), ("oracle", None, None)),
            r"^Use b.*true state \(a\) average 4.00 more than b's, and end at 9.00",
        ),
        (lambda: verdict(around(5, 4.9), (None, "oracle")), r"0.10 less than a's \(not sig"),
        (
            lambda: verdict(around(5, 5), unseen=around(1, 8)),
            "^Use b.*ahead of a by 7.00 on unseen states",
        ),
        (lambda: verdict(around(5, 5.1), unseen=around(1.1, 1)), "a comes first, on unseen states"),
        (lambda: verdict(around(5, 2, 0), chance=6.0), "^No method learned"),
    ],
    ids=range(14),
)
def test_the_verdict(said, words):
    assert re.search(words, said())
