import gymnasium as gym
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from stable_baselines3 import SAC
from stable_baselines3.common.buffers import NStepReplayBuffer
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.type_aliases import ReplayBufferSamples
from torch import nn

from statemetric.agents.batched import RunBatch
from statemetric.agents.observations import ObservationTransform
from statemetric.agents.replay import NStepReplay
from statemetric.agents.sac import LockstepSACs
from statemetric.agents.sac_update import BatchedSACs, SACSettings, Sample

SETTINGS = SACSettings(steps=300, hidden=16, batch=32, warmup=40)
CUDA = pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="GPU"))


class Aim(gym.Env):
    """The first action should be the observation, in a box that is far from [-1, 1]."""

    observation_space = gym.spaces.Box(4, 6, (3,))
    action_space = gym.spaces.Box(np.float32([3, -1]), np.float32([7, 0]))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.shown = self.np_random.uniform(4, 6, 3).astype(np.float32)
        return self.shown, {}

    def step(self, action):
        assert action in self.action_space
        reward = -abs(float(action[0] - self.shown[0]))
        return self.reset()[0], reward, True, False, {}


def peer_of(s):
    def units():
        return nn.Sequential(nn.LayerNorm(s.hidden, elementwise_affine=False), nn.ReLU())

    policy = {"net_arch": [s.hidden] * 2, "n_critics": s.critics}
    peer = SAC(
        "MlpPolicy",
        Aim(),
        s.rate,
        buffer_size=1,
        tau=s.tau,
        ent_coef=f"auto_{s.temperature}",
        target_entropy=2 * s.target_entropy,
        policy_kwargs=policy | ({"activation_fn": units} if s.layer_norm else {}),
        device="cpu",
    )
    peer.set_logger(Logger(None, []))
    return peer


def paired_weights(ours, peer, run, runs):
    """Views of one run's weights, each with Stable-Baselines3's own."""
    *hidden, head = ours.actor.layers
    actor = [*hidden, *zip(*(part.chunk(2, 2) for part in head), strict=True)]
    networks = [(actor, run, peer.actor)]
    for weights, critics in (
        (ours.critics.weights, peer.critic),
        (ours.target_weights, peer.critic_target),
    ):
        layers = ours.critics.views(weights)[0]
        networks += [(layers, i * runs + run, q) for i, q in enumerate(critics.q_networks)]
    yield ours.log_temperature[run, 0], peer.log_ent_coef.data
    for layers, member, module in networks:
        views = (x for weight, bias in layers for x in (weight[member].T, bias[member, 0]))
        yield from zip(views, (p.data for p in module.parameters()), strict=True)


@pytest.mark.parametrize("device", ["cpu", CUDA])
@pytest.mark.parametrize(("layer_norm", "critics"), [(False, 2), (True, 2), (True, 1)])
def test_the_updates_are_those_of_stable_baselines3(layer_norm, critics, device, monkeypatch):
    s = SETTINGS._replace(layer_norm=layer_norm, critics=critics, device=device)
    ours = BatchedSACs(3, 2, s, [np.random.default_rng(seed) for seed in range(3)])
    ours.actor.layers[-1].bias[..., -1] = 2  # about half of these log deviations are clamped
    ours.actor.layers[-1].bias[..., -2] = -1
    peer, generator = peer_of(s), torch.Generator().manual_seed(0)
    pairs = list(paired_weights(ours, peer, 1, 3))
    start = [theirs.copy_(own).clone() for own, theirs in pairs]
    for _ in range(15):
        shapes = (64, 3), (32, 2), (32, 1), (32, 1), (64, 2)
        sample = Sample(*(torch.randn(3, *shape, generator=generator) for shape in shapes))
        sample.discounts.copy_(0.9 * (sample.discounts > -1))
        sample.noise[..., 1] *= 0.1  # where tanh saturates, its slope is all rounding error
        ours.update(Sample(*(x.to(device) for x in sample)), s.rate)
        states, actions, returns, discounts, noise = (x[1] for x in sample)
        batch = ReplayBufferSamples(states[:32], actions, states[32:], 0, returns, discounts)
        draws = iter(noise.chunk(2))
        monkeypatch.setattr(peer.replay_buffer, "sample", lambda *_, b=batch, **__: b)
        monkeypatch.setattr(
            torch.distributions.Normal, "rsample", lambda d, e=draws: d.loc + d.scale * next(e)
        )
        peer.train(1, s.batch)
    for (own, theirs), first in zip(pairs, start, strict=True):
        assert_allclose(own.cpu(), theirs, atol=2e-5)
        assert (theirs - first).abs().max() > 1e-4


@pytest.mark.parametrize("steps", [20, 75])
def test_n_step_returns_are_those_of_stable_baselines3(steps):
    rng, ours = np.random.default_rng(0), NStepReplay(2, 30, 3, 2, 0.9, 3)
    peer = NStepReplayBuffer(30, Aim.observation_space, Aim.action_space, "cpu", gamma=0.9)
    for _ in range(steps):
        step = [rng.normal(size=shape) for shape in ((2, 3), (2, 3), (2, 2), 2)]
        terminated, truncated = (draw := rng.random(2)) < 0.15, draw > 0.85
        ours.add(*step, terminated, over := terminated | truncated)
        peer.add(*(x[1] for x in step), over[1], [{"TimeLimit.truncated": truncated[1]}])
    slots = np.arange(len(ours))
    found, b = ours.sample(np.stack([slots, slots])), peer._get_samples(slots)
    states = torch.cat([b.observations, b.next_observations])
    wanted = states, b.actions, b.rewards, b.discounts * (1 - b.dones)
    for own, theirs in zip(found, wanted, strict=True):
        assert_allclose(own[1], theirs, atol=1e-6)


def test_a_run_learns_in_company_and_with_pauses_as_it_does_alone():
    together, alone = (
        LockstepSACs(
            RunBatch([Aim() for _ in seeds], seeds, ObservationTransform(np.asarray), 200),
            SETTINGS._replace(rate=0.01),
        )
        for seeds in ([3, 4], [4])
    )
    together.advance(33)
    for learners in (together, alone):
        learners.advance(60)
    shown = np.float32([[4.2, 5, 5], [5.8, 5, 5]])
    early = alone.greedy(0)
    assert_allclose(together.greedy(1)(shown[0]), before := early(shown[0]), atol=1e-3)
    alone.advance(300)
    assert_allclose([alone.greedy(0)(own)[0] for own in shown], shown[:, 0], atol=0.2)
    assert (early(shown[0]) == before).all()
