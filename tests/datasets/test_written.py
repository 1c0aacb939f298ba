"""Datasets that the libraries themselves wrote, kept in `written.zip`.

`lerobot-v2` (lerobot 0.3.3), `lerobot-v3` (0.4.1) and `pusht.zarr` (zarr 2.18, in Diffusion
Policy's layout) have episodes of 4, 6 and 5 frames, whose values follow from the frame's number.
`torchrl/` (torchrl 0.15, tensordict 0.16) observes (episode, time) and gets the time as its reward.
Its even episodes terminate after 3 steps, and its odd ones are truncated after 4.
"""

import json
import pickle
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import statemetric as sm
from statemetric.datasets import videos

pytestmark = [
    pytest.mark.usefixtures("_either_place"),
    pytest.mark.filterwarnings("ignore::statemetric.Notice"),
]
ROWS = np.arange(15).repeat(1 + np.isin(np.arange(15), (3, 9, 14)))  # next.done adds a row


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    with zipfile.ZipFile(Path(__file__).with_name("written.zip")) as archive:
        archive.extractall(folder := tmp_path_factory.mktemp("written"))
    return folder


@pytest.mark.parametrize("version", [2, 3])
def test_lerobot(written, version):
    buffer = sm.load_buffer(written / f"lerobot-v{version}")
    obs, taken = buffer.observations[:], buffer.steps_left > 0
    assert np.flatnonzero(buffer.episode_starts).tolist() == [0, 5, 12]
    assert np.flatnonzero(buffer.terminations).tolist() == [3, 10, 16]
    assert_array_equal(buffer.rewards[taken], np.arange(15) + 1)
    assert_array_equal(buffer.actions[taken, 0], np.arange(15) + 0.5)
    assert_array_equal(obs["observation.state"], np.c_[ROWS, -ROWS])
    assert_array_equal(obs["observation.images.wrist"][:, 5, 5, 0], ROWS)
    assert_allclose(obs["observation.images.top"][:, 9, 9, 0], 16 * ROWS, atol=6)
    if version == 3:
        assert_array_equal(obs["observation.grid"][1], [[1, 2, 3], [4, 5, 6]])


@pytest.mark.parametrize("cached", [0, 1 << 30])
def test_videos_are_read_in_any_order_and_in_another_process(written, monkeypatch, cached):
    for name, value in (("MOST_CACHED_BYTES", cached), ("BLOCK_ROWS", 4), ("SEEK_PAST_FRAMES", 1)):
        monkeypatch.setattr(videos, name, value)
    buffer = pickle.loads(pickle.dumps(sm.load_buffer(written / "lerobot-v3", "lerobot")))
    rows = np.array([16, 1, 8, 8, 13, 2])
    frames = buffer.observations[rows]["observation.images.top"]
    assert_allclose(frames[:, 9, 9, 2], 240 - 16 * ROWS[rows], atol=6)


def test_large_videos_are_not_decoded_by_loading(written, monkeypatch):
    monkeypatch.setattr("statemetric.files.archives.MAP_ABOVE_BYTES", 1000)
    monkeypatch.setattr(videos.Videos, "read", lambda *_: pytest.fail("decoded"))
    assert len(sm.load_buffer(written / "lerobot-v2")) == 18


def test_a_lerobot_dataset_trains_an_encoder(written):
    buffer = sm.load_buffer(written / "lerobot-v2")
    latents = sm.train_encoder(buffer, "random").encode(buffer.observations)
    assert len(np.unique(latents, axis=0)) == 15


@pytest.mark.parametrize(
    ("pattern", "content", "cause"),
    [
        ("data/*/*1.parquet", None, "holds 9 frames, but meta/info.json says 15"),
        ("data/*/*1.parquet", b"PAR1", r"1\.parquet is damaged"),
        ("videos/*/*/*1.mp4", None, r"1\.mp4 does not exist"),
        ("videos/*/*/*1.mp4", b"a pointer", r"1\.mp4 is damaged"),
        ("videos/*/*/*1.mp4", "episode_000000.mp4", "has no frame at 0.400 s"),
        ("meta/info.json", b'{"codebase_version": "v1.6"}', "Convert it"),
    ],
)
def test_an_incomplete_lerobot_dataset_is_refused(written, tmp_path, pattern, content, cause):
    folder = shutil.copytree(written / "lerobot-v2", tmp_path / "copy")
    (file := next(folder.glob(pattern))).unlink()
    if content:
        file.write_bytes(
            content if type(content) is bytes else file.with_name(content).read_bytes()
        )
    with pytest.raises(sm.InputError, match=cause):
        sm.load_buffer(folder).observations[:]


def test_lerobots_table_alone_and_without_rewards(written):
    file = next(written.glob("lerobot-v3/data/*/*.parquet"))
    frame = pd.read_parquet(file)
    assert_array_equal(sm.load_buffer(frame).observations[:], sm.load_buffer(file).observations[:])
    buffer = sm.load_buffer(frame.drop(columns="next.reward"))
    assert (len(buffer), np.flatnonzero(buffer.episode_starts).tolist()) == (15, [0, 4, 10])


@pytest.mark.parametrize(
    ("name", "lengths"),
    [
        *((name, [3, 4, 3, 2]) for name in ("rollout", "rollout.h5", "unfilled")),
        *((name, [3, 3, 3, 3]) for name in ("batch", "batch.h5", "two-axes")),
        ("wrapped", [1, 4, 3, 2]),
        ("scratch", [3, 4, 3, 2]),
    ],
)
def test_torchrl(written, tmp_path, name, lengths):
    path = written / "torchrl" / name
    if name == "scratch":  # a storage's own folder, which does not record how full it is
        path = shutil.copytree(written / "torchrl" / "unfilled" / "storage", tmp_path / name)
        (path / "storage_metadata.json").unlink()
    buffer = sm.load_buffer(path)
    obs, rows = buffer.observations[:], np.flatnonzero(buffer.steps_left)
    assert buffer.steps_left[buffer.episode_starts].tolist() == lengths
    assert (obs[rows + 1] - obs[rows] == [0, 1]).all()
    assert_array_equal(buffer.rewards[rows], obs[rows + 1, 1])
    assert_array_equal(buffer.terminations, (obs[:, 0] % 2 == 0) & (obs[:, 1] == 2))


def test_a_nested_dict_of_tensors_as_a_tensordict_is():
    torch = pytest.importorskip("torch")
    time = torch.arange(4.0, requires_grad=True)[:, None]
    now = {"pixels": time[:3, None], "speed": time[:3], "action": torch.ones(3)}
    then = {"pixels": time[1:, None], "speed": time[1:], "reward": time[1:]}
    buffer = sm.load_buffer(now | {"next": then})
    assert buffer.observations[:]["speed"].ravel().tolist() == [0, 1, 2, 3]
    assert buffer.rewards.tolist() == [1, 2, 3, 0]


def test_diffusion_policy_as_a_folder_or_zipped(written, tmp_path):
    zipped = shutil.make_archive(tmp_path / "pusht.zarr", "zip", written / "pusht.zarr")
    for source in (written / "pusht.zarr", zipped):
        buffer = pickle.loads(pickle.dumps(sm.load_buffer(source)))
        assert (len(buffer), np.flatnonzero(buffer.episode_starts).tolist()) == (15, [0, 4, 10])
        obs = buffer.observations[np.array([14, 2, 7])]
        assert obs["img"][:, 3, 3, 0].tolist() == obs["state"][:, 0].tolist() == [14, 2, 7]
        assert_array_equal(buffer.actions[:, 0], np.arange(15) + 0.5)


@pytest.mark.parametrize("dtype", ["<f4", "|O"])
def test_a_zarr_array_is_never_unpickled(written, tmp_path, monkeypatch, dtype):
    folder = shutil.copytree(written / "pusht.zarr", tmp_path / "copy")
    meta = folder / "data" / "state" / ".zarray"
    changes = {"dtype": dtype, "filters": [{"id": "pickle", "protocol": 2}]}
    meta.write_text(json.dumps(json.loads(meta.read_text()) | changes))
    monkeypatch.setattr(pickle, "loads", lambda *_: pytest.fail("unpickled"))
    with pytest.raises(sm.InputError, match="pickle"):
        sm.load_buffer(folder)
