import gymnasium as gym
import numpy as np
import pytest
from gymnasium.wrappers import (
    FrameStackObservation,
    NormalizeObservation,
    TimeLimit,
    TransformObservation,
)
from minigrid.envs import EmptyEnv
from minigrid.wrappers import (
    ActionBonus,
    FullyObsWrapper,
    ImgObsWrapper,
    OneHotPartialObsWrapper,
    RGBImgObsWrapper,
    StochasticActionWrapper,
    SymbolicObsWrapper,
)
from numpy.testing import assert_array_equal

import statemetric as sm
from statemetric.mdp.values import optimal_q
from statemetric.sources import episode_limit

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


@pytest.mark.parametrize("wrap", [FullyObsWrapper, SymbolicObsWrapper, OneHotPartialObsWrapper])
def test_a_wrapper_changes_the_table_even_if_it_keeps_the_space(wrap):
    level = sm.make_env(wrap(gym.make("MiniGrid-LavaGapS7-v0")))
    buffer = sm.collect(level, 60)
    assert_array_equal(level.mdp.observations[buffer.states], buffer.observations)


def test_views_with_memory_or_noise_have_no_table():
    def noisy(env):
        rng = np.random.default_rng(0)
        return TransformObservation(env, lambda image: image + rng.integers(99), None)

    for wrap in (noisy, NormalizeObservation, lambda env: FrameStackObservation(env, 2)):
        level = sm.make_env(wrap(ImgObsWrapper(gym.make("MiniGrid-Empty-5x5-v0"))))
        assert level.mdp.observations is None


def test_a_wrapper_that_changes_the_task_stays_in_force_and_is_named():
    with pytest.warns(sm.Notice, match="ActionBonus may change the level"):
        env = sm.make_env(ActionBonus(gym.make(DOOR_KEY)))
    env.reset(seed=0)
    assert [env.step(6)[1] for _ in range(3)] == pytest.approx([1, 2**-0.5, 3**-0.5])
    with pytest.raises(sm.InputError, match="under StochasticActionWrapper"):
        sm.load_mdp(StochasticActionWrapper(gym.make(DOOR_KEY)))


class Costly(EmptyEnv):
    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, reward or -0.01, *rest


def test_only_the_reward_for_success_is_changed():
    level = sm.make_env(Costly(size=5))
    assert set(level.mdp.rewards[level.mdp.live].flat) == {-0.01, 1}
    assert set(sm.collect(level, 500).rewards) == {-0.01, 0, 1}


def test_the_shortest_limit_ends_the_episode():
    for inner, outer, steps in ((50, 1000, 50), (1000, 30, 30), (1000, 2000, 250)):
        env = TimeLimit(gym.make(DOOR_KEY, max_episode_steps=inner), outer)
        assert episode_limit(env) == sm.collect(env, 260, policy=lambda _: 0).steps_left[0] == steps
