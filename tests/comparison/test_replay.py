"""The control whose agents start with the buffer in their replay."""

from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
from numpy.testing import assert_allclose

import statemetric as sm
from statemetric.agents.batched import RunBatch
from statemetric.agents.choice import Wanted, untuned_agent
from statemetric.agents.dqn import DQNAgent, LockstepDQNs
from statemetric.agents.observations import ObservationTransform, Representation
from statemetric.agents.protocol import Problem
from statemetric.agents.replay import last_transitions
from statemetric.agents.sac import LockstepSACs
from statemetric.agents.sac_update import SACSettings
from statemetric.agents.settings import DQNSettings
from statemetric.comparison.environment import open_task

pytestmark = pytest.mark.filterwarnings("ignore::statemetric.Notice")
TINY = {"seeds": 1, "agents": 2, "workers": 1, "train_steps": 1}


def lock(length=15):
    """One of three actions moves on, the others lead back; only the last step pays."""
    transitions, rewards = np.zeros((length + 1, 3, length + 1)), np.zeros((length + 1, 3))
    transitions[:length, :, 0] = transitions[length, :, length] = 1
    for state in range(length):
        transitions[state, state % 3] = np.eye(length + 1)[state + 1]
    rewards[length - 1, (length - 1) % 3] = 1
    return replace(sm.MDP.from_arrays(transitions, rewards), start=np.eye(length + 1)[0])


def test_agents_learn_from_the_buffer_what_they_would_never_find():
    env = sm.make_env(lock(), env_args={"max_episode_steps": 15})
    budget = {"steps": 2000, "agent_steps": 6000, "exploring_starts": True}
    methods = sm.compare(env, ["raw", "raw-replay"], **budget, **TINY).methods
    assert methods["raw-replay"]["return"] >= methods["raw"]["return"] + 0.5
    assert "replayed" in methods["raw-replay"]["experience"]
    asked = sm.compare(env, ["raw", "raw-replay"], replay=True, **budget, **TINY)
    assert asked.methods["raw"]["curves"] == methods["raw-replay"]["curves"]
    assert "same as raw" in asked.skipped["raw-replay"]


def test_so_do_agents_in_lockstep():
    env = sm.make_env(lock(), env_args={"max_episode_steps": 15})
    task, buffer = open_task(env, None, 0), sm.collect(env, 2000, exploring_starts=True)
    usual = untuned_agent(task, buffer, 1, Wanted(1400))
    encode = sm.train_encoder(buffer, "raw").encode
    agent, sample = DQNAgent(usual.eval_steps, 2, usual.settings), encode(buffer.observations)
    without, given = (
        agent.learn(Problem(task, Representation(encode, replay=b), sample, 0)).returns[:, -1]
        for b in (None, buffer)
    )
    assert given.mean() >= without.mean() + 0.5


def test_own_steps_follow_the_given_ones_in_the_replay(cartpole):
    transform, s = ObservationTransform(np.asarray), DQNSettings(steps=50, capacity=350)
    replay = last_transitions(cartpole, transform, 300)
    agents = LockstepDQNs(RunBatch([gym.make("CartPole-v1")], [0], transform, 350, replay), s)
    agents.advance(50)
    obs, next_obs, terminated = (
        agents.dqns.obs[0],
        agents.dqns.next_obs[0],
        agents.dqns.discounts[0] == 0,
    )
    assert_allclose(next_obs[299, :-1], cartpole.observations[-1])
    assert_allclose(next_obs[:, 0], obs[:, 0] + 0.02 * obs[:, 1], atol=1e-6)
    assert ((next_obs[:, 1] > obs[:, 1]) == agents.dqns.actions[0]).all()
    assert (terminated == (np.abs(next_obs[:, 2]) > np.radians(12))).all()


def test_sac_holds_the_actions_on_its_own_scale():
    buffer, transform = sm.collect("Pendulum-v1", 50), ObservationTransform(np.asarray)
    replay = last_transitions(buffer, transform, 50)
    batch = RunBatch([gym.make("Pendulum-v1")], [0], transform, 100, replay)
    held = LockstepSACs(batch, SACSettings()).replay
    assert len(held) == 50
    assert_allclose(held.actions[0, :50], buffer.actions[:50] / 2, atol=1e-6)


def test_a_buffer_of_other_actions_is_left_out(cartpole):
    other = replace(cartpole, actions=cartpole.actions + 1)
    result = sm.compare("CartPole-v1", ["raw", "raw-replay"], buffer=other, agent_steps=50, **TINY)
    assert "actions are not those of" in result.skipped["raw-replay"]


def test_a_minatar_game_runs_by_its_id():
    result = sm.compare("MinAtar/Breakout-v1", ["raw", "raw-replay"], steps=200, **TINY)
    assert len(result.methods) == 2
