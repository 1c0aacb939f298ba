from concurrent.futures import ThreadPoolExecutor

import gymnasium as gym
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import statemetric as sm
from statemetric.agents import kernel
from statemetric.agents.compiled import CompiledDQN
from statemetric.agents.plain import Learner, PlainDQN
from statemetric.agents.settings import UNITS, BisimulationLoss, DQNSettings
from statemetric.mdp.values import optimal_q, policy_return

MDP = sm.load_mdp("statemetric/Gridworld-v0", env_args={"encoding": "O", "modified": True})
SETTINGS = DQNSettings(steps=15_000, hidden=20, gamma=0.85)


@pytest.mark.parametrize("units", UNITS)
@pytest.mark.parametrize("variant", ["plain", "frozen", "with the loss"])
def test_both_trainers_make_the_same_updates_from_the_same_batches(variant, units):
    s, o, inputs = SETTINGS._replace(frozen=variant == "frozen"), MDP.outcomes, MDP.observations
    distances = 5 * sm.bisimulation_metric(MDP).distances
    loss, rng = BisimulationLoss(distances, states=180), np.random.default_rng(0)
    compiled = CompiledDQN(MDP, inputs, 100, s, 0, loss, units=units)
    start, plain = compiled.weights, Learner(compiled.weights, s, units)
    extra = variant == "with the loss"
    parts = compiled.tables, compiled.learner, compiled.settings
    for update in range(30):
        if update % 10 == 0:
            kernel.update_target(*parts[:2])
            plain.update_target()
        rows = rng.integers(len(o.choice), size=s.batch)
        states, actions = np.divmod(o.choice[rows], 2)
        for transition in zip(states, actions, rows, strict=True):
            kernel.add_td_gradient(*parts, *transition)
        if extra:
            kernel.add_bisimulation_gradient(*parts, compiled.auxiliary, 0.7)
        kernel.adam_step(*parts, s.rate)
        plain.update(
            inputs[states],
            actions,
            o.reward[rows].astype(np.float32),
            inputs[o.next_state[rows]],
            o.terminated[rows],
            s.rate,
            0.7 * plain.bisimulation_term(inputs, distances) if extra else None,
        )
    for ours, theirs in zip(compiled.weights, plain.weights, strict=True):
        assert_allclose(ours, theirs, atol=2e-5)
    assert np.abs(compiled.weights.second - start.second).max() > 0.01
    assert np.array_equal(compiled.weights.first, start.first) == s.frozen


def test_a_run_depends_on_neither_threads_nor_pauses_and_finds_q_star():
    alone, together = (
        [CompiledDQN(MDP, MDP.observations, 100, SETTINGS, seed) for seed in range(3)]
        for _ in range(2)
    )
    together[0].advance(777)
    for agents, threads in ((alone, 1), (together, 3)):
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(lambda agent: agent.advance(SETTINGS.steps), agents))
    for first, second in zip(alone, together, strict=True):
        assert_array_equal(first.values(), second.values())
        assert np.abs(first.values() - optimal_q(MDP, 0.85))[MDP.live].mean() < 0.03


def test_the_compiled_tanh_is_numpys_where_units_saturate_too():
    agent = CompiledDQN(MDP, 40 * MDP.observations, 100, SETTINGS, 0, units="tanh")
    kernel.update_target(agent.tables, agent.learner)
    assert np.abs(agent.hidden()).max() == 1
    assert_allclose(agent.learner.target_values, agent.values().max(1), atol=2e-6)


def test_by_episode_the_target_stands_still_until_its_episode_begins():
    s = SETTINGS._replace(steps=40, warmup=1, target_every=10)
    compiled = CompiledDQN(MDP, MDP.observations, 100, s, 0, by_episode=True)
    env, codes = gym.make("statemetric/Gridworld-v0"), np.eye(36, dtype=np.float32)
    plain = PlainDQN(env, codes.__getitem__, s, 0, by_episode=True)
    for agent, target in (
        (compiled, lambda: compiled.learner.target_values.copy()),
        (plain, lambda: plain.learner._target.values(codes).max(1)),
    ):
        agent.advance(10)
        first, tenth = target(), agent.weights.copy()
        agent.advance(20)
        assert len(agent.returns) == 20 < agent.step
        inputs = MDP.observations if agent is compiled else codes
        assert_allclose(target(), tenth.values(inputs).max(1), atol=1e-6)
        assert np.abs(target() - first).max() > 0.01


def test_compiled_episodes_follow_the_model():
    agent = CompiledDQN(MDP, MDP.observations, 8, SETTINGS._replace(warmup=10**6), 0)
    agent.advance(10_000)
    assert agent.returns.mean() == pytest.approx(policy_return(MDP, MDP.available / 2, 8), abs=0.04)


def test_the_plain_trainer_solves_gridworld():
    env, codes = gym.make("statemetric/Gridworld-v0"), np.eye(36, dtype=np.float32)
    agent = PlainDQN(
        env, codes.__getitem__, DQNSettings(steps=3000, gamma=0.85, target_every=100, rate=3e-3), 0
    )
    agent.advance(3000)
    assert policy_return(sm.load_mdp(env), np.array([agent.act(s) for s in range(36)]), 100) > 0.9
