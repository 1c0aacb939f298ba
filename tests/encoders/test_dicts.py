"""A Dict observation has a trunk for each image, and one for the rest."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LinearRegression
from torch import nn

import statemetric as sm
from statemetric.buffers.observations import from_columns
from statemetric.learn.method import with_defaults


@pytest.fixture(scope="module")
def robot():
    """The cameras show noise, so only the joints say where the robot is."""
    rng, n = np.random.default_rng(0), 600
    actions = rng.integers(2, size=n)
    steps = np.where(actions, 1.0, -1.0).reshape(-1, 20)
    columns = {
        "front.rgb": rng.integers(256, size=(n, 16, 16, 3), dtype=np.uint8),
        "joints": (steps.cumsum(1) - steps).reshape(n, 1).astype(np.float32),
        "wrist": rng.integers(256, size=(n, 12, 12), dtype=np.uint8),
    }
    return sm.Buffer(from_columns(columns), np.arange(n) % 20 == 0, actions, 1.0 * actions)


@pytest.mark.parametrize("method", ["controllable", "ada-gvae", "beta-tvae", "mrq", "st-dim"])
def test_each_trunk_is_trained_and_saved(tmp_path, robot, method):
    chosen = with_defaults(sm.method(method, batch=8, weight_decay=0), {"window": 4})
    start, encoder = (sm.train_encoder(robot, chosen, steps=steps) for steps in (1, 3))
    assert [*encoder.trunks] == ["image:front%2Ergb", "vectors", "image:wrist"]
    for name, trunk in encoder.trunks.items():
        assert not trunk.dense[1].weight.equal(start.trunks[name].dense[1].weight)
    encoder.save(tmp_path / "e")
    obs = robot.observations[:4]
    assert_array_equal(sm.load_encoder(tmp_path / "e").encode(obs), encoder.encode(obs))


def test_joints_are_not_lost_beside_images(robot):
    encoder = sm.train_encoder(robot.subset(slice(400)), "beta-vae", steps=60, batch=32)
    obs = robot.observations[400:]
    latents = encoder.encode(obs)
    assert LinearRegression().fit(latents, obs["joints"]).score(latents, obs["joints"]) > 0.9
    decoded_joints = encoder.decode(latents)[:, 16 * 16 * 3]
    assert np.abs(decoded_joints - obs["joints"][:, 0]).mean() < 0.5 * obs["joints"].std()


def test_raw_and_a_users_network_read_all_keys_as_one_vector(robot):
    obs = robot.observations[:2]
    flat = sm.train_encoder(robot, "raw").encode(obs)
    assert_allclose(flat[:, 768:], np.hstack([obs["joints"], obs["wrist"].reshape(2, -1) / 255]))
    own = sm.train_encoder(robot, "random", network=lambda shape, k: nn.Linear(*shape, k))
    assert own.trunks["observation"].module.in_features == flat.shape[1]


@pytest.mark.filterwarnings("ignore:.*another version")
def test_a_stored_encoder_and_checkpoint_with_several_trunks(tmp_path):
    stored = Path(__file__).parents[1] / "stored"
    buffer = sm.load_buffer(stored / "v2" / "buffers" / "dict.npz")
    path = shutil.copy(stored / "v3" / "dict-checkpoint", tmp_path)
    settings = {"steps": 4, "width": 3, "latents": 2, "batch": 8}
    resumed = sm.train_encoder(buffer, "acro", checkpoint=path, **settings)
    for encoder in (resumed, sm.load_encoder(stored / "v3" / "dict-encoder")):
        latents = encoder.encode(buffer.observations[:8])
        assert_allclose(latents, np.load(stored / "v3" / "dict-latents.npy"), atol=1e-4)
