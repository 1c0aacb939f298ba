import copy
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple, flatten
from numpy.testing import assert_allclose, assert_array_equal

import statemetric as sm
from statemetric.buffers.steps import steps_of
from statemetric.envs.spaces import is_discrete, member, member_index, n_members

DISCRETE = [
    Discrete(3, start=-1),
    Discrete(3, start=5),
    MultiDiscrete([2, 3]),
    MultiDiscrete([[2, 3], [2, 1]], start=[[0, -1], [4, 0]]),
    Tuple([Discrete(2), MultiDiscrete([3, 2])]),
    Dict(a=Discrete(2, start=1), b=Tuple([Discrete(3), Discrete(2)])),
]


class Echo(gym.Env):
    """Shows the last action."""

    def __init__(self, space):
        self.observation_space = self.action_space = space
        self.shown = []

    def reset(self, *, seed=None, options=None):
        (space := copy.deepcopy(self.observation_space)).seed(0)
        return self.step(space.sample())[0], {}

    def step(self, action):
        self.shown.append(action)
        return action, 0.0, False, False, {}


def saved_and_loaded(buffer, folder):
    buffer.save(folder / "b.npz")
    return sm.load_buffer(folder / "b.npz")


@pytest.mark.parametrize("space", DISCRETE, ids=str)
def test_observations_are_one_hot_as_gymnasium_flattens_them(tmp_path, space):
    buffer = saved_and_loaded(sm.collect(env := Echo(space), 150), tmp_path)
    sm.train_encoder(buffer, "raw").save(tmp_path / "raw")
    latents = sm.load_encoder(tmp_path / "raw").encode(buffer.observations)
    wanted = np.array([flatten(space, shown) for shown in env.shown])
    assert_array_equal(latents > latents.min(0), wanted > wanted.min(0))


@pytest.mark.parametrize("space", [*DISCRETE, MultiBinary([2, 2])], ids=str)
def test_actions_are_numbered_jointly(tmp_path, space):
    steps = steps_of(saved_and_loaded(sm.collect(env := Echo(space), 150), tmp_path))
    assert is_discrete(space)
    assert steps.n_actions == n_members(space)
    assert steps.actions[:-1].tolist() == [member_index(space, a) for a in env.shown[1:]]
    members = [member(space, index) for index in range(steps.n_actions)]
    assert all(one in space for one in members)
    assert [member_index(space, one) for one in members] == list(range(steps.n_actions))


@pytest.mark.parametrize("space", [MultiDiscrete([9] * 4), Tuple([Discrete(3), Box(0, 1, (2,))])])
def test_many_or_mixed_actions_are_vectors_with_one_hot_entries(space):
    steps = steps_of(sm.collect(env := Echo(space), 400))
    assert steps.n_actions == 0
    assert_allclose(steps.actions[:-1], [flatten(space, action) for action in env.shown[1:]])


def test_a_box_is_continuous_even_where_the_policy_gives_whole_numbers(tmp_path):
    buffer = sm.collect("Pendulum-v1", 20, policy=lambda obs: np.sign(obs[2]))
    steps = steps_of(saved_and_loaded(buffer, tmp_path))
    assert steps.n_actions == 0
    assert_array_equal(steps.actions[:-1], buffer.actions[:-1])


def test_values_outside_their_categories_are_refused():
    encoder = sm.train_encoder(sm.Buffer([[0, 2], [1, 0]], categories={"": [2, 3]}), "raw")
    with pytest.raises(sm.InputError, match="0 to 1, 0 to 2"):
        encoder.encode(np.array([[2, 0]]))
    with pytest.raises(sm.InputError, match="for each entry"):
        sm.Buffer(np.eye(2), categories={"": [2, 0.5]})
    with pytest.raises(sm.InputError, match="not in MultiDiscrete"):
        sm.collect(Echo(MultiDiscrete([2, 3])), 2, policy=lambda _: [0, 3])


def test_a_stored_buffer_keeps_its_spaces():
    buffer = sm.load_buffer(Path(__file__).parents[1] / "stored" / "v3" / "spaces-buffer.npz")
    assert buffer.categories == buffer.action_categories == {"0": 2, "1": ((0, 3), (-1, 1))}
