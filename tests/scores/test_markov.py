from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.signal import lfilter
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import KFold, cross_val_predict

import statemetric as sm
from statemetric.scores import markov
from statemetric.scores.crossfit import CrossFit
from statemetric.scores.markov import gains, hidden_state


def episodes(observations, actions, rewards=None):
    """From (episodes, steps, ...) arrays."""
    starts = np.arange(actions.size) % actions.shape[1] == 0
    flat = observations.reshape(actions.size, *observations.shape[2:])
    return sm.Buffer(flat, starts, actions.ravel(), None if rewards is None else rewards.ravel())


def share(buffer, source):
    return next(gain.share for gain in gains(buffer) if gain.source is source)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_no_sample_is_predicted_by_a_fit_that_saw_it(rng):
    x, cells = rng.normal(size=(90, 3)), rng.integers(3, size=90)
    y, fit = x @ rng.normal(size=(3, 2)), CrossFit(np.arange(60))
    model, hot = LinearRegression(fit_intercept=False), np.eye(3)[cells]
    trained = cross_val_predict(model, hot[:60], y[:60], cv=KFold(3))
    expected = np.r_[trained, model.fit(hot[:60], y[:60]).predict(hot[60:])]
    assert_allclose(fit.table(cells, y), expected, atol=1e-8)
    assert_allclose(fit.ridge(x, y), y, atol=1e-4)


def test_the_gain_of_the_last_change_is_its_squared_autocorrelation(rng):
    actions, noise = rng.integers(2, size=(100, 30)), rng.normal(size=(100, 30, 2))
    places = 100 * rng.normal(size=(100, 1, 2))
    gliding = episodes(places + lfilter([1], [1, -0.8], noise, 1).cumsum(1), actions)
    assert share(gliding, markov.MOMENTUM) == pytest.approx(0.8**2, abs=0.07)
    assert hidden_state(gliding).source is markov.MOMENTUM
    blurred = episodes(places + noise, actions)
    assert share(blurred, markov.MOMENTUM) == pytest.approx(0.5**2, abs=0.05)
    assert hidden_state(blurred) is None


def test_a_cue_that_decides_a_late_reward_is_missed_unless_it_stays_in_view(rng):
    cue, actions = rng.integers(2, size=(60, 1)), rng.integers(2, size=(60, 21))
    time = np.arange(21)
    rewards = (time == 19) * np.where(actions == cue, 1.0, -1.0)
    once = episodes(3 * (time == 19) + (time == 0) * (1 + cue), actions, rewards)
    assert hidden_state(once).source is markov.REWARD
    assert hidden_state(episodes(2 * time + cue, actions, rewards)) is None


def test_distractors_raise_no_alarm_and_do_not_hide_a_missing_velocity():
    noisy = sm.collect(sm.Noisy(gym.make("CartPole-v1")), 1500)
    assert gains(noisy)
    assert hidden_state(noisy) is None
    assert hidden_state(sm.collect(sm.Noisy(positions()), 1500)).source is markov.ACTIONS


def test_what_cannot_be_tested_is_passed_over(cartpole):
    constant = np.ones((len(cartpole), 2))
    assert not gains(cartpole.subset(slice(100))) + gains(cartpole, constant)
    assert not gains(replace(cartpole, actions=None)) + gains(sm.Buffer(cartpole.observations))
    for odd in (np.zeros(len(cartpole), int), np.zeros((len(cartpole), 2))):
        assert hidden_state(replace(cartpole, actions=odd, action_categories=None)) is None


def positions():
    space = gym.spaces.Box(-np.inf, np.inf, (2,))
    return gym.wrappers.TransformObservation(gym.make("CartPole-v1"), lambda obs: obs[::2], space)


def test_inspect_tells_a_task_that_hides_state_from_an_encoder_that_drops_it(cartpole):
    subjects = {"whole": lambda x: x, "half": lambda x: x[:, ::2]}
    [said] = [s for s in sm.inspect(subjects, cartpole).findings if "held-out" in s]
    assert said.startswith("Part of the observed state is lost in half:")
    hidden = replace(cartpole, observations=cartpole.observations[:, ::2])
    first, second, *_ = sm.inspect({"a": lambda x: x, "b": cartpole.observations}, hidden).findings
    assert first.startswith("Memory is missing")
    assert first.endswith("with the past actions as inputs.")
    assert second == "The latents of a do not make up for that."


def test_compare_adds_memory_and_a_frame_stack_where_they_are_missing(tmp_path, monkeypatch):
    monkeypatch.setattr("statemetric.scores.probing.MOST_ROUNDS", 1)
    budget = {"steps": 450, "train_steps": 2, "seeds": 1, "workers": 1}
    with pytest.warns(sm.Notice, match="Memory is missing"):
        result = sm.compare(positions(), "raw", agent_steps=50, agents=1, out=tmp_path, **budget)
    assert set(result.methods) == {"raw", "memory", "frame-stack"}
    assert "Memory is missing" in result.verdict
    assert sm.load_encoder(tmp_path / "encoders" / "memory").memory is not None
    own = sm.compare(positions(), "raw", evaluate=lambda encode, seed: 0.0, **budget)
    assert set(own.methods) == {"raw"}
    assert "Memory is missing" in own.verdict
