import gymnasium as gym
import numpy as np
import pytest
from minigrid.wrappers import ImgObsWrapper, RGBImgObsWrapper
from numpy.testing import assert_array_equal

import statemetric as sm
from statemetric.mdp.values import optimal_q

DOOR_KEY = "MiniGrid-DoorKey-5x5-v0"


@pytest.mark.parametrize("name", [DOOR_KEY, "MiniGrid-Unlock-v0", "MiniGrid-LavaGapS5-v0"])
def test_the_models_optimal_policy_solves_the_real_level(name):
    level, real = sm.make_env(name, seed=3), gym.make(name)
    policy, mdp = optimal_q(level.mdp, 0.9).argmax(1), level.mdp
    observation, terminated = real.reset(seed=3)[0], False
    while not terminated:
        assert_array_equal(observation["image"], mdp.observations["image"][level.row(real)])
        observation, reward, terminated, truncated, _ = real.step(policy[level.row(real)])
        assert not truncated
    assert reward > 0.5


def test_every_collected_step_is_in_the_model_of_one_layout():
    mdp, buffer = sm.load_mdp(DOOR_KEY, seed=2), sm.collect(DOOR_KEY, 1500, seed=2)
    rows = np.flatnonzero(buffer.steps_left)
    outcome = mdp.offsets[buffer.states[rows] * 7 + buffer.actions[rows]]
    assert_array_equal(mdp.outcomes.next_state[outcome], buffer.states[rows + 1])
    assert_array_equal(mdp.outcomes.reward[outcome], buffer.rewards[rows])
    assert_array_equal(mdp.observations[buffer.states], buffer.observations)
    assert any("carrying yellow key" in name and "open yellow door" in name for name in mdp.states)


def test_rows_have_pictures_and_wrappers_change_the_table():
    level = sm.make_env(ImgObsWrapper(RGBImgObsWrapper(gym.make(DOOR_KEY))))
    assert not np.array_equal(level.picture(0), level.picture(7))
    buffer = sm.collect(level, 100)
    assert_array_equal(level.mdp.observations[buffer.states], buffer.observations)


def test_dict_observations_are_encoded_as_the_environment_gives_them():
    encoder, env = sm.train_encoder(sm.collect(DOOR_KEY, 100), steps=2), gym.make(DOOR_KEY)
    expected = encoder.encode([env.reset(seed=0)[0]])[0]
    assert_array_equal(sm.encode_observations(env, encoder).reset(seed=0)[0], expected)


def test_a_level_that_moves_by_itself_is_refused():
    with pytest.raises(sm.InputError, match="move at random"):
        sm.load_mdp("MiniGrid-Dynamic-Obstacles-5x5-v0")
