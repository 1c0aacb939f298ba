from itertools import pairwise

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from gymnasium.vector import AutoresetMode
from numpy.testing import assert_allclose
from stable_baselines3 import DQN, PPO, SAC
from stable_baselines3.common.env_util import make_vec_env
from torch import nn

import statemetric as sm
from statemetric.encoders.live import LiveLayer
from statemetric.experiments.auxiliary import METHODS
from statemetric.sb3 import AuxiliaryCallback, agent_encoder


def q_network():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return nn.Sequential(nn.Linear(4, 16), nn.ReLU(inplace=True), nn.Linear(16, 2))


def shown(auxiliary, buffer):
    for i in np.flatnonzero(buffer.steps_left):
        step = buffer.actions[i], buffer.rewards[i], buffer.observations[i + 1]
        auxiliary.observe(
            buffer.observations[i], *step, buffer.terminations[i], buffer.steps_left[i] == 1
        )
    return auxiliary


@pytest.mark.parametrize("method", METHODS)
def test_a_method_trains_the_hidden_layer_and_disturbs_nothing_else(cartpole, method):
    network, start, random = q_network(), q_network(), torch.get_rng_state()
    pending = network[0].weight.grad = torch.ones(16, 4)
    auxiliary = shown(sm.Auxiliary(method, network, gym.make("CartPole-v1"), every=32), cartpole)
    assert auxiliary._trainer.step == (600 - 256) // 32
    assert not torch.equal(network[0].weight, start[0].weight)
    assert torch.equal(network[2].weight, start[2].weight)
    assert network[0].weight.grad is pending
    assert torch.equal(pending, torch.ones(16, 4))
    assert torch.equal(random, torch.get_rng_state())


@pytest.mark.parametrize("host", [DQN, PPO])
def test_the_callback_raises_its_own_score(cartpole, host):
    """The untrained layer already follows the observations, so the score to raise is time's."""

    def score(callback):
        agent = host("MlpPolicy", "CartPole-v1", seed=0, **{"n_steps": 128} if host is PPO else {})
        latents = agent_encoder(agent.learn(700, callback))(cartpole.observations)
        return sm.score(latents, buffer=cartpole, norm="l1")["temporal"]["spearman"]

    assert score(AuxiliaryCallback("beta-tvae", every=2, rate=3e-3, window=16)) > score(None) + 0.02


def follows_cartpole(buffer):
    """Each step moves the cart by its velocity, which no step across a reset does."""
    rows, x = np.flatnonzero(buffer.steps_left), buffer.observations
    assert_allclose(x[rows + 1, 0], x[rows, 0] + 0.02 * x[rows, 1], atol=1e-6)
    assert np.array_equal(x[rows + 1, 1] > x[rows, 1], buffer.actions[rows] == 1)
    fallen = np.abs(x[rows + 1, 2]) > np.radians(12)
    assert fallen.any()
    assert np.array_equal(buffer.terminations[rows], fallen)


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_a_vector_environments_episodes_stay_apart(mode):
    envs = gym.vector.SyncVectorEnv([lambda: gym.make("CartPole-v1")] * 3, autoreset_mode=mode)
    auxiliary, rng = sm.Auxiliary("mico", q_network(), envs, every=None), np.random.default_rng(0)
    seen, _ = envs.reset(seed=0)
    for _ in range(100):
        actions = rng.integers(2, size=3)
        following, rewards, terminated, truncated, info = envs.step(actions)
        real = [
            last if last is not None else o
            for o, last in zip(following, info.get("final_obs", [None] * 3), strict=True)
        ]
        auxiliary.observe(seen, actions, rewards, real, terminated, truncated)
        seen = following
    follows_cartpole(auxiliary._buffer())


def test_the_callback_keeps_last_observations_and_tells_endings_from_time_outs():
    envs = make_vec_env("CartPole-v1", 2, seed=0, env_kwargs={"max_episode_steps": 15})
    PPO("MlpPolicy", envs, n_steps=64, n_epochs=1, seed=0).learn(
        256, callback := AuxiliaryCallback("dbc")
    )
    follows_cartpole(callback._auxiliary._buffer())


@pytest.mark.parametrize(
    ("policy", "env", "method"),
    [
        ("MlpPolicy", "FrozenLake-v1", "beta-vae"),
        ("MlpPolicy", "Pendulum-v1", "self-predictive"),
        ("CnnPolicy", "statemetric/XYSquares-v0", "ada-gvae"),
    ],
)
def test_categories_continuous_actions_and_images(policy, env, method):
    callback = AuxiliaryCallback(method, every=16, batch=8)
    PPO(policy, env, n_steps=96, batch_size=96, n_epochs=1, seed=0).learn(300, callback)
    assert callback.curve


def test_what_cannot_run_inside_an_agent_is_named():
    with pytest.raises(sm.InputError, match="needs a metric"):
        AuxiliaryCallback("learned-bisim")
    with pytest.raises(sm.InputError, match="Use controllable"):
        sm.Auxiliary("salient", q_network(), gym.make("CartPole-v1"))
    with pytest.raises(sm.InputError, match="Omit latents"):
        AuxiliaryCallback("mico", latents=32)
    with pytest.raises(sm.InputError, match="DQN, PPO and A2C"):
        SAC("MlpPolicy", "Pendulum-v1", buffer_size=10).learn(1, AuxiliaryCallback("mico"))
    with pytest.raises(sm.InputError, match="no layer named"):
        sm.Auxiliary("mico", q_network(), gym.make("CartPole-v1"), "torso")


def test_the_values_of_a_dueling_network_are_not_taken_for_its_layer(cartpole):
    class Dueling(nn.Module):
        def __init__(self):
            super().__init__()
            self.advantage, self.value = q_network(), nn.Linear(4, 1)

        def forward(self, x):
            return self.advantage(x) + self.value(x)

    with pytest.raises(sm.InputError, match=r"layer= which to train: advantage\.1"):
        shown(sm.Auxiliary("mico", Dueling(), gym.make("CartPole-v1")), cartpole)


@pytest.mark.parametrize(
    ("end", "width"),
    [([nn.Unflatten(1, (5, 2))], 16), ([nn.ReLU(inplace=True)], 10), ([nn.Tanh()], 10)],
)
def test_a_reshaped_head_is_not_the_layer_but_an_activation_is(end, width):
    network = nn.Sequential(*q_network()[:2], nn.Linear(16, 10), *end)
    assert LiveLayer(network, None, 2)(torch.ones(3, 4)).shape == (3, width)


def test_a_distribution_over_each_actions_returns_is_not_taken_for_the_layer():
    network = nn.Sequential(nn.Linear(4, 10), nn.Unflatten(1, (2, 5)), nn.Softmax(2))
    with pytest.raises(sm.InputError, match="layer= which to train"):
        LiveLayer(network, None, 2)(torch.ones(3, 4))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_the_agents_network_runs_in_its_own_precision(dtype):
    network, x = q_network().to(dtype), torch.linspace(-1, 1, 12).reshape(3, 4)
    with torch.autocast("cpu", torch.bfloat16):  # as the trainer does on a GPU
        found = LiveLayer(network, None)(x)
    assert torch.equal(found, network[:2](x.to(dtype)).float())


def test_the_autoreset_mode_is_the_instances_and_not_that_of_shared_metadata():
    envs = gym.vector.SyncVectorEnv([lambda: gym.make("CartPole-v1")])
    envs.metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}
    auxiliary, obs = sm.Auxiliary("mico", q_network(), envs), np.zeros((1, 4))
    for terminated in (True, False):
        auxiliary.observe(obs, [0], [1.0], obs, [terminated])
    assert auxiliary._seen == 1


@pytest.mark.parametrize(
    ("space", "action", "coded", "count"),
    [
        (Discrete(3, start=-1), 1, 2, 3),
        (MultiDiscrete([3, 4]), [2, 1], 9, 12),
        (MultiBinary(3), [1, 0, 1], 5, 8),
        (Tuple([Discrete(2), Discrete(3)]), (1, 2), 5, 6),
        (MultiBinary(9), [1] * 9, [0, 1] * 9, 0),
        (Dict(a=Discrete(2), b=Box(0, 9, (1,))), {"a": 1, "b": [3.0]}, [0, 1, 3], 0),
        (Box(0, 9, (1,)), [3.0], [3], 0),
    ],
)
def test_actions_are_coded_by_their_space_though_only_one_was_seen(space, action, coded, count):
    env, rng = gym.Env(), np.random.default_rng(0)
    env.observation_space, env.action_space = MultiDiscrete([5] * 4), space
    auxiliary = sm.Auxiliary("self-predictive", q_network(), env, every=None)
    for obs, next_obs in pairwise(rng.integers(5, size=(257, 4))):
        auxiliary.observe(obs, action, 0.0, next_obs, False)
    assert auxiliary.update()
    steps = auxiliary._steps(auxiliary._buffer())
    assert (steps.actions[0].tolist(), steps.n_actions) == (coded, count)
    assert auxiliary._trainer.objective.encoder.inputs.size == 20


def test_an_action_outside_the_space_is_refused():
    auxiliary = sm.Auxiliary("mico", q_network(), gym.make("CartPole-v1"))
    with pytest.raises(sm.InputError, match=r"not in Discrete\(2\)"):
        auxiliary.observe(np.zeros(4), 2, 0.0, np.zeros(4), False)
