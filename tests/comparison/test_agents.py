"""The agents can tell good representations from bad, in the task that the user gave."""

import multiprocessing

import gymnasium as gym
import numpy as np
import pytest

import statemetric as sm
from statemetric.agents.unseen import unseen_returns
from statemetric.envs.finite import starting_anywhere
from statemetric.mdp.values import optimal_return

TINY = {"steps": 150, "seeds": 1, "workers": 1, "agent_steps": 120, "agents": 2}


class Centre(gym.Env):
    """Reach the centre of a square; only that pays. 62 fresh noises stand beside the position."""

    observation_space, action_space = gym.spaces.Box(-np.inf, np.inf, (64,)), gym.spaces.Discrete(4)
    MOVES = np.array([[1, 0], [-1, 0], [0, 1], [0, -1]])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = np.array([-2, -1, 1, 2])[self.np_random.integers(4, size=2)]
        return self.observation(), {}

    def observation(self):
        return np.append(self.place, self.np_random.normal(0, 2, 62)).astype(np.float32)

    def step(self, action):
        self.place = (self.place + self.MOVES[action]).clip(-2, 2)
        return self.observation(), float(not self.place.any()), not self.place.any(), False, {}


@pytest.mark.filterwarnings("ignore::statemetric.Notice")
def test_of_three_views_with_more_and_more_noise_the_order_comes_out_right():
    views = {f"{k} noises": lambda seen, k=k: seen[:, : 2 + k] for k in (62, 0, 5)}
    env = gym.wrappers.TimeLimit(Centre(), 8)
    agent = {"agents": 4, "agent_steps": 4000, "agent_settings": {"gamma": 0.9, "rate": 2e-3}}
    result = sm.compare(env, [], views, seeds=3, steps=1000, train_steps=1, workers=1, **agent)
    assert list(result.methods) == ["0 noises", "5 noises", "62 noises"]
    assert "62 noises" in result.methods["0 noises"]["ahead_of"]
    assert result.methods["0 noises"]["return"] > 0.9


def test_values_carry_over_from_the_true_position_and_not_from_a_code():
    mdp = sm.load_mdp("statemetric/XYSquares-v0")
    position, code = (
        unseen_returns(mdp, z, 0.99, 500, 0).mean() for z in (mdp.factors * 1.0, np.eye(64))
    )
    assert optimal_return(starting_anywhere(mdp), 500) >= position > -100 > -200 > code


class Pays(gym.Env, gym.utils.EzPickle):
    observation_space, action_space = gym.spaces.Box(-1, 1, (2,)), gym.spaces.Discrete(2, start=5)

    def __init__(self):
        gym.utils.EzPickle.__init__(self)
        self.pay = 1.0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.step(5)[0], {}

    def step(self, action):
        assert action in self.action_space
        return self.np_random.uniform(-1, 1, 2).astype(np.float32), self.pay, False, False, {}


@pytest.mark.filterwarnings("ignore:The buffer pays")
def test_an_environment_that_was_changed_after_it_was_built_is_run_as_it_is():
    env = gym.wrappers.TimeLimit(Pays(), 10)
    env.unwrapped.pay = 5.0
    with pytest.warns(sm.Notice, match="take turns"):
        result = sm.compare(env, ["raw"], **TINY)
    assert result.methods["raw"]["learning"] == result.yardsticks["random_policy"] == 50


def test_agents_take_turns_in_an_environment_that_cannot_be_copied():
    env = gym.make("CartPole-v1")
    env.unwrapped.simulator = multiprocessing.Queue()
    with pytest.warns(sm.Notice, match="cannot be pickled"):
        result = sm.compare(env, ["raw"], **TINY)
    assert result.methods["raw"]["learning"] > 8


def test_a_reward_that_turns_nan_is_one_message(cartpole):
    env = gym.wrappers.TransformReward(gym.make("CartPole-v1"), lambda r: np.nan)
    with pytest.raises(sm.InputError, match="gave the reward nan"):
        sm.compare(env, ["raw"], buffer=cartpole, train_steps=1, **TINY)


def test_a_workers_notices_reach_the_user(cartpole):
    silent = sm.Buffer(cartpole.observations, cartpole.episode_starts)
    with pytest.warns(sm.Notice, match="^bisim-triplet: No reward .* from time alone"):
        result = sm.compare(
            None, ["bisim-triplet"], buffer=silent, seeds=2, train_steps=2, workers=2
        )
    assert "time alone" in result.methods["bisim-triplet"]["notes"][0]


class Labelled(gym.Wrapper):
    def reset(self, **arguments):
        observation, _ = self.env.reset(**arguments)
        return observation, self.info(observation)

    def step(self, action):
        observation, *outcome, _ = self.env.step(action)
        return observation, *outcome, self.info(observation)

    def info(self, seen):
        return {"factors": {"pole": seen[2:], "side": "left" if seen[0] < 0 else "right"}}


def test_agents_see_named_factors_and_words_but_only_if_the_environment_tells_them():
    env = Labelled(gym.make("CartPole-v1"))
    assert sm.compare(env, [], train_steps=1, **TINY).methods["factors"]["learning"] > 8
    rows, buffer = ["raw", "factors"], sm.collect(env, 100)
    result = sm.compare("CartPole-v1", rows, buffer=buffer, train_steps=1, **TINY)
    assert "does not give" in result.skipped["factors"]


class Away(gym.Env):
    """It never ends, and never comes back to where it was ten steps ago."""

    observation_space, action_space = gym.spaces.Box(0, np.inf, (1,)), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.place, self.age = (seed or 0) % 1000 + 50.0 * ((seed or 0) > 1000), 0
        return np.float32([self.place]), {}

    def step(self, action):
        self.age += 1
        return np.float32([self.place + self.age // 10]), float(action), False, False, {}


def test_an_estimate_that_knows_no_held_out_row_is_dropped_and_a_diverged_fit_left_out():
    rows = {"raw": "raw", "mine": lambda buffer, seed: lambda seen: seen * np.nan}
    with pytest.warns(sm.Notice, match="without a bisimulation reference"):
        result = sm.compare(Away(), rows, evaluate=lambda encode, seed: 1e-4, steps=150, seeds=1)
    assert "With seed 0" in result.skipped["mine"]
    assert "get 0.0001" in result.verdict
