"""Coverage: how often a small sample's interval holds the score of a very large one."""

import numpy as np
import pytest
from scipy.signal import lfilter

import statemetric as sm
from statemetric.scores import references, scoring
from statemetric.scores.agreement import MEASURES
from statemetric.scores.jackknife import NO_GROUP, episodes_or_blocks, sole_groups


@pytest.fixture(autouse=True)
def fewer_pairs(monkeypatch):
    monkeypatch.setattr(references, "SAMPLED_PAIRS", 200_000)
    monkeypatch.setattr(references, "ALL_PAIRS_UP_TO_ROWS", 1000)
    monkeypatch.setattr(scoring, "MEASURERS", {})


def coverage(draw, rows, names, samples):
    def scores(buffer):
        weights = np.random.default_rng(0).normal(size=(buffer.observations.shape[1], 3))
        return scoring.scored(
            np.tanh(buffer.observations @ weights), buffer=buffer, window=16
        ).scores

    truth = scores(draw(10**6, 20_000))
    found = [scores(draw(seed, rows)) for seed in range(samples)]
    ends = np.array([[s[r]["intervals"][m] for s in found] for r in names for m in MEASURES])
    values = np.array([[s[r][m] for s in found] for r in names for m in MEASURES])
    right = np.array([[truth[r][m]] for r in names for m in MEASURES])
    widths = np.median(np.ptp(ends, axis=2), 1) / (3.92 * values.std(1))
    return ((ends[..., 0] <= right) & (right <= ends[..., 1])).mean(), widths.max()


def test_intervals_cover_on_cartpole():
    def draw(seed, rows):
        return sm.collect("CartPole-v1", rows, seed)

    covered, width = coverage(draw, 400, ("pixels", "temporal"), 40)
    assert covered >= 0.92
    assert width < 2.5


def test_intervals_cover_within_one_long_episode():
    def draw(seed, rows):
        noise = np.random.default_rng(seed).normal(size=(rows + 50, 3))
        return sm.Buffer(lfilter([1], [1, -0.85], noise, axis=0)[50:], np.arange(rows) == 0)

    covered, width = coverage(draw, 200, ("pixels", "temporal"), 60)
    assert covered >= 0.92
    assert width < 2.5


def test_intervals_cover_where_a_few_episodes_keep_apart():
    def draw(seed, rows):
        rng = np.random.default_rng(seed)
        places = rng.normal(size=(rows // 40, 1, 3)) + rng.normal(size=(rows // 40, 40, 3)) / 2
        return sm.Buffer(places.reshape(rows, 3), np.arange(rows) % 40 == 0)

    assert coverage(draw, 120, ("pixels",), 60)[0] >= 0.92


def test_intervals_cover_on_a_few_independent_rows():
    def draw(seed, rows):
        return sm.Buffer(np.random.default_rng(seed).normal(size=(rows, 3)))

    covered, width = coverage(draw, 20, ("pixels",), 150)
    assert covered >= 0.92
    assert width < 2


@pytest.mark.parametrize(
    ("lengths", "sizes"),
    [([5] * 12, [5] * 12), ([60], [10] * 6), ([40, 9, 11], [10] * 4 + [9, 11])],
)
def test_only_episodes_with_a_large_share_of_the_rows_are_cut(lengths, sizes):
    starts = np.concatenate([np.arange(length) == 0 for length in lengths])
    assert np.bincount(episodes_or_blocks(starts)).tolist() == sizes


def test_a_state_that_two_episodes_visit_stays_when_either_is_left_out():
    episodes, first_alike = np.array([0, 0, 0, 1, 1]), np.array([0, 1, 1, 0, 4])
    assert sole_groups(episodes, first_alike)[[0, 1, 4]].tolist() == [NO_GROUP, 0, 1]
