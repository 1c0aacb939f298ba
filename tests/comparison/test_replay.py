"""The control whose agents start with the buffer in their replay."""

from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
from numpy.testing import assert_allclose

import statemetric as sm
from statemetric.agents.lockstep import LockstepDQNs
from statemetric.agents.past import latest_steps
from statemetric.agents.sac import SETTINGS, SoftActorCritics
from statemetric.agents.senses import Encoded
from statemetric.agents.settings import DQNSettings
from statemetric.comparison.calibration import usual_judge
from statemetric.comparison.judge import curves_in_env
from statemetric.comparison.task import open_task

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
    rows = sm.compare(env, ["raw", "raw-replay"], **budget, **TINY).methods
    assert rows["raw-replay"]["return"] >= rows["raw"]["return"] + 0.5
    assert "replayed" in rows["raw-replay"]["experience"]


def test_so_do_agents_in_lockstep():
    env = sm.make_env(lock(), env_args={"max_episode_steps": 15})
    task, buffer = open_task(env, None, 0), sm.collect(env, 2000, exploring_starts=True)
    judge, encode = usual_judge(task, buffer, 1, 1400), sm.train_encoder(buffer, "raw").encode
    sample, judge = encode(buffer.observations), replace(judge, agents=2)
    without, given = (
        curves_in_env(task, judge, encode, sample, 0, replayed=b)[:, -1] for b in (None, buffer)
    )
    assert given.mean() >= without.mean() + 0.5


def test_own_steps_follow_the_given_ones_in_the_replay(cartpole):
    senses, s = Encoded(np.asarray), DQNSettings(steps=50, capacity=350)
    past = latest_steps(cartpole, senses, 300)
    agents = LockstepDQNs([gym.make("CartPole-v1")], senses, s, [0], past)
    agents.advance(50)
    before, after, ended = agents.team.before[0], agents.team.after[0], agents.team.ended[0]
    assert_allclose(after[299, :-1], cartpole.observations[-1])
    assert_allclose(after[:, 0], before[:, 0] + 0.02 * before[:, 1], atol=1e-6)
    assert ((after[:, 1] > before[:, 1]) == agents.team.actions[0]).all()
    assert (ended == (np.abs(after[:, 2]) > np.radians(12))).all()


def test_sac_holds_the_actions_on_its_own_scale():
    buffer, senses = sm.collect("Pendulum-v1", 50), Encoded(np.asarray)
    past = latest_steps(buffer, senses, 50)
    [model] = SoftActorCritics([gym.make("Pendulum-v1")], senses, SETTINGS, [0], past)._models
    assert model.replay_buffer.size() == 50
    assert_allclose(model.replay_buffer.actions[:50, 0], buffer.actions[:50] / 2, atol=1e-6)


def test_a_buffer_of_other_actions_is_left_out(cartpole):
    other = replace(cartpole, actions=cartpole.actions + 1)
    result = sm.compare("CartPole-v1", ["raw", "raw-replay"], buffer=other, agent_steps=50, **TINY)
    assert "actions are not those of" in result.skipped["raw-replay"]


def test_a_minatar_game_runs_by_its_id():
    result = sm.compare("MinAtar/Breakout-v1", ["raw", "raw-replay"], steps=200, **TINY)
    assert len(result.methods) == 2
