import gymnasium as gym
import numpy as np
import pytest
from gymnasium.wrappers import ClipReward, NormalizeReward, TransformReward
from numpy.testing import assert_allclose, assert_array_equal

import statemetric as sm

DRAWS = np.random.default_rng(0)


class Line(gym.Env):
    """Four places, numbered from `first`. Actions are -1, 0 and 1; the last place pays."""

    action_space = gym.spaces.Discrete(3, start=-1)

    def __init__(self, first):
        self.observation_space, self.first = gym.spaces.Discrete(4, start=first), first
        last = first + 3
        self.P = {
            s: {a: [(1.0, t := min(max(s + a, first), last), t == last, False)] for a in (-1, 0, 1)}
            for s in range(first, last + 1)
        }

    def reset(self, *, seed=None, options=None):
        self.s = self.first
        return self.s, {}

    def step(self, action):
        _, self.s, reward, _ = self.P[self.s][action][0]
        return self.s, reward, False, False, {}


@pytest.mark.filterwarnings("error::statemetric.Notice")
@pytest.mark.parametrize("first", [0, 1, -2])
def test_spaces_may_start_anywhere(first):
    mdp = sm.load_mdp(Line(first))
    assert (mdp.states[0], mdp.actions) == (str(first), ("-1", "0", "1"))
    assert mdp.rewards.tolist() == [[0, 0, 0], [0, 0, 0], [0, 0, 1], [0, 1, 1]]
    vector = gym.vector.SyncVectorEnv([lambda: Line(first)] * 2)
    for env, exploring in ((Line(first), False), (Line(first), True), (vector, False)):
        buffer = sm.collect(env, 90, exploring_starts=exploring)
        rows, places = np.flatnonzero(buffer.steps_left), buffer.states
        assert_array_equal(buffer.observations, first + places)
        assert_array_equal(places[rows + 1], (places + buffer.actions)[rows].clip(0, 3))
        assert sm.score(places, mdp, buffer=buffer) == sm.score(
            places, mdp, states=first + places, buffer=buffer
        )


def test_a_table_that_does_not_fit_its_spaces_is_refused():
    env = Line(0)
    env.action_space = gym.spaces.Discrete(3)
    with pytest.raises(sm.InputError, match="numbered as in"):
        sm.load_mdp(env)


@pytest.mark.filterwarnings("error::statemetric.Notice")
def test_the_mdp_has_the_rewards_that_the_agent_gets():
    env = gym.make("CliffWalking-v1", max_episode_steps=50)
    env = TransformReward(ClipReward(env, -10, 0), lambda reward: reward / 10)
    mdp = sm.load_mdp(env)
    for exploring in (False, True):
        buffer = sm.collect(env, 300, exploring_starts=exploring)
        rows = np.flatnonzero(buffer.steps_left)
        assert_allclose(buffer.rewards[rows], mdp.rewards[buffer.states, buffer.actions][rows])
        assert set(buffer.rewards[rows]) == {-1, -0.1}


class Shaped(gym.RewardWrapper):
    def reward(self, reward):
        return reward + self.unwrapped.s


@pytest.mark.parametrize(
    "wrap",
    [
        Shaped,
        NormalizeReward,
        lambda env: TransformReward(env, lambda reward: reward + env.unwrapped.s),
        lambda env: TransformReward(env, np.random.default_rng(0).normal),
        lambda env: TransformReward(env, lambda reward: reward * (DRAWS.random() > 0.002)),
        lambda env: sm.make_env(env, action_repeat=2),
    ],
)
def test_an_mdp_that_a_wrapper_hides_is_refused(wrap):
    env = wrap(gym.make("FrozenLake-v1"))
    env.reset()
    with pytest.raises(sm.InputError, match="sample=N"):
        sm.load_mdp(env)
