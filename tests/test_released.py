"""Files written in each format version must open whole. Add to `stored/`; never rewrite it."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from stable_baselines3 import DQN, PPO

import statemetric as sm
from statemetric.comparison.trial import read_trial

STORED = Path(__file__).parent / "stored" / "v1"
V2 = STORED.with_name("v2")
OUTPUTS = dict(np.load(V2 / "outputs.npz"))  # what the release computed from each file in V2


def buffer_for(name):
    """A stored encoder's or checkpoint's name begins with that of its buffer."""
    return sm.load_buffer(V2 / "buffers" / f"{name.partition('-')[0]}.npz")


def first_observations(name):
    return buffer_for(name).observations[:8]


def own_network(shape, outputs):
    layers = torch.nn.Linear(int(np.prod(shape)), 3), torch.nn.Tanh(), torch.nn.Linear(3, outputs)
    return torch.nn.Sequential(torch.nn.Flatten(), *layers)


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
    encoder = trial.encoder()
    assert_allclose(encoder.encode(np.arange(16)), trial.latents, atol=1e-5)
    assert trial.curves.shape[0] == 2


@pytest.mark.parametrize("name", ["vector", "image", "dict", "discrete"])
def test_a_stored_buffer_keeps_every_array_and_label(name):
    buffer, arrays = buffer_for(name), dict(np.load(V2 / "buffers" / f"{name}.npz"))
    assert arrays.pop("format_version") == 1
    assert buffer.categories == json.loads(str(arrays.pop("categories")))
    for label in arrays.keys() & {"factor_names", "factor_words"}:
        assert json.dumps(getattr(buffer, label)) == arrays.pop(label)
    for column, array in arrays.items():
        assert_array_equal(getattr(buffer, column), array, strict=True)


@pytest.mark.parametrize("folder", sorted((V2 / "encoders").iterdir()), ids=lambda path: path.name)
def test_a_stored_encoder_gives_its_outputs_also_after_being_saved_again(folder, tmp_path):
    network = {"network": own_network} if folder.name.endswith("-own") else {}
    stored = sm.load_encoder(folder, **network)
    stored.save(tmp_path / "again")
    latents = OUTPUTS[f"encoders/{folder.name}"]
    for encoder in (stored, sm.load_encoder(tmp_path / "again", **network)):
        assert encoder.info == json.loads((folder / "encoder.json").read_bytes())["info"]
        assert_allclose(encoder.encode(first_observations(folder.name)), latents, atol=1e-5)
        if (decoded := OUTPUTS.get(f"decoded/{folder.name}")) is not None:
            assert_allclose(encoder.decode(latents[:1]), decoded, atol=1e-5)


def test_stored_exact_metrics_and_their_mdps():
    exact = sm.load_metric(V2 / "metrics" / "exact.npz")
    assert (exact.kind, exact.c_t) == ("on-policy", 0.8)
    assert_array_equal(exact.distances, OUTPUTS["metrics/exact"])
    solved = sm.bisimulation_metric(exact.mdp, exact.c_t, kind=exact.kind, policy=exact.policy)
    assert_allclose(solved.distances, exact.distances, atol=2e-6)
    estimated = sm.load_metric(V2 / "metrics" / "estimated.npz")
    assert_array_equal(estimated.distances, OUTPUTS["metrics/estimated"])
    assert_array_equal(estimated.mdp.visits, OUTPUTS["metrics/visits"])
    aggregated = sm.bisimulation_metric(sm.load_mdp(V2 / "metrics" / "aggregated.npz"))
    assert_allclose(aggregated.distances, OUTPUTS["metrics/aggregated"], atol=2e-6)


@pytest.mark.parametrize(("estimator", "buffer"), [("table", "discrete"), ("network", "vector")])
def test_a_stored_learned_metric(estimator, buffer):
    distances = sm.load_metric(V2 / "metrics" / f"{estimator}.npz").distances
    assert_allclose(
        distances(first_observations(buffer)), OUTPUTS[f"metrics/{estimator}"], atol=1e-6
    )


@pytest.mark.filterwarnings("ignore::statemetric.Notice")
@pytest.mark.parametrize(
    ("name", "method", "settings"),
    [
        ("image-controllable", "controllable", {"features": 2}),
        ("dict-beta-tvae", "beta-tvae", {"window": 3}),
        ("vector-metric-phase", "learned-bisim", {}),
        ("discrete-metric-phase", "learned-bisim", {}),
    ],
)
def test_a_stored_checkpoint_ends_where_its_run_did(tmp_path, name, method, settings):
    path = shutil.copy(V2 / "checkpoints" / name, tmp_path)
    sizes = {"steps": 4, "width": 3, "latents": 2, "batch": 8}
    encoder = sm.train_encoder(buffer_for(name), method, checkpoint=path, **sizes, **settings)
    latents = encoder.encode(first_observations(name))
    assert_allclose(latents, OUTPUTS[f"checkpoints/{name}"], atol=1e-4)


@pytest.mark.parametrize(("algorithm", "buffer"), [(PPO, "dict"), (DQN, "vector")])
def test_a_stored_agent_acts_as_it_did(algorithm, buffer):
    name = f"agents/{algorithm.__name__.lower()}"
    agent, obs = algorithm.load(V2 / f"{name}.zip", device="cpu"), first_observations(buffer)
    obs = {key: obs[key] for key in obs.dtype.names} if obs.dtype.names else obs
    values = agent.policy.predict_values if algorithm is PPO else agent.q_net
    found = values(agent.policy.obs_to_tensor(obs)[0]).detach()
    assert_allclose(found, OUTPUTS[f"{name}/values"], atol=1e-5)
    assert_array_equal(agent.predict(obs, deterministic=True)[0], OUTPUTS[f"{name}/actions"])


def test_a_stored_comparison():
    folder, obs = V2 / "compare", first_observations("vector")
    latents = sm.load_encoder(folder / "encoders" / "vae").encode(obs)
    assert_allclose(latents, OUTPUTS["compare/vae"], atol=1e-5)
    assert_array_equal(sm.load_encoder(folder / "encoders" / "raw").encode(obs), obs)
    [estimate] = folder.glob("trials/estimate-*")
    assert sm.load_metric(estimate).distances(obs).shape == (8, 8)
    methods = json.loads((folder / "results.json").read_bytes())["methods"]
    returns = [read_trial(path).curves[0, -1] for path in folder.glob("trials/trial-*")]
    assert_allclose(sorted(returns), sorted(method["return"] for method in methods.values()))


def test_a_stored_experiment_gives_its_claims_again_and_keeps_its_runs(cli, tmp_path):
    folder = shutil.copytree(V2 / "reproduce", tmp_path / "stored")
    stored = json.loads((folder / "claims.json").read_bytes())
    command = ("reproduce", "overlap-distances", "--scale=quick", "--out", folder)
    assert "--force" in cli.error(*command)  # the folder does not say whose it is
    claims = cli.json(*command, "--force")["claims"]
    assert [
        {key: new[key] for key in old} for new, old in zip(claims, stored, strict=True)
    ] == stored
    for run in (V2 / "reproduce" / "runs").iterdir():
        assert (folder / "runs" / run.name).read_bytes() == run.read_bytes()


def test_every_public_name_loads():
    assert all(callable(getattr(sm, name)) for name in sm.__all__)


@pytest.mark.parametrize("name", ["kind", "c_r", "reward_scale", "keys", "table"])
def test_an_edited_learned_metric_is_refused(tmp_path, name):
    arrays = dict(np.load(Path(__file__).parent / "stored" / "v1" / "table.npz"))
    np.savez(tmp_path / "m.npz", **arrays | {name: arrays[name][1:] if arrays[name].ndim else "x"})
    with pytest.raises(sm.InputError, match=r"m\.npz is damaged"):
        sm.load_metric(tmp_path / "m.npz")
