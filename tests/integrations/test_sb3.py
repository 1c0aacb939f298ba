import gymnasium as gym
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from stable_baselines3 import A2C, DQN, PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.policies import BaseModel
from stable_baselines3.common.vec_env import VecNormalize
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import statemetric as sm
from statemetric.sb3 import ScoreCallback, agent_encoder, policy_kwargs

SMALL = {
    DQN: {"learning_starts": 20, "buffer_size": 500},
    PPO: {"n_steps": 64, "n_epochs": 1},
    A2C: {},
}


def same_weights(first, second):
    return all(
        torch.equal(value, second.state_dict()[name]) for name, value in first.state_dict().items()
    )


@pytest.mark.parametrize("env", ["FrozenLake-v1", "CartPole-v1"])
@pytest.mark.parametrize("kind", SMALL)
def test_the_callback_reaches_tensorboard_and_changes_nothing(tmp_path, kind, env):
    callback = ScoreCallback(every=60)
    watched = kind("MlpPolicy", env, seed=0, tensorboard_log=tmp_path, **SMALL[kind]).learn(
        128, callback
    )
    unwatched = kind("MlpPolicy", env, seed=0, **SMALL[kind]).learn(128)
    assert same_weights(watched.policy, unwatched.policy)
    assert [m.training for m in watched.policy.modules()] == [
        m.training for m in unwatched.policy.modules()
    ]
    reference = "bisimulation" if env == "FrozenLake-v1" else "temporal"
    logged = (
        EventAccumulator(str(next(tmp_path.iterdir())))
        .Reload()
        .Scalars(f"statemetric/{reference}_spearman")
    )
    assert [event.step for event in logged] == [60, 120]
    assert logged[-1].value == pytest.approx(callback.history[-1][1][reference]["spearman"])


@pytest.mark.parametrize(
    ("kind", "layer"), [(DQN, "q_net.q_net.3"), (PPO, "mlp_extractor.policy_net")]
)
def test_the_default_is_the_last_hidden_layer_and_a_wrong_name_lists_them(cartpole, kind, layer):
    agent = kind("MlpPolicy", "CartPole-v1", **SMALL[kind])
    assert_array_equal(
        *(agent_encoder(agent, name)(cartpole.observations) for name in (None, layer))
    )
    with pytest.raises(sm.InputError, match=layer):
        agent.learn(10, ScoreCallback("hidden"))
    agent.policy.memory = torch.nn.LSTM(2, 2)
    with pytest.raises(sm.InputError, match="Policy is recurrent, but not"):
        agent_encoder(agent)


def test_a_normalised_agent_is_given_what_it_saw_in_training(cartpole):
    env = VecNormalize(make_vec_env("CartPole-v1"))
    agent = PPO("MlpPolicy", env, **SMALL[PPO]).learn(64)
    expected = agent.policy.mlp_extractor.value_net(
        torch.tensor(env.normalize_obs(cartpole.observations))
    )
    assert_allclose(
        agent_encoder(agent, "mlp_extractor.value_net")(cartpole.observations),
        expected.detach(),
        atol=1e-6,
    )


@pytest.mark.parametrize(
    ("kind", "env"),
    [(PPO, "statemetric/XYSquares-v0"), (DQN, "FrozenLake-v1"), (A2C, "CartPole-v1")],
)
def test_a_frozen_extractor_is_the_encoder_throughout(tmp_path, kind, env):
    buffer = sm.collect(env, 100)
    encoder = sm.train_encoder(buffer, steps=3)

    def features(agent):
        network = getattr(agent.policy, "q_net", agent.policy)
        tensor = agent.policy.obs_to_tensor(buffer.observations)[0]
        return BaseModel.extract_features(network, tensor, network.features_extractor).detach()

    expected = encoder.encode(buffer.observations)
    agent = kind("MlpPolicy", env, policy_kwargs=policy_kwargs(encoder), **SMALL[kind])
    assert_allclose(features(agent), expected, atol=1e-5)
    agent.learn(64).save(tmp_path / "agent")
    assert_allclose(features(kind.load(tmp_path / "agent")), expected, atol=1e-5)
    tuned = kind(
        "MlpPolicy", env, policy_kwargs=policy_kwargs(encoder, frozen=False), **SMALL[kind]
    ).learn(64)
    assert np.abs(features(tuned).numpy() - expected).max() > 1e-5
    assert_array_equal(encoder.encode(buffer.observations), expected)


class Clock(gym.Env):
    """Shows (episode, step). Even episodes end after 3 steps; odd ones time out after 5."""

    observation_space, action_space = gym.spaces.Box(0, 999, (2,)), gym.spaces.Discrete(2)
    episode = 0

    def reset(self, *, seed=None, options=None):
        self.episode, self.time = self.episode + 1, 0
        return np.array([self.episode, 0], np.float32), {}

    def step(self, action):
        self.time += 1
        ended = self.time == 3 and self.episode % 2 == 0
        return np.array([self.episode, self.time], np.float32), self.time, ended, self.time == 5, {}


def assert_no_step_crosses_a_reset(buffer):
    rows = np.flatnonzero(buffer.steps_left)
    assert (buffer.observations[rows + 1] - buffer.observations[rows] == [0, 1]).all()
    assert_array_equal(buffer.rewards[rows], buffer.observations[rows + 1, 1])


def test_an_interleaved_wrapped_buffer_with_time_outs_and_a_second_learn():
    agent = (
        DQN("MlpPolicy", make_vec_env(Clock, 2), buffer_size=46, learning_starts=999, train_freq=1)
        .learn(50)
        .learn(22)
    )
    buffer = sm.load_buffer(agent)
    assert np.count_nonzero(buffer.steps_left) == 46
    assert_no_step_crosses_a_reset(buffer)
    episode, time = buffer.observations.T
    assert_array_equal(
        buffer.terminations, (episode % 2 == 0) & (time == 2) & (buffer.steps_left > 0)
    )


def test_a_buffer_that_shares_memory_never_uses_an_overwritten_observation():
    options = {
        "optimize_memory_usage": True,
        "replay_buffer_kwargs": {"handle_timeout_termination": False},
    }
    agent = DQN(
        "MlpPolicy", Clock(), buffer_size=21, learning_starts=999, train_freq=1, **options
    ).learn(50)
    with pytest.warns(sm.Notice, match="truncation cannot be told from termination"):
        buffer = sm.load_buffer(agent.replay_buffer)
    assert len(buffer) == 21 + buffer.terminations.sum()  # each repeats its last observation
    rows = np.flatnonzero(buffer.steps_left)
    moved = buffer.observations[rows + 1] - buffer.observations[rows]
    assert_array_equal(moved, np.outer(~buffer.terminations[rows], [0, 1]))
    assert_array_equal(buffer.rewards[rows], buffer.observations[rows, 1] + 1)


def test_an_on_policy_agent_is_told_to_collect():
    with pytest.raises(sm.InputError, match="collect"):
        sm.load_buffer(A2C("MlpPolicy", "CartPole-v1"))


def test_an_mdp_is_refused_beside_a_buffer_without_states(cartpole):
    with pytest.raises(sm.InputError, match="no states"):
        ScoreCallback(mdp=sm.load_mdp("FrozenLake-v1"), buffer=cartpole)
