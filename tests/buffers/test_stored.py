import h5py
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

import statemetric as sm
from statemetric.buffers import frames
from statemetric.files import archives, hdf5


@pytest.fixture(params=["in memory", "on disk"])
def _either_place(request, monkeypatch):
    if request.param == "on disk":
        for module in (archives, hdf5, frames):
            monkeypatch.setattr(module, "MAP_ABOVE_BYTES", 30)


pytestmark = pytest.mark.usefixtures("_either_place")


def write_hdf5(path, **arrays):
    with h5py.File(path, "w") as file:
        file.update(arrays)
    return path


def test_d4rl_transitions_become_episodes(tmp_path):
    now = np.array([0, 1, 10, 11, 20, 30.0])[
        :, None
    ]  # the step from 20 is followed by a silent reset
    steps = {
        "actions": now / 2,
        "rewards": np.arange(6.0),
        "terminals": now[:, 0] == 1,
        "timeouts": now[:, 0] == 11,
    }
    buffer = sm.load_buffer(
        write_hdf5(tmp_path / "a.hdf5", observations=now, next_observations=now + 1, **steps)
    )
    assert buffer.observations[:][:, 0].tolist() == [0, 1, 2, 10, 11, 12, 20, 21, 30, 31]
    assert np.flatnonzero(buffer.episode_starts).tolist() == [0, 3, 6, 8]
    assert np.flatnonzero(buffer.terminations).tolist() == [1]
    assert buffer.rewards.tolist() == [0, 1, 0, 2, 3, 0, 4, 0, 5, 0]
    with pytest.warns(sm.Notice, match="last step"):
        buffer = sm.load_buffer(write_hdf5(tmp_path / "b.h5", observations=now, **steps))
    assert np.flatnonzero(buffer.episode_starts).tolist() == [0, 2, 4]


def test_images_with_labels_train_by_their_factors(tmp_path):
    mdp = sm.load_mdp("statemetric/XYSquares-v0")
    path = write_hdf5(tmp_path / "shapes.h5", images=mdp.observations, labels=mdp.factors / 7)
    encoder = sm.train_encoder(
        sm.load_buffer(path), "beta-tvae", supervised=True, steps=60, batch=64
    )
    assert (
        sm.score(encoder.encode(mdp.observations), factors=mdp.factors, dci=False)["factors"][
            "spearman"
        ]
        > 0.7
    )


def test_frames_come_in_natural_order(tmp_path):
    for episode in (2, 10):
        (tmp_path / f"ep{episode}").mkdir()
        (tmp_path / f"ep{episode}" / "._1.png").write_text("left by a Mac")
        for step in (1, 2, 10):
            Image.new("L", (16, 14), 10 * episode + step).save(
                tmp_path / f"ep{episode}" / f"{step}.PNG"
            )
    buffer = sm.load_buffer(tmp_path)
    assert buffer.observations[:][:, 0, 0].tolist() == [21, 22, 30, 101, 102, 110]
    assert buffer.steps_left.tolist() == [2, 1, 0, 2, 1, 0]
    Image.new("L", (3, 3)).save(tmp_path / "ep10" / "11.png")
    with pytest.raises(sm.InputError, match=r"11\.png has shape"):
        sm.load_buffer(tmp_path).observations[:]


def test_a_saved_buffer_trains_the_same_encoder(tmp_path, cartpole):
    cartpole.save(tmp_path / "b.npz")
    encoders = (
        sm.train_encoder(b, steps=5) for b in (cartpole, sm.load_buffer(tmp_path / "b.npz"))
    )
    assert_array_equal(*(encoder.encode(cartpole.observations) for encoder in encoders))


def test_a_column_of_the_wrong_length_is_named(tmp_path):
    np.savez(tmp_path / "b.npz", observations=np.eye(5), actions=np.zeros(4))
    with pytest.raises(sm.InputError, match=r"b\.npz: actions has shape \(4,\), but there are 5"):
        sm.load_buffer(tmp_path / "b.npz")
