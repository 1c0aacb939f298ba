"""The built-in agents take the user's settings, and report them."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box

import statemetric as sm
from statemetric.agents.choice import Wanted, far_sighted
from statemetric.cli.compare import agent_settings
from statemetric.comparison.environment import open_task
from statemetric.comparison.tuning import tuned_agent

pytestmark = pytest.mark.filterwarnings("ignore::statemetric.Notice")
TINY = {"steps": 150, "seeds": 1, "workers": 1, "train_steps": 1, "agent_steps": 40}
NO_AGENT = {"agent_steps": None}


def test_settings_reach_the_agent_and_the_report(tmp_path):
    given = {"hidden": 7, "gamma": 1}
    result = sm.compare("CartPole-v1", ["raw"], agent_settings=given, out=tmp_path, **TINY)
    assert given.items() <= result.settings["agent"].items()
    assert "hidden&#39;: 7" in result.report.read_text()


def test_no_pilot_changes_what_the_user_set():
    given = {"gamma": 0.123, "rate": 1e-9}
    s = tuned_agent(open_task("FrozenLake-v1", None, 0), 1, Wanted(None, given), workers=1).settings
    assert (s.gamma, s.rate) == (0.123, 1e-9)


def test_no_discount_is_tried_whose_best_policy_falls_short():
    slippery, firm = (open_task("FrozenLake8x8-v1", {"is_slippery": x}, 0) for x in (True, False))
    assert far_sighted(slippery) == [0.99]
    assert far_sighted(firm) == [0.9, 0.97, 0.99]


def test_sac_runs_with_settings_of_every_kind():
    given = {"layer_norm": False, "target_entropy": -1, "device": "cpu", "first_updates": 3}
    result = sm.compare("Pendulum-v1", ["raw"], agent_settings=given, replay=True, **TINY)
    assert given.items() <= result.settings["agent"].items()
    assert -1900 < result.methods["raw"]["return"] < 0


@pytest.mark.parametrize(
    ("side", "given", "replays"),
    [(52, {}, True), (52, {"replay": False}, False), (52, {"buffer": 60}, False), (16, {}, False)],
)
def test_sac_on_large_images_starts_with_the_random_steps(side, given, replays):
    frames = Box(0, 255, (side, side, 3), np.uint8)
    env = gym.wrappers.TransformObservation(
        gym.make("Pendulum-v1", max_episode_steps=10),
        lambda x: np.full(frames.shape, 99 + 99 * x[0], np.uint8),
        frames,
    )
    if "buffer" in given:
        given = {"buffer": sm.collect(env, given["buffer"])}
    result = sm.compare(env, ["random"], **given, **TINY)
    assert (result.methods["random"]["experience"] == "replayed") == replays
    assert (result.settings["agent"]["first_updates"] > 0) == replays


def test_the_untrained_control_is_as_wide_as_the_default_encoder():
    methods = {"random": "random", "salient": "salient", "narrow": sm.method("random", latents=3)}
    found = sm.compare("CartPole-v1", methods, evaluate=lambda *_: 0.0, **TINY | NO_AGENT).encoders
    assert found["random"].n_latents == found["salient"].n_latents > found["narrow"].n_latents == 3


def test_the_command_tells_the_agents_settings_from_the_methods():
    typed = ["agent.final-rate=0.1", "mico.rate=2"]
    assert agent_settings(typed) == ({"final_rate": 0.1}, ["mico.rate=2"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"agent_settings": {"tau": 0.1}}, "Unknown agent setting 'tau'.*target_every"),
        ({"agent_settings": {"gamma": 1.5}}, "gamma is 1.5; the limit is 1"),
        ({"agent_settings": {"batch": 0.5}}, "batch must be a whole number"),
        ({"agent_settings": {"steps": 5}}, "as agent_steps"),
        ({"agent_settings": ["gamma"]}, "must be a dict"),
        ({"replay": True, "evaluate": lambda encode, seed: 0}, "replay has no effect"),
    ],
)
def test_bad_settings_are_refused(arguments, message):
    with pytest.raises(sm.InputError, match=message):
        sm.compare("CartPole-v1", ["raw"], **arguments)
