import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from numpy.testing import assert_array_equal

import statemetric as sm


class Counter(gym.Env):
    """Shows its step count, in an array that it reuses."""

    observation_space, action_space = gym.spaces.Box(0, 9, (1,)), gym.spaces.Discrete(5)

    def __init__(self, length):
        self.length, self.count = length, np.zeros(1, np.float32)

    def reset(self, *, seed=None, options=None):
        self.count[:] = 0
        return self.count, {"factors": self.count.copy()}

    def step(self, action):
        self.count += 1
        ended = bool(self.count[0] == self.length)
        return (
            self.count,
            1.0,
            ended and self.length == 3,
            ended and self.length == 5,
            {"factors": self.count.copy()},
        )


class Copying(gym.ObservationWrapper):
    def observation(self, observation):
        return observation.copy()


def test_every_autoreset_mode_gives_the_same_whole_episodes():
    makers = [lambda: Copying(Counter(3)), lambda: Copying(Counter(5))]
    buffers = [sm.collect(SyncVectorEnv(makers, autoreset_mode=mode), 14) for mode in AutoresetMode]
    for buffer in buffers:
        assert buffer.observations[:, 0].tolist() == [
            0,
            1,
            2,
            3,
            0,
            1,
            2,
            3,
            0,
            1,
            0,
            1,
            2,
            3,
            4,
            5,
            0,
            1,
            2,
        ]
        assert_array_equal(buffer.factors, buffer.observations)
        assert_array_equal(buffer.episode_starts, buffer.observations[:, 0] == 0)
        assert np.flatnonzero(buffer.terminations).tolist() == [2, 6]
        assert_array_equal(buffer.actions, buffers[0].actions)


def test_a_policy_is_followed_and_reused_arrays_are_copied():
    buffer = sm.collect(Counter(3), 4, policy=lambda observation: int(observation[0]) + 1)
    assert buffer.observations[:, 0].tolist() == [0, 1, 2, 3, 0, 1]
    assert buffer.actions.tolist() == [1, 2, 3, 0, 1, 0]


def test_the_seed_decides_the_buffer():
    first, again, other = (sm.collect("CartPole-v1", 50, seed).observations for seed in (1, 1, 2))
    assert_array_equal(first, again)
    assert not np.array_equal(first[:10], other[:10])


def test_tuple_observations_survive_the_file(tmp_path):
    buffer = sm.collect("Blackjack-v1", 60)
    buffer.save(tmp_path / "b.npz")
    loaded = sm.load_buffer(tmp_path / "b.npz")
    assert_array_equal(loaded.observations, buffer.observations)
    assert loaded.categories == {"0": 32, "1": 11, "2": 2}


def test_a_collection_that_cannot_fit_is_refused_at_once():
    with pytest.raises(sm.InputError, match="GB"):
        sm.collect("statemetric/XYSquares-v0", 10**10)
