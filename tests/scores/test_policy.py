"""The policy probe, and its intervals over episodes and seeds."""

import numpy as np
import pytest
from scipy import stats

import statemetric as sm
from statemetric.scores import policy
from statemetric.scores.episodes import Episodes, interval

RNG = np.random.default_rng(0)
Z, STARTS = RNG.normal(size=(2000, 2)), np.arange(2000) % 20 == 0


def probed(latents, actions, starts=STARTS, observations=None):
    episodes = Episodes(
        sm.Buffer(latents if observations is None else observations, starts, actions)
    )
    return policy.as_probe(policy.clone(latents, episodes), episodes, policy.of_vectors(episodes))


def test_the_mlp_finds_what_the_linear_probe_cannot():
    # A product and a sum of independent standard normals, with equal variances.
    found = probed(Z, (Z[:, :1] * Z[:, 1:] + Z[:, :1]))
    assert (found["linear"], found["previous_action"]) == pytest.approx((0.5, -1), abs=0.15)
    assert found["mlp"] > 0.9
    found = probed(Z, 1 * (Z[:, 0] * Z[:, 1] > 0))
    assert (found["measure"], found["chance"]) == ("f1", 0.5)
    assert found["linear"] < 0.6 < 0.9 < found["mlp"]


def test_the_baselines_reach_their_closed_forms():
    smooth = np.convolve(RNG.normal(size=2009), np.ones(10), "valid")[:, None] / 10**0.5
    observations = {"camera": np.zeros((2000, 12, 12), np.uint8), "joints": smooth}
    found = probed(Z, smooth + Z[:, :1] / 2, np.arange(2000) % 100 == 0, observations)
    # The smooth part has 0.8 of the variance, and an autocorrelation of 0.9.
    assert (found["linear"], found["vectors"]) == pytest.approx((0.2, 0.8), abs=0.1)
    assert found["previous_action"] == pytest.approx(2 * 0.8 * 0.9 - 1, abs=0.15)


def test_naming_an_episode_earns_nothing():
    episode = np.arange(600) // 10
    found = probed(
        RNG.normal(size=(60, 30))[episode],
        RNG.normal(size=(60, 1))[episode],
        np.diff(episode, prepend=-1),
    )
    assert max(found["linear"], found["mlp"]) < 0.1 < 0.8 < found["previous_action"]


def test_score_has_it_and_fits_no_mlp_to_a_random_policy(cartpole):
    found = sm.score(cartpole.observations, buffer=cartpole)["probes"]["policy"]
    assert found["linear"] == pytest.approx(0.5, abs=0.06)
    assert (found["mlp"], found["vectors"]) == (None, None)
    assert "constant" in probed(Z, np.ones(2000, int))["reason"]
    assert "collapsed" in probed(0 * Z, Z)["reason"]


def test_the_jackknife_of_a_mean_gives_students_interval_over_episodes():
    episodes = Episodes(sm.Buffer(Z[:400], STARTS[:400], Z[:400]), first_tested=200)
    values = episodes.jackknifed(lambda some: Z[episodes.tested[some], 0].mean())
    means = Z[200:400, 0].reshape(10, 20)[:, :-1].mean(1)
    assert values == pytest.approx(means)
    wanted = stats.ttest_1samp(means, 0).confidence_interval()
    assert interval(np.array([values])) == pytest.approx(wanted)


@pytest.mark.parametrize(("of_seeds", "of_episodes"), [(1, 0.1), (0.1, 1), (1, 2)])
def test_intervals_cover_both_episodes_and_seeds(of_seeds, of_episodes):
    draws = RNG.normal(0, of_seeds, (500, 3, 1)) + RNG.normal(0, of_episodes, (500, 1, 10))
    low, high = np.transpose([interval(own + RNG.normal(0, 0.3, (3, 10))) for own in draws])
    assert 0.91 < np.mean((low < 0) & (high > 0)) < 0.99
