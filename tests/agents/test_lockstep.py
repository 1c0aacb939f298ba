import gymnasium as gym
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import statemetric as sm
from statemetric.agents import dense
from statemetric.agents.batched import RunBatch
from statemetric.agents.dqn import LockstepDQNs
from statemetric.agents.evaluation import episode_returns
from statemetric.agents.observations import ObservationTransform
from statemetric.agents.plain import Learner
from statemetric.agents.settings import DQNSettings
from statemetric.encoders.quick import quick_encode

SETTINGS = DQNSettings(steps=600, hidden=20, batch=16, warmup=50, update_every=2, target_every=40)


def agents(seeds, make=lambda: gym.make("CartPole-v1", max_episode_steps=15), encode=np.asarray):
    return LockstepDQNs(
        RunBatch([make() for _ in seeds], seeds, ObservationTransform(encode), 600), SETTINGS
    )


@pytest.mark.parametrize("hidden", [1, 20])
def test_the_compiled_update_is_torchs(hidden):
    s, rng = SETTINGS._replace(hidden=hidden), np.random.default_rng(0)
    dqns = dense.BatchedDQNs.of(5, 3, s, [1, 2])
    for replay in (dqns.obs, dqns.next_obs):
        replay[..., :-1], replay[..., -1] = rng.normal(size=(2, 600, 5)), 1
    dqns.actions[:], dqns.rewards[:] = rng.integers(3, size=(2, 600)), rng.normal(size=(2, 600))
    dqns.discounts[:] = s.gamma * (rng.random((2, 600)) > 0.2)
    start = dqns.views(1, hidden).copy()
    reference = Learner(start.copy(), s)
    for count in range(1, 41):
        if count % 10 == 1:
            dqns.targets[:] = dqns.weights
            reference.update_target()
        slots = rng.integers(600, size=s.batch)
        dense.update(dqns, s, 1, slots, count, 0.01)
        obs, next_obs = dqns.obs[1, slots, :-1], dqns.next_obs[1, slots, :-1]
        reference.update(
            obs,
            dqns.actions[1, slots],
            dqns.rewards[1, slots],
            next_obs,
            dqns.discounts[1, slots] == 0,
            0.01,
        )
    for ours, theirs, first in zip(dqns.views(1, hidden), reference.weights, start, strict=True):
        assert_allclose(ours, theirs, atol=5e-5)
        assert np.abs(ours - first).max() > 0.01


def test_an_agent_learns_in_company_and_with_pauses_as_it_does_alone():
    calls = []
    together, alone = agents([3, 4, 5], encode=lambda batch: calls.append(1) or batch), agents([4])
    together.advance(123)
    for dqns in (together, alone):
        dqns.advance(600)
    assert_array_equal(together.dqns.weights[1], alone.dqns.weights[0])
    assert len(calls) == 601


class ReusesItsArray(gym.ObservationWrapper):
    shown = np.zeros(4, np.float32)

    def observation(self, observation):
        self.shown[:] = observation
        return self.shown


def test_the_replay_holds_last_observations_and_no_step_across_a_reset():
    learners = agents([0], lambda: ReusesItsArray(gym.make("CartPole-v1", max_episode_steps=15)))
    learners.advance(600)
    obs, next_obs, terminated = (
        learners.dqns.obs[0],
        learners.dqns.next_obs[0],
        learners.dqns.discounts[0] == 0,
    )
    assert_allclose(next_obs[:, 0], obs[:, 0] + 0.02 * obs[:, 1], atol=1e-6)
    assert_array_equal(terminated, np.abs(next_obs[:, 2]) > np.radians(12))
    assert 0 < terminated.sum() < (obs[1:] != next_obs[:-1]).any(1).sum()


class Counts(gym.Env):
    """It shows the step's number, and pays that much."""

    observation_space, action_space = gym.spaces.Box(0, 9, (1,)), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.age = 0
        return np.float32([0]), {}

    def step(self, action):
        self.age += 1
        return np.float32([self.age]), float(self.age), False, self.age == 7, {}


def test_n_step_returns_stop_before_an_exploratory_action_and_at_an_episodes_end():
    s = SETTINGS._replace(n_step=3, gamma=0.5, warmup=600)
    learners = LockstepDQNs(RunBatch([Counts()], [0], ObservationTransform(np.asarray), 600), s)
    learners.advance(70)
    dqns = learners.dqns
    greedy = learners.weights()[0].greedy(dqns.obs[0, :, :1]) == dqns.actions[0]
    for slot in range(70):
        age, n = slot % 7, 1
        while n < 3 and age + n < 7 and greedy[slot + n]:
            n += 1
        assert (dqns.next_obs[0, slot, 0], dqns.discounts[0, slot]) == (age + n, 0.5**n)
        assert dqns.rewards[0, slot] == sum(0.5**k * (age + k + 1) for k in range(n))
    assert {*dqns.discounts[0, :70]} == {0.5, 0.25, 0.125}


def test_more_policies_than_environments_each_get_an_episode():
    envs = [gym.make("CliffWalking-v1", max_episode_steps=5) for _ in range(2)]
    up, right = (lambda _: 0), (lambda _: 1)
    returns = episode_returns(
        envs, ObservationTransform(lambda s: s[:, None]), [up, right, right, up, up], [0, 1]
    )
    assert returns.tolist() == [-5, -500, -500, -5, -5]


@pytest.mark.parametrize("method", ["raw", "beta-vae", "dbc", "dqn"])
def test_the_quick_way_to_encode_gives_the_encoders_latents(cartpole, squares, method):
    for buffer in (cartpole, squares):
        encoder = sm.train_encoder(buffer, method, **{} if method == "raw" else {"steps": 2})
        seen = buffer.observations[:8]
        assert_allclose(quick_encode(encoder)(seen), encoder.encode(seen), atol=1e-5)
