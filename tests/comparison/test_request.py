"""What is settled before any work: the range of returns, the defaults, and the time."""

import math
from unittest.mock import Mock

import gymnasium as gym
import numpy as np
import pytest

import statemetric as sm
from statemetric.comparison import duration
from statemetric.comparison.environment import open_task
from statemetric.comparison.ranges import ReturnRange, return_range
from statemetric.comparison.request import Request, Usual


@pytest.mark.parametrize(
    ("env", "options", "wanted"),
    [
        ("CartPole-v1", {}, (0, 500, 500)),
        ("Acrobot-v1", {"action_repeat": 2, "frame_stack": 2}, (-500, 0, 0)),
        ("FrozenLake-v1", {}, (0, 1, 0.7442)),
        ("CliffWalking-v1", {}, (-100 * 200, -1, -13)),
        ("dm_control/ball_in_cup-catch-v0", {"action_repeat": 3}, (0, 1000, 1000)),
        ("MinAtar/Breakout-v1", {}, (0, math.inf, None)),
        (gym.wrappers.ClipReward(gym.make("CartPole-v1"), -1, -0.5), {}, ReturnRange()),
    ],
)
def test_the_range_of_returns_is_the_environments_documented_one(env, options, wanted):
    assert return_range(open_task(env, None, 0, **options)) == pytest.approx(wanted, abs=1e-4)


def test_values_beyond_a_bound_lift_it():
    lake = ReturnRange(0, 1, 0.74)
    bounds = [lake.around(np.array([0.1, top])) for top in (0.7, 0.8, 7)]
    assert bounds == [(0, 0.74), (0, 1), (-math.inf, math.inf)]


def test_the_default_methods_and_seeds_follow_the_size_of_an_observation():
    small = Request("CartPole-v1", Usual(mico=sm.method("mico", latents=2)))
    assert (small.n_seeds, small.named["mico"].latents) == (6, 2)
    assert {"raw", "raw-replay", "dbc"} < {*small.named}
    assert "raw-replay" not in Request("CartPole-v1", evaluate=max).named
    large = Request("CartPole-v1", pixels=64)
    assert (large.n_seeds, [*large.named]) == (3, ["raw", "raw-replay", "random", "pca", "salient"])
    assert [*Request("Pendulum-v1", pixels=64).named] == ["random", "pca", "salient"]


def test_a_long_run_says_how_long_it_will_take_before_it_collects(monkeypatch):
    monkeypatch.setattr("statemetric.comparison.main.make_plan", Mock(side_effect=InterruptedError))
    said = r"2 methods with 900 seeds will take about \d+ (minutes|hours) on 2 CPU cores"
    with pytest.warns(sm.Notice, match=said), pytest.raises(InterruptedError):
        sm.compare("CartPole-v1", ["raw", "mico"], seeds=900, workers=2)
    few, many = (duration._seconds(Request("Taxi-v4", seeds=n))[1] for n in (10, 20))
    assert many == pytest.approx(2 * few, rel=0.05)
