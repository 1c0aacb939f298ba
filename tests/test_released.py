"""Files written in each format version must open whole. Add to `stored/`; never rewrite it."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from stable_baselines3 import PPO

import statemetric as sm
from statemetric.comparison.candidates import Trained
from statemetric.comparison.store import read_trial

STORED = Path(__file__).parent / "stored" / "v1"


def test_a_stored_metric():
    stored = sm.load_metric(STORED / "metric.npz")
    assert_allclose(sm.bisimulation_metric(stored.mdp).distances, stored.distances, atol=2e-6)
    assert_allclose(
        sm.bisimulation_metric(sm.load_mdp("FrozenLake-v1")).distances, stored.distances, atol=2e-6
    )


def test_stored_encoders_give_the_stored_latents_of_a_stored_buffer():
    for name, latents in np.load(STORED / "latents.npz").items():
        buffer = sm.load_buffer(STORED / ("frames.npz" if name == "small" else "dict.npz"))
        assert_allclose(
            sm.load_encoder(STORED / name).encode(buffer.observations), latents, atol=1e-5
        )
        assert buffer.steps_left.max() == len(buffer.actions) - 1


def test_stored_estimates_give_the_stored_distances():
    expected = dict(np.load(STORED / "estimated.npz"))
    states = expected.pop("states")
    for name, distances in expected.items():
        stored = sm.load_metric(STORED / f"{name}.npz")
        assert stored.estimator == name
        assert_allclose(stored.distances(states), distances, atol=1e-6)


def test_a_stored_checkpoint_resumes_and_makes_its_last_update(tmp_path):
    path, buffer = shutil.copy(STORED / "checkpoint", tmp_path), sm.load_buffer(STORED / "dict.npz")
    with pytest.warns(sm.Notice, match="first format"):
        encoder = sm.train_encoder(buffer, "ada-tvae", checkpoint=path, steps=4, width=2, latents=2)
    assert [point["step"] for point in encoder.info["curve"]] == [0, 1, 2, 3]
    assert encoder.info["curve"][2]["triplet"] == 87.4614028930664  # as the file has it


@pytest.mark.filterwarnings("ignore::statemetric.Notice")
@pytest.mark.parametrize("version", ["v1", "v2"])
def test_a_stored_checkpoint_with_target_networks_ends_where_its_run_did(tmp_path, version):
    folder, buffer = STORED.with_name(version), sm.load_buffer(STORED / "steps.npz")
    settings = {"steps": 6, "width": 3, "latents": 2, "batch": 8}
    path = shutil.copy(folder / "checkpoint-dbc", tmp_path)
    latents = sm.train_encoder(buffer, "dbc", checkpoint=path, **settings).encode(
        buffer.observations
    )
    assert_allclose(latents, np.load(folder / "continued.npz")["dbc"], atol=1e-4)


def test_a_stored_agent_that_sees_through_an_encoder():
    observations = torch.tensor(sm.load_buffer(STORED / "steps.npz").observations)
    values = PPO.load(STORED / "agent.zip", device="cpu").policy.predict_values(observations)
    assert_allclose(values.detach(), np.load(STORED / "continued.npz")["values"], atol=1e-5)


def test_a_stored_encoder_with_a_network_of_the_users():
    folder, buffer = STORED.with_name("v2"), sm.load_buffer(STORED / "steps.npz")
    encoder = sm.load_encoder(folder / "own", network=lambda shape, k: torch.nn.Linear(*shape, k))
    assert_allclose(
        encoder.encode(buffer.observations), np.load(folder / "continued.npz")["own"], atol=1e-5
    )


def test_a_stored_encoder_with_two_stages_a_mean_frame_and_a_decoder():
    folder = STORED.with_name("v2")
    encoder, kept = sm.load_encoder(folder / "controllable"), np.load(folder / "controllable.npz")
    assert_allclose(encoder.encode(kept["frames"]), kept["latents"], atol=1e-5)
    assert_allclose(encoder.decode(kept["latents"]), kept["decoded"], atol=1e-5)


def test_a_stored_trial():
    trial = read_trial(STORED / "trial.npz")
    encoder = trial.encoder(Trained(sm.method("random")))
    assert_allclose(encoder.encode(np.arange(16)), trial.latents, atol=1e-5)
    assert trial.curves.shape[0] == 2


def test_every_public_name_loads():
    assert all(callable(getattr(sm, name)) for name in sm.__all__)


@pytest.mark.parametrize("name", ["kind", "c_r", "reward_scale", "keys", "table"])
def test_an_edited_learned_metric_is_refused(tmp_path, name):
    arrays = dict(np.load(Path(__file__).parent / "stored" / "v1" / "table.npz"))
    np.savez(tmp_path / "m.npz", **arrays | {name: arrays[name][1:] if arrays[name].ndim else "x"})
    with pytest.raises(sm.InputError, match=r"m\.npz is damaged"):
        sm.load_metric(tmp_path / "m.npz")
