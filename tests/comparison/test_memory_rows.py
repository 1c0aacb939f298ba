"""Encoders with memory in `compare`."""

import gymnasium as gym
import numpy as np
import pytest
from numpy.testing import assert_allclose

import statemetric as sm

pytestmark = pytest.mark.filterwarnings("ignore::statemetric.Notice")


class Recall(gym.Env):
    """The second of two actions must name the first observation."""

    observation_space, action_space = gym.spaces.Discrete(3), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.time = int(self.np_random.integers(2)), 0
        return self.cue, {}

    def step(self, action):
        self.time += 1
        return 2, float(self.time == 2 and action == self.cue), self.time == 2, False, {}


def test_our_agents_learn_with_memory_what_they_cannot_without_and_start_from_the_buffer():
    budget = {"steps": 300, "train_steps": 20, "agent_steps": 200, "agents": 1, "workers": 1}
    result = sm.compare(Recall(), ["raw", "memory", "frame-stack"], seeds=1, replay=True, **budget)
    final = {name: row["return"] for name, row in result.methods.items()}
    assert final["memory"] == final["frame-stack"] == 1 > final["raw"]


def test_a_users_agent_sees_the_latents_of_the_buffers_episodes():
    stack, checked = sm.train_encoder(sm.collect(Recall(), 50), "frame-stack"), []

    def agent(trial):
        shown, plain = (sm.collect(env, 20, 5) for env in (trial.make_env(), Recall()))
        assert_allclose(shown.observations, trial.encode(plain), atol=1e-6)
        checked.append(np.ptp(shown.observations))
        yield from (lambda latents: 0 for _ in trial.eval_steps)

    sm.compare(
        Recall(), [], {"mine": stack}, seeds=1, agent=agent, steps=100, train_steps=1, workers=1
    )
    assert checked[0] > 0
