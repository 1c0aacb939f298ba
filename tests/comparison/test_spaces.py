"""Discrete spaces of every kind, and environments in pixels."""

import json

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Dict, Discrete, MultiBinary, MultiDiscrete, Tuple, flatdim, flatten

import statemetric as sm
from statemetric.agents.replay import action_indices
from statemetric.buffers.observations import stack
from statemetric.comparison.environment import open_task
from statemetric.comparison.plan import Plan, collected
from statemetric.envs.spaces import member
from statemetric.identity import is_hashed_whole

pytestmark = pytest.mark.filterwarnings("ignore::statemetric.Notice")
TINY = {"steps": 150, "seeds": 1, "workers": 1, "train_steps": 1, "agents": 1}
SPACES = [
    MultiDiscrete([2, 2], start=[3, -1]),
    MultiBinary(2),
    Tuple([Discrete(2, start=1), MultiBinary(1)]),
    Dict(b=Discrete(2), a=MultiDiscrete([2])),
]


class Echo(gym.Env):
    """One step, which pays 1 if the action repeats the observation."""

    def __init__(self, space):
        self.observation_space = self.action_space = space

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.observation_space.seed(seed + 1)
        self.shown = self.observation_space.sample()
        return self.shown, {}

    def step(self, action):
        assert action in self.action_space
        given, wanted = (flatten(self.action_space, own) for own in (action, self.shown))
        return self.shown, float((given == wanted).all()), True, False, {}


@pytest.mark.parametrize("space", SPACES, ids=lambda space: type(space).__name__)
def test_the_dqn_learns_with_any_discrete_observations_and_actions(space):
    env = gym.wrappers.TimeLimit(Echo(space), 1)
    result = sm.compare(env, ["raw", "raw-replay"], agent_steps=600, **TINY)
    assert [method["return"] for method in result.methods.values()] == [1, 1]
    assert result.yardsticks["random_policy"] < 0.8
    actions = stack([member(space, index) for index in (2, 0, 3, 1)])
    assert action_indices(space, actions).tolist() == [2, 0, 3, 1]


def test_too_many_joint_actions_are_refused_but_a_users_agent_takes_them():
    def agent(trial, shift=0):
        assert trial.make_env().observation_space.shape == (2 * flatdim(space),)
        for _ in trial.eval_steps:
            yield lambda one_hot: one_hot.reshape(-1, 2).argmax(1) + shift

    env = gym.wrappers.TimeLimit(Echo(space := MultiBinary(11)), 1)
    with pytest.raises(sm.InputError, match=r"2,048 combinations.*1,024.*agent="):
        sm.compare(env, ["raw"], **TINY)
    assert (
        sm.compare(env, ["raw"], agent=agent, agent_steps=20, **TINY).methods["raw"]["return"] == 1
    )
    with pytest.raises(sm.InputError, match="not an action in MultiBinary"):
        sm.compare(env, ["raw"], agent=lambda trial: agent(trial, 2), **TINY)


@pytest.mark.parametrize("env", ["CartPole-v1", "ALE/Pong-v5"])
def test_an_environment_in_pixels_is_ours_and_reaches_the_workers(env):
    options = {"pixels": 16, "frame_stack": 2, "action_repeat": 2}
    first, again = (open_task(env, None, 0, **options) for _ in range(2))
    assert is_hashed_whole(first.identity)
    assert first.identity == again.identity
    assert Plan(first, *collected(first, 10, 0), None).portable


def test_the_preprocessing_is_part_of_the_task(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("statemetric.comparison.trial.MOST_LATENTS_FOR_DCI", 0)
    monkeypatch.setattr("statemetric.comparison.main.comparison_page", lambda *_: "<!doctype html>")
    monkeypatch.setattr("statemetric.comparison.outputs.vector", lambda *_: b"")
    tiny = "compare CartPole-v1 --methods random --steps 40 --seeds 1 --agents 1 --pixels 16"
    tiny += " --agent-steps 4 --env-arg max_episode_steps=3 --workers 1"
    found = cli.json(*tiny.split(), "--frame-stack", 2)
    assert found["settings"]["environment"] == "CartPole-v1 (pixels=16, frame_stack=2)"
    assert set(found["methods"]) == {"random", "factors"}
    [out] = (tmp_path / "out").iterdir()
    assert out.name == "CartPole-v1-pixels-16-frame_stack-2"
    assert sm.load_encoder(out / "encoders" / "random").encode(np.zeros((1, 2, 16, 16, 3))).size
    assert "another task" in cli.error(*tiny.split(), "--out", out)
    assert json.loads((out / "results.json").read_bytes())["settings"] == found["settings"]
