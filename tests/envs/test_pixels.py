import ctypes.util
import os
import pickle
import subprocess
import sys
import warnings

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.wrappers import FrameStackObservation
from numpy.testing import assert_allclose, assert_array_equal

import statemetric as sm
from statemetric.sources import episode_limit

REACHER, NOISY = "dm_control/reacher-easy-v0", "statemetric/Noisy-v0"
needs_osmesa = pytest.mark.skipif(not ctypes.util.find_library("OSMesa"), reason="no OSMesa")


def test_atari_is_grey_and_action_repeat_replaces_its_frame_skip():
    env = sm.make_env("ALE/Pong-v5", pixels=20, frame_stack=2, action_repeat=3)
    plain = sm.AtariFactors(gym.make("ALE/Pong-v5", frameskip=3, obs_type="grayscale"))
    env.reset(seed=1), plain.reset(seed=1)
    for _ in range(25):
        (stack, *_, info), (screen, *_, wanted) = env.step(2), plain.step(2)
    assert (stack.shape, info["episode_frame_number"]) == ((2, 20, 20), 75)
    assert info["factors"] == wanted["factors"]
    assert_allclose(stack[-1].mean(), screen.mean(), rtol=0.03)
    with pytest.raises(sm.InputError, match="already skips 3"):
        sm.make_env(plain, action_repeat=4)


def test_a_rendered_environment_keeps_its_observation_as_the_factors():
    options = {"pixels": 32, "frame_stack": 3, "action_repeat": 2}
    env = sm.make_env("Pendulum-v1", env_args={"max_episode_steps": 5}, **options)
    buffer = sm.collect(env, 10, policy=lambda _: 1.0)
    plain = sm.collect("Pendulum-v1", 10, policy=lambda _: 1.0)
    assert (buffer.observations.shape, episode_limit(env)) == ((12, 3, 32, 32, 3), 5)
    assert buffer.factor_names == tuple(f"observation[{i}]" for i in range(3))
    assert_array_equal(buffer.factors[:6], plain.observations[::2])
    assert_allclose(buffer.rewards[:5], plain.rewards[:10].reshape(5, 2).sum(1))
    for twin in (gym.make(env.spec), pickle.loads(pickle.dumps(gym.make(env.spec)))):
        assert_array_equal(
            sm.collect(twin, 10, policy=lambda _: 1.0).observations, buffer.observations
        )


@needs_osmesa
def test_dm_control_renders_its_true_state_and_can_be_copied():
    options = {"pixels": 48, "frame_stack": 2, "action_repeat": 4}
    env = sm.make_env(REACHER, env_args={"max_episode_steps": 6}, **options)
    buffer = sm.collect(env, 12, 3)
    assert buffer.steps_left[0] == episode_limit(env) == 6
    assert episode_limit(sm.make_env(REACHER, action_repeat=4)) == 250
    factors = dict(zip(buffer.factor_names, buffer.factors.T, strict=True))
    finger, elbow, target = (
        np.c_[factors[f"{name}_x"], factors[f"{name}_y"]] for name in ("finger", "elbow", "target")
    )
    assert_allclose(np.hypot(*elbow.T), 0.12)  # the arm's length in reacher.xml
    assert_allclose(np.hypot(*(finger - elbow).T), 0.12)
    # Its camera looks straight down from 0.75, with a field of view of 45 degrees.
    columns, rows = (24 + 24 * target * (1, -1) / (0.74 * np.tan(np.pi / 8))).astype(int).T
    under_target = buffer.observations[:, -1][np.arange(14), rows, columns].astype(int)
    assert (under_target[:, 0] > under_target[:, 2]).all()
    for twin in (gym.make(env.spec), pickle.loads(pickle.dumps(env))):
        assert_array_equal(sm.collect(twin, 12, 3).observations, buffer.observations)
    twins = [gym.make(env.spec) for _ in range(2)]
    assert len({(twin.reset(seed=0), pickle.dumps(twin.unwrapped))[1] for twin in twins}) == 1
    assert sm.collect(REACHER, 2).observations.dtype.names == ("position", "to_target", "velocity")


def in_a_new_process(code):
    ours = ("MUJOCO_GL", "PYOPENGL_PLATFORM", "DISPLAY")
    environment = {k: v for k, v in os.environ.items() if k not in ours}
    done = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True)
    return done.returncode, done.stdout.decode().strip(), done.stderr.decode()


@needs_osmesa
def test_a_worker_renders_a_pickled_environment_and_exits_quietly(tmp_path):
    env = sm.make_env("dm_control/cheetah-run-v0", pixels=32)
    (path := tmp_path / "env").write_bytes(pickle.dumps(env))
    code = f"""
import pathlib, pickle
print(pickle.loads(pathlib.Path({str(path)!r}).read_bytes()).reset(seed=0)[0].sum())
"""
    assert in_a_new_process(code) == (0, str(env.reset(seed=0)[0].sum()), "")


def test_a_task_of_dm_control_needs_no_version():
    assert sm.make_env(REACHER.removesuffix("-v0")).spec.id == REACHER


def test_without_osmesa_the_package_is_named_and_physics_still_works():
    code = f"""
import ctypes.util, statemetric.cli
ctypes.util.find_library = lambda name: None
print(len(statemetric.collect({REACHER!r}, 2)), flush=True)
statemetric.cli.main(["collect", {REACHER!r}, "--pixels", "32", "--out", "unwritten.npz"])
"""
    status, printed, error = in_a_new_process(code)
    assert (status, printed, error.count("\n")) == (2, "3", 1)
    assert "apt-get install libosmesa6" in error


def test_a_missing_pygame_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "pygame", None)
    with pytest.raises(sm.InputError, match="pip install pygame-ce"):
        sm.collect("CartPole-v1", 2, pixels=32)


@pytest.mark.parametrize(
    ("source", "options", "words"),
    [
        ("statemetric/Gridworld-v0", {"pixels": 32}, "Leave pixels out"),
        (gym.make("CartPole-v1"), {"pixels": 32}, "render_mode"),
        (gym.make_vec("CartPole-v1", 2), {"frame_stack": 2}, "single environment"),
        ("CartPole-v1", {"pixels": 4}, "at least 12"),
        ("CartPole-v1", {"action_repeat": 0}, "action_repeat"),
        ("CartPole-v1", {"pixels": 10**6}, "Lower pixels"),
    ],
)
def test_refusals(source, options, words):
    with pytest.raises(sm.InputError, match=words):
        sm.make_env(source, **options)


@pytest.mark.parametrize("grey", [False, True])
def test_distractors_on_a_stack_are_a_stack_of_frames_with_distractors(grey):
    def make():
        env = gym.make("statemetric/XYSquares-v0", agents=3, max_episode_steps=6)
        return gym.wrappers.GrayscaleObservation(env) if grey else env

    outside = sm.collect(sm.Noisy(FrameStackObservation(make(), 3)), 15).observations
    assert_array_equal(
        outside, sm.collect(FrameStackObservation(sm.Noisy(make()), 3), 15).observations
    )
    assert len(outside.frames) == len(outside)


def test_the_command_puts_distractors_on_the_frames(cli):
    options = ["--pixels", 24, "--frame-stack", 2, "--action-repeat", 3, "--steps", 8]
    cli.text("collect", NOISY, "--env-arg", "env=CartPole-v1", *options, "--out", "b.npz")
    env = sm.Noisy(sm.make_env("CartPole-v1", pixels=24, frame_stack=2, action_repeat=3))
    assert_array_equal(sm.load_buffer("b.npz").observations, sm.collect(env, 8).observations)


def test_frames_of_floats_become_bytes_without_gymnasiums_warnings():
    inner = gym.make("CartPole-v1", render_mode="rgb_array").unwrapped
    inner.metadata = {"render_modes": ["rgb_array"]}  # as MinAtar's
    inner.render = lambda: np.full((10, 10, 3), 0.2)
    env = sm.make_env(gym.wrappers.PassiveEnvChecker(inner), pixels=12)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        frame, _ = env.reset(seed=0)
    assert_array_equal(frame, np.full((12, 12, 3), 51, np.uint8))
    assert not [str(one.message) for one in caught if "render" in str(one.message)]
