import gymnasium as gym
import numpy as np
import pytest
from numpy.testing import assert_allclose
from stable_baselines3 import DQN
from stable_baselines3.common.buffers import ReplayBuffer

import statemetric as sm

pytestmark = pytest.mark.filterwarnings("ignore::statemetric.Notice")


def filled(bound, actions):
    replay = ReplayBuffer(9, gym.spaces.Box(0, 9, (1,)), gym.spaces.Box(-bound, bound, (1,)))
    for t, action in enumerate(actions):
        replay.add(np.ones(1) * t, np.ones(1) * t + 1, np.ones(1) * action, 0, 0, [{}])
    return replay


@pytest.mark.parametrize(
    ("bound", "stored", "format", "taken"),
    [
        (0.4, [0.3, -0.4], None, [0.3, -0.4]),
        (0.4, [0.5, -1], None, [0.2, -0.4]),
        (2, [1.5, 0], None, [1.5, 0]),
        (2, [0.5, -1], None, [1, -2]),
        (2, [0.5, 0], "cleanrl", [0.5, 0]),
        (2, [0.5, 0], "sb3", [1, 0]),
    ],
)
def test_actions_are_scaled_back_only_if_they_were_scaled(bound, stored, format, taken):
    assert_allclose(sm.load_buffer(filled(bound, stored), format).actions[:2, 0], taken, atol=1e-6)


def test_actions_that_fit_both_readings_are_refused():
    with pytest.raises(sm.InputError, match='format="cleanrl"'):
        sm.load_buffer(filled(2, [0.5, 0]))


@pytest.mark.filterwarnings("ignore:This system does not have")
def test_shared_memory_keeps_the_goals_and_takes_no_time_out_for_one():
    env = gym.make("FrozenLake-v1", desc=["SF", "FG"], is_slippery=False, max_episode_steps=5)
    agent = DQN(
        "MlpPolicy",
        env,
        buffer_size=400,
        learning_starts=999,
        optimize_memory_usage=True,
        replay_buffer_kwargs={"handle_timeout_termination": False},
        seed=0,
    ).learn(200)
    buffer = sm.load_buffer(agent)
    assert buffer.rewards.sum() == agent.replay_buffer.rewards.sum() > 5
    assert (buffer.terminations == (buffer.rewards == 1))[buffer.steps_left > 0].all()
    assert 5 < buffer.terminations.sum() < buffer.episode_starts.sum() - 5
