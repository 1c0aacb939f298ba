import runpy
from pathlib import Path

import gymnasium as gym
import minari
import numpy as np
import pytest
from minari.data_collector import EpisodeBuffer
from numpy.testing import assert_array_equal

import statemetric as sm

FRAMES = np.random.default_rng(0).integers(256, size=(5, 64, 64, 3), dtype=np.uint8)


@pytest.fixture
def create(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    steps = {
        "actions": [0, 1, 1, 0],
        "rewards": [0.0, 0, 0, 1],
        "terminations": [False] * 3 + [True],
        "truncations": [False] * 4,
    }
    return lambda **options: minari.create_dataset_from_buffers(
        "test/frames-v0",
        [EpisodeBuffer(observations=FRAMES, **steps)] * 2,
        observation_space=gym.spaces.Box(0, 255, FRAMES.shape[1:], np.uint8),
        action_space=gym.spaces.Discrete(2),
        **options,
    )


@pytest.mark.filterwarnings("error::statemetric.Notice")
def test_a_dataset_arrives_whole_as_an_object_an_id_or_a_folder(create, tmp_path):
    for source in (create(jpeg_encoding=False), "test/frames-v0", tmp_path / "test" / "frames-v0"):
        buffer = sm.load_buffer(source)
        assert_array_equal(buffer.observations, np.concatenate([FRAMES, FRAMES]))
        assert buffer.rewards.tolist() == buffer.terminations.tolist() == [0, 0, 0, 1, 0] * 2


def test_frames_saved_with_defaults_come_with_a_notice_and_train(create, monkeypatch):
    create()
    monkeypatch.setattr("sys.argv", ["", "test/frames-v0"])
    with pytest.warns(sm.Notice, match="lossily"):
        runpy.run_path(str(Path(__file__).parents[2] / "examples" / "data_files.py"))
    assert sm.load_encoder("encoder").encode(FRAMES).shape == (5, 80)


@pytest.mark.filterwarnings("error::statemetric.Notice")
def test_minari_says_which_images_it_stored_as_jpeg(create, monkeypatch):
    dataset = create()
    # Since 0.6 it stores those of 1 or 4 channels exactly.
    monkeypatch.setattr("minari.dataset.minari_storage.is_image_space", lambda space: False)
    assert sm.load_buffer(dataset).action_categories == {"": 2}
