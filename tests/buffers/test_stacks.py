from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.wrappers import FrameStackObservation, TransformObservation
from numpy.testing import assert_array_equal

import statemetric as sm

pytestmark = pytest.mark.usefixtures("_either_place")


def squares(padding="reset"):
    env = gym.make("statemetric/XYSquares-v0", agents=3, max_episode_steps=7)
    return FrameStackObservation(env, 4, padding_type=padding)


def shown_by(env, steps):
    """The buffer, and a copy of each observation that the environment gave."""
    shown = []
    watched = TransformObservation(env, lambda o: shown.append(o.copy()) or o, None)
    return sm.collect(watched, steps), np.array(shown)


@pytest.mark.parametrize("padding", ["reset", "zero"])
def test_each_frame_is_kept_once_in_memory_and_in_the_file(tmp_path, padding):
    buffer, stacks = shown_by(squares(padding), 40)
    assert buffer.observations.frames.nbytes < 0.3 * stacks.nbytes
    for rows in (slice(None), slice(9, 32)):
        buffer.subset(rows).save(path := tmp_path / "b.npz")
        assert path.stat().st_size < 0.32 * stacks[rows].nbytes
        assert_array_equal(sm.load_buffer(path).observations, stacks[rows])
    assert_array_equal(sm.load_buffer([path, path]).observations, np.vstack([stacks[9:32]] * 2))


def test_stacks_behave_as_the_array_would():
    buffer, stacks = shown_by(squares(), 10)
    for index in (
        3,
        -1,
        [2, 0],
        np.s_[:, -1],
        np.s_[2, 1, 5:],
        np.s_[..., 0],
        np.s_[1:4, :, 9],
        None,
    ):
        assert_array_equal(buffer.observations[index], stacks[index], strict=True)
    assert_array_equal(buffer.observations / 255, stacks / 255)
    assert_array_equal(buffer.observations.mean(0), stacks.mean(0))


def test_a_vector_of_stacks_shares_frames_and_channels_are_no_stack():
    buffer = sm.collect(gym.vector.SyncVectorEnv([squares] * 2), 30)
    assert len(buffer.observations.frames) == len(buffer)
    assert_array_equal(buffer.observations[:, -1].max(1).argmax(1) // 8, buffer.factors[:, ::2])
    space = gym.spaces.Box(0, 255, (3, 64, 64), np.uint8)
    planes = TransformObservation(squares().env, lambda o: o.transpose(2, 0, 1), space)
    buffer, images = shown_by(planes, 20)
    assert type(buffer.observations) is np.ndarray
    assert_array_equal(buffer.observations, images)


def test_a_stored_buffer_of_stacks_opens_and_a_damaged_one_is_refused(tmp_path):
    path = Path(__file__).parents[1] / "stored" / "v3" / "stacked-buffer.npz"
    buffer = sm.load_buffer(path)
    # Each frame is filled with its step in the episode.
    assert buffer.observations[:, :, 0, 0].tolist() == [[0, 0], [0, 1], [1, 2], [0, 0], [0, 1]]
    with np.load(path) as arrays:
        np.savez(tmp_path / "b.npz", **{**arrays, "stacks": arrays["stacks"] + 1})
    with pytest.raises(sm.InputError, match="not rows of its frames"):
        sm.load_buffer(tmp_path / "b.npz")
