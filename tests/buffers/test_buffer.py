from pathlib import Path

import h5py
import numpy as np
import pandas
import pytest
from numpy.testing import assert_array_equal

import statemetric as sm
from statemetric.buffers import buffer as module
from statemetric.files import hdf5

pytestmark = pytest.mark.usefixtures("_either_place")


def saved_and_loaded(buffer, path):
    buffer.save(path)
    return sm.load_buffer(path)


@pytest.mark.parametrize(
    "form", [dict, pandas.DataFrame, lambda c: pandas.DataFrame(c).to_records(index=False)]
)
def test_factors_keep_their_names_and_words(tmp_path, form):
    columns = {"row": [0.5, 1, 2], "shape": ["square", "heart", "square"], "θ": [3, 4, 5]}
    buffer = saved_and_loaded(sm.Buffer(np.eye(3), factors=form(columns)), tmp_path / "b")
    assert buffer.factors.tolist() == [[0.5, 1, 3], [1, 0, 4], [2, 1, 5]]
    assert buffer.subset(slice(2)).factor_names == ("row", "shape", "θ")
    assert buffer.factor_words == ((), ("heart", "square"), ())


def test_stored_names_and_words_load():
    buffer = sm.load_buffer(Path(__file__).parents[1] / "stored" / "v1" / "named.npz")
    assert buffer.factors.tolist() == [[1, 0.5], [0, 2]]
    assert (buffer.factor_names, buffer.factor_words) == (("shape", "θ"), (("heart", "square"), ()))


def test_numbers_beside_words_in_one_array_stay_numbers():
    buffer = sm.Buffer(np.eye(2), factors=[["red", 10], ["blue", 9]], factor_names=["c", "x"])
    assert buffer.factors.tolist() == [[1, 10], [0, 9]]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("keys", [["θ", "é"], [f"sensor_number_{i}" for i in range(3000)]])
def test_any_keys_of_a_dict_are_saved_and_loaded(tmp_path, keys):
    buffer = sm.Buffer({key: np.arange(6.0).reshape(3, 2) + i for i, key in enumerate(keys)})
    loaded = saved_and_loaded(buffer, tmp_path / "b.h5").observations
    assert loaded.dtype.names == tuple(sorted(keys))
    assert_array_equal(loaded, buffer.observations)


def test_a_layout_is_refused_where_there_is_no_image():
    buffer = sm.Buffer({"joints": np.eye(9), "gear": np.arange(9)}, np.arange(9) == 0)
    with pytest.raises(sm.InputError, match="Leave layout 'CHW' out"):
        sm.overlap(buffer, layout="CHW")


def test_saving_replaces_only_a_buffer_unless_forced(tmp_path):
    buffer, path = sm.Buffer(np.eye(3)), tmp_path / "b.npz"
    np.savez(path, observations=np.eye(2))
    with pytest.warns(sm.Notice, match="kept"):
        buffer.save(path)
    buffer.save(path)
    np.savez(path, observations=np.eye(4))
    buffer.save(path, force=True)
    assert {p.name: len(sm.load_buffer(p)) for p in tmp_path.iterdir()} == {
        "b.npz": 3,
        "b.npz.~1~": 2,
    }


def test_text_in_an_observation_is_named():
    with pytest.warns(sm.Notice, match="left out: mission"):
        sm.Buffer([{"x": 1.0, "mission": "go"}] * 2)


def test_however_a_buffer_is_stored_it_gives_one_estimate(tmp_path):
    buffer = sm.collect("FrozenLake-v1", 3000)
    with h5py.File(tmp_path / "b.h5", "w") as file:
        names = ("observations", "episode_starts", "actions", "rewards", "terminations")
        file.update({name: getattr(buffer, name) for name in names})
    here, there = (sm.learn_metric(b) for b in (buffer, sm.load_buffer(tmp_path / "b.h5")))
    assert (there.kind, there.estimator) == ("mico", "table")
    assert_array_equal(here.distances(np.arange(16)), there.distances(np.arange(16)))


def test_repeats_are_found_in_a_buffer_too_large_to_compare_at_once(monkeypatch):
    monkeypatch.setattr(module, "SAMPLED_ABOVE_BYTES", 0)
    monkeypatch.setattr(module, "SAMPLED_ROWS", 5)
    assert_array_equal(sm.Buffer(np.arange(40) % 4).first_alike, np.arange(40) % 4)
    assert_array_equal(sm.Buffer(np.arange(40)).first_alike, np.arange(40))


@pytest.mark.parametrize("chunks", [None, (20, 1, 1)])
def test_rows_on_disk_are_indexed_like_an_array_and_saved(tmp_path, monkeypatch, chunks):
    monkeypatch.setattr(hdf5, "MOST_BYTES_FOR_A_ROW", 10)
    images = np.arange(200).reshape(50, 2, 2)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("images", data=images, chunks=chunks)
    buffer = sm.load_buffer(tmp_path / "a.h5")
    for rows in (7, -1, slice(3, 30, 2), np.array([9, 2, 3, 9, -1, -2]), images[:, 0, 0] > 50):
        assert_array_equal(buffer.observations[rows], images[rows])
    assert_array_equal(saved_and_loaded(buffer, tmp_path / "b.npz").observations, images)


def test_a_chunk_of_many_rows_is_inflated_once(tmp_path, monkeypatch):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("images", (600, 32, 32), "u1", chunks=(300, 4, 4), compression="gzip")
    reads, read = [], hdf5.Dataset.__getitem__
    monkeypatch.setattr(hdf5.Dataset, "__getitem__", lambda *a: reads.append(a) or read(*a))
    observations = sm.load_buffer(tmp_path / "a.h5").observations
    assert not any(observations[np.array([row])].any() for row in range(0, 600, 50))
    assert len(reads) == 2


def test_images_with_labels_train_by_their_factors(tmp_path):
    mdp = sm.load_mdp("statemetric/XYSquares-v0")
    with h5py.File(tmp_path / "shapes.h5", "w") as file:
        file.update(images=mdp.observations, labels=mdp.factors / 7)
    buffer = sm.load_buffer(tmp_path / "shapes.h5")
    encoder = sm.train_encoder(buffer, "beta-tvae", supervised=True, steps=60, batch=64)
    scores = sm.score(encoder.encode(mdp.observations), factors=mdp.factors, dci=False)
    assert scores["factors"]["spearman"] > 0.7


def test_a_saved_buffer_trains_the_same_encoder(tmp_path, cartpole):
    buffers = (cartpole, saved_and_loaded(cartpole, tmp_path / "b.npz"))
    encoders = (sm.train_encoder(buffer, steps=5) for buffer in buffers)
    assert_array_equal(*(encoder.encode(cartpole.observations) for encoder in encoders))
