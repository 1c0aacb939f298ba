import re
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sb3_contrib import RecurrentPPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize
from torch import nn

import statemetric as sm
from statemetric.encoders.networks import seeded
from statemetric.encoders.recurrent import untrained
from statemetric.sb3 import ScoreCallback, agent_encoder
from statemetric.scores.controls import against_untrained

SMALL = {"n_steps": 16, "batch_size": 16, "n_epochs": 1, "seed": 0}
NETWORK = {"lstm_hidden_size": 6, "n_lstm_layers": 2, "net_arch": [5]}


@pytest.fixture(scope="module")
def buffer(cartpole):
    return cartpole.subset(slice(150))


def episodes(buffer):
    return torch.tensor(buffer.observations).tensor_split(
        np.flatnonzero(buffer.episode_starts)[1:].tolist()
    )


class Clean(nn.Module):
    """Called as CleanRL's LSTM agents are: on steps by environments, flattened, with dones."""

    def __init__(self):
        super().__init__()
        self.network = nn.Sequential(nn.Linear(4, 5), nn.Tanh())
        self.lstm, self.actor, self.critic = nn.LSTM(5, 6), nn.Linear(6, 2), nn.Linear(6, 1)

    def get_states(self, x, lstm_state, done):
        n, outputs = lstm_state[0].shape[1], []
        for own, ended in zip(self.network(x / 2).view(-1, n, 5), done.view(-1, n, 1), strict=True):
            output, lstm_state = self.lstm(own[None], [(1.0 - ended) * s for s in lstm_state])
            outputs.append(output[0])
        return torch.cat(outputs), lstm_state

    def get_action_and_value(self, x, lstm_state, done, action=None):
        hidden, lstm_state = self.get_states(x, lstm_state, done)
        action = torch.distributions.Categorical(logits=self.actor(hidden)).sample()
        return action, None, None, self.critic(hidden), lstm_state


class Cell(nn.Module):
    """No layer of torch's, and a learned first state."""

    def __init__(self):
        super().__init__()
        self.weight, self.first = nn.Parameter(torch.randn(7, 3)), nn.Parameter(torch.randn(3))

    def initial_state(self, n):
        return self.first.expand(n, 3)

    def forward(self, obs, state):
        state = (torch.cat([obs, state], 1) @ self.weight).tanh()
        return 2 * state, state


class Masked(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell = nn.GRUCell(4, 3)

    def forward(self, inputs, rnn_hxs, masks):
        return 2 * (rnn_hxs := self.cell(inputs, rnn_hxs * masks)), rnn_hxs


class Unnamed(Masked):
    def forward(self, x, s=None):
        return (s := self.cell(x, s)), s


class Sequences(nn.Module):
    def __init__(self, after=lambda x: x):
        super().__init__()
        self.gru, self.after = nn.GRU(4, 3, batch_first=True), after

    def forward(self, x):
        return self.after(self.gru(x)[0])


class Keeping(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell, self.kept = nn.LSTMCell(4, 3), None

    def forward(self, x):
        self.kept = self.cell(x, self.kept)
        return self.kept[0]


def stepwise(step, state):
    def run(episode):
        own = state
        for obs in episode:
            output, own = step(obs[None], own)
            yield output

    return lambda episode: torch.cat([*run(episode)])


def keeping(module, episode):
    module.kept = None
    return torch.cat([module(obs[None]) for obs in episode])


MODULES = {
    "LSTM": (lambda: nn.LSTM(4, 3, 2), lambda m, e: m(e)[0]),
    "batch first": (lambda: nn.GRU(4, 3, batch_first=True), lambda m, e: m(e)[0]),
    "LSTMCell": (
        lambda: nn.LSTMCell(4, 3),
        lambda m, e: stepwise(lambda x, s: (m(x, s)[0], m(x, s)), None)(e),
    ),
    "own cell": (Cell, lambda m, e: stepwise(m, m.first[None])(e)),
    "masks": (Masked, lambda m, e: stepwise(lambda x, s: m(x, s, 1), torch.zeros(1, 3))(e)),
    "odd name": (Unnamed, lambda m, e: stepwise(m, None)(e)),
    "sequences": (Sequences, lambda m, e: m(e[None])[0]),
    "kept inside": (Keeping, keeping),
}


@pytest.mark.parametrize("kind", MODULES)
def test_a_module_gives_its_own_forward_pass_of_each_episode(buffer, kind):
    make, run = MODULES[kind]
    with seeded(0), torch.no_grad():
        module = make()
        expected = torch.cat([run(module, episode) for episode in episodes(buffer)])
    kept = getattr(module, "kept", None)
    assert_allclose(sm.layer_encoder(module)(buffer), expected, atol=1e-5)
    assert getattr(module, "kept", None) is kept
    pairs = zip(module.parameters(), untrained(module, 1).parameters(), strict=True)
    assert not any(torch.equal(*pair) for pair in pairs if pair[0].numel() > 3)


def test_an_agent_of_cleanrl_gives_the_states_that_it_trains_on(buffer):
    agent, x = Clean(), torch.tensor(buffer.observations)
    done, zeros = torch.tensor(buffer.episode_starts).float(), torch.zeros(2, 1, 1, 6)
    expected, before = agent.get_states(x, zeros, done)[0].detach(), torch.get_rng_state()
    for layer in (None, "lstm"):
        assert_allclose(sm.layer_encoder(agent, layer)(buffer), expected, atol=1e-6)
    assert torch.equal(before, torch.get_rng_state())
    found = sm.inspect({"a": agent, "b": sm.layer_encoder(agent)}, buffer, "all").scores
    assert list(found["a"]) == list(found["a (untrained)"]) == ["network.1", "lstm"]
    assert found["a"]["lstm"] == found["b"][None] != found["b (untrained)"][None]


def test_what_cannot_be_followed_is_refused_and_a_text_reader_is_not_recurrent(buffer):
    class Reading(Sequences):
        def forward(self, x):
            return self.gru(x[:, None].expand(-1, 2, 4))[0][:, -1]

    assert list(sm.inspect({"a": Reading()}, buffer).scores) == ["a"]
    for module in (
        Sequences(lambda x: x.cumsum(1)),
        nn.GRU(4, 3, bidirectional=True),
        nn.GRU(9, 3),
    ):
        with pytest.raises(sm.InputError, match="cannot be run step by step"):
            sm.inspect(module, buffer)
    for rows in (buffer.observations, replace(buffer, episode_starts=None)):
        with pytest.raises(sm.InputError, match="Buffer with episode_starts"):
            sm.inspect(Clean(), rows)


def test_recurrent_ppo_gives_the_states_that_it_had_while_it_acted(cli):
    env = VecNormalize(make_vec_env("CartPole-v1", seed=0))
    agent = RecurrentPPO("MlpLstmPolicy", VecFrameStack(env, 2), policy_kwargs=NETWORK, **SMALL)
    agent.learn(16).save("agent.zip")
    env.training, obs, state, done, rows = False, agent.env.reset(), None, [True], []
    for _ in range(70):
        action, state = agent.predict(obs, state, np.array(done))
        rows.append((env.get_original_obs()[0], done[0], state[0][-1, 0]))
        obs, _, done, _ = agent.env.step(action)
    seen, starts, hidden = map(np.array, zip(*rows, strict=True))
    assert starts.sum() > 1
    (buffer := sm.Buffer(seen, starts)).save("buffer.npz")
    assert_allclose(agent_encoder(agent, "lstm_actor")(buffer), hidden, atol=1e-6)
    last = agent.policy.mlp_extractor.policy_net(torch.tensor(hidden)).detach()
    assert_allclose(agent_encoder(agent)(buffer), last, atol=1e-6)

    env.save("vecnormalize.pkl")
    options = "--unpickle", "--buffer", "buffer.npz", "--layer", "lstm_actor"
    own, control = cli.json("inspect", "agent.zip", *options)["rows"]
    expected = sm.score(hidden)["health"]["effective_rank"]
    assert own["effective_rank"] == pytest.approx(expected, 1e-4) != control["effective_rank"]
    assert control["subject"] == "agent.zip (untrained)"


def test_the_callback_follows_episodes_beside_a_control_and_changes_nothing():
    def trained(callback):
        env = gym.make("FrozenLake-v1")
        agent = RecurrentPPO("MlpLstmPolicy", env, policy_kwargs=NETWORK, **SMALL)
        return torch.nn.utils.parameters_to_vector(agent.learn(32, callback).policy.parameters())

    callback = ScoreCallback("lstm_actor", 32)
    with pytest.warns(sm.Notice, match="lstm_actor .* its untrained copy"):
        assert_array_equal(trained(callback).detach(), trained(None).detach())
    [(_, scores)] = callback.history
    assert scores["rows"] > 16  # more histories than states
    assert scores["health"] != callback.untrained["health"]


def test_a_run_has_one_control_which_is_never_advised(buffer):
    buffer = replace(buffer, factors=buffer.observations)
    ours = sm.train_encoder(buffer, "random", memory=True, latents=8)
    with seeded(0):
        result = sm.inspect({"10": nn.GRU(4, 16), "20": nn.GRU(4, 16), "ours": ours}, buffer)
    assert list(result.scores) == ["10", "20", "20 (untrained)", "ours", "ours (untrained)"]
    assert result.scores["ours"][None]["health"] == sm.score(ours.encode(buffer))["health"]
    assert "untrained" not in (result.advice or "")
    assert any(re.match("step 20 .* its untrained copy in the factor", s) for s in result.findings)


def test_the_finding_names_the_scores_that_training_raised():
    def scores(belief, reward):
        return {"probes": {"belief": {"linear": belief}, "reward": {"linear": reward}}}

    assert against_untrained("A", scores(0.9, 0.52), scores(0.4, 0.5)) == (
        "A is ahead of its untrained copy in the belief probe (0.90 against 0.40), "
        "but not in the reward probe (0.52 against 0.50)."
    )
    level = against_untrained("A", scores(1, 0.52), scores(1, 0.5))
    assert level.endswith(
        "(0.52 against 0.50). So these scores do not show whether it has learned."
    )
