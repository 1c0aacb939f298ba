"""Every space that Gymnasium calls discrete has a tabular MDP."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import statemetric as sm

pytestmark = pytest.mark.filterwarnings("ignore::statemetric.Notice")
BIT = spaces.Discrete(2)
PAIRS = {
    "MultiDiscrete": (spaces.MultiDiscrete([2, 2]), np.array),
    "MultiBinary": (spaces.MultiBinary(2), lambda bits: np.array(bits, np.int8)),
    "Tuple": (spaces.Tuple([BIT, BIT]), tuple),
    "Dict": (spaces.Dict(a=BIT, b=BIT), lambda bits: dict(zip("ab", bits, strict=True))),
}


class Switches(gym.Env):
    """An action flips two switches, and the first one pays while it is on."""

    def __init__(self, space, show):
        self.observation_space = self.action_space = space
        self.show = show

    def reset(self, *, seed=None, options=None):
        self.bits = [0, 0]
        return self.show(self.bits), {}

    def step(self, action):
        reward, flips = self.bits[0], action.values() if isinstance(action, dict) else action
        self.bits = [bit ^ int(flip) for bit, flip in zip(self.bits, flips, strict=True)]
        return self.show(self.bits), reward, False, False, {}


@pytest.mark.parametrize("space", PAIRS)
def test_estimated_and_learned_metrics_are_the_closed_form(space):
    buffer = sm.collect(Switches(*PAIRS[space]), 400)
    metric = sm.bisimulation_metric(sm.load_mdp(buffer))
    assert metric.states == metric.mdp.actions == ("(0, 0)", "(0, 1)", "(1, 0)", "(1, 1)")
    assert metric.classes.tolist() == [0, 0, 1, 1]
    assert metric.between((0, 1), (1, 1)) == pytest.approx(1, abs=1e-6)
    learned, pays = sm.learn_metric(buffer), buffer.rewards[:20]
    assert (learned.kind, learned.estimator) == ("standard", "table")
    found = learned.distances(buffer.observations[:20])
    assert found == pytest.approx(np.abs(pays[:, None] - pays), abs=1e-5)


def test_a_p_table_may_be_keyed_by_tuples():
    env = Switches(*PAIRS["Tuple"])
    env.action_space = spaces.Discrete(1)
    env.P = {(a, b): {0: [(1.0, (a, 1 - b), a, False)]} for a in (1, 0) for b in (0, 1)}
    metric = sm.bisimulation_metric(sm.load_mdp(env))
    assert metric.classes.tolist() == [0, 0, 1, 1]
    assert metric.between((0, 1), (1, 0)) == pytest.approx(1, abs=1e-6)
