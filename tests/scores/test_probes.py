import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import Ridge
from sklearn.metrics import f1_score, r2_score
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor

import statemetric as sm
from statemetric.mdp.values import optimal_q
from statemetric.scores import predictors, probes
from statemetric.scores.factors import as_factors
from statemetric.scores.sample import Sample


def probed(latents, factors=None, buffer=None):
    named = () if factors is None else as_factors(factors, len(latents))
    return probes.measure(Sample(latents, np.arange(len(latents)), named, buffer))[0]


@pytest.mark.parametrize("width", [5, 90])
def test_the_predictors_are_those_of_scikit_learn(width):
    rng = np.random.default_rng(0)
    known, asked = rng.normal(1, size=(60, width)), rng.normal(size=(300, width))
    y, truth = rng.normal(3, size=(60, 2)), rng.normal(size=(300, 2))
    guess = predictors.ridge(known, y, asked, [0.01, 0.5])[1]
    assert_allclose(guess, Ridge(0.5 * 60).fit(known, y).predict(asked))
    expected = r2_score(truth, guess, multioutput="variance_weighted")
    assert predictors.r_squared(truth, guess) == pytest.approx(expected)
    near, labels = predictors.neighbours(known, asked), rng.integers(3, size=360)
    assert_allclose(y[near].mean(1), KNeighborsRegressor().fit(known, y).predict(asked))
    said = predictors.commonest(labels[near])
    assert_array_equal(said, KNeighborsClassifier().fit(known, labels[:60]).predict(asked))
    expected = f1_score(labels[60:], said, average="macro")
    assert predictors.macro_f1(labels[60:], said) == pytest.approx(expected)


def test_probes_reach_their_closed_forms():
    rng = np.random.default_rng(0)
    z, noise = rng.normal(size=(2, 8000, 2))
    factors = {"half": z[:, 0] + noise[:, 0], "round": (z**2).sum(1), "none": noise[:, 1]}
    factors |= {"side": np.where(z[:, 1] > 1, "far", "near"), "word": rng.choice([*"abcd"], 8000)}
    found = probed(z, factors)["factors"]
    linear, nearest = ([own[key] for own in found.values()] for key in ("linear", "nearest"))
    assert linear == pytest.approx([0.5, 0, 0, 1, 0.25], abs=0.05)
    # The mean of five neighbours adds a fifth to the noise.
    assert nearest == pytest.approx([1 - 0.5 * 1.2, 1, -0.2, 1, 0.25], abs=0.06)
    assert [own["chance"] for own in found.values()] == [0, 0, 0, 0.5, 0.25]
    stretched = probed(z * [1e-6, 1e3], factors)["factors"]["half"]
    assert stretched["linear"] == pytest.approx(found["half"]["linear"])
    assert stretched["nearest"] < 0


def test_remembering_an_episode_earns_nothing():
    rng = np.random.default_rng(0)
    episode = np.arange(600) // 10
    latents = rng.normal(size=(60, 100))[episode] + 0.01 * rng.normal(size=(600, 100))
    factors = {"luck": rng.normal(size=60)[episode]}
    assert probed(latents, factors)["factors"]["luck"]["linear"] > 0.9
    buffer = sm.Buffer(np.zeros(600), np.arange(600) % 10 == 0)
    found = probed(latents, factors, buffer)["factors"]["luck"]
    assert max(found["linear"], found["nearest"]) < 0.2


@pytest.mark.parametrize("discrete", [True, False])
def test_reward_and_action_are_read_from_real_steps_only(discrete):
    rng = np.random.default_rng(0)
    moves = rng.choice([-1, 1], (40, 10)) if discrete else rng.normal(size=(40, 10))
    places = (rng.normal(size=(40, 1)) * 9 + np.cumsum(moves, 1) - moves).reshape(-1, 1)
    rewards = places[:, 0] + 9 * moves.ravel()
    rewards[9::10], moves[:, -1] = 1e6, 7  # padding
    buffer = sm.Buffer(places, np.arange(400) % 10 == 0, moves.ravel(), rewards)
    found = probed(places, buffer=buffer)
    assert [found["reward"]["linear"], found["action"]["linear"]] == pytest.approx([1, 1])
    assert found["action"]["measure"] == ("f1" if discrete else "r2")
    blind = probed(rng.normal(size=(400, 3)), buffer=buffer)["action"]
    assert blind["linear"] == pytest.approx(blind["chance"], abs=0.1)


def test_q_star_is_read_in_states_that_were_held_out():
    mdp = sm.load_mdp("FrozenLake8x8-v1")
    assert sm.score(optimal_q(mdp, 0.9), mdp)["probes"]["q_star"]["linear"] > 0.99
    assert sm.score(np.eye(64), mdp)["probes"]["q_star"]["linear"] < 0.01


def test_a_probe_that_is_undefined_says_why(cartpole):
    notes = sm.score(cartpole.observations[:99], buffer=cartpole.subset(slice(99)))["notes"]
    assert "No probe of reward: it never changes in the rows held out." in notes
    rows = np.arange(120.0)
    for latents, values, reason in (
        (rows[:5], rows[:5], "needs 12 rows"),
        (0 * rows, rows, "collapsed"),
        (rows, [f"w{i // 2}" for i in range(120)], "over 50 categories"),
    ):
        own = probed(latents[:, None], {"x": values})["factors"]["x"]
        assert own["linear"] is None
        assert reason in own["reason"]


def test_dci_finds_the_few_latents_that_matter_among_many():
    latents = np.random.default_rng(0).uniform(size=(240, 300))
    scores = sm.score(latents, factors=latents[:, [17, 280]])
    assert min(scores["dci"].values()) > 0.95
    assert any("64 that tell most" in note for note in scores["notes"])
