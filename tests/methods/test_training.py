import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import statemetric as sm
from statemetric.learn import run
from statemetric.mdp.values import optimal_q
from statemetric.methods import METHODS


def frames(shape, dtype=np.uint8, rows=12):
    return sm.Buffer(
        np.random.default_rng(0).integers(256, size=(rows, *shape)).astype(dtype),
        np.arange(rows) == 0,
    )


@pytest.mark.parametrize("method", METHODS)
def test_every_method_is_repeatable_leaves_global_generators_alone_and_saves_whole(
    tmp_path, method
):
    buffer, metric = (
        sm.collect("FrozenLake-v1", 200),
        sm.bisimulation_metric(sm.load_mdp("FrozenLake-v1")),
    )
    before = torch.get_rng_state()
    first, again = (sm.train_encoder(buffer, method, 3, steps=8, metric=metric) for _ in range(2))
    first.save(tmp_path / "encoder.v1")
    loaded = sm.load_encoder(tmp_path / "encoder.v1")
    assert_array_equal(again.encode(np.arange(16)), loaded.encode(np.arange(16)))
    assert loaded.info == first.info
    assert torch.equal(before, torch.get_rng_state())


def test_time_repairs_a_vae_whose_observations_do_not_overlap():
    mdp, buffer = (
        sm.load_mdp("statemetric/XYSquares-v0"),
        sm.collect("statemetric/XYSquares-v0", 10_000),
    )

    def scores(method, steps=400, **settings):
        latents = sm.train_encoder(buffer, method, steps=steps, **settings).encode(mdp.observations)
        return sm.score(latents, factors=mdp.factors, dci=False)

    assert scores("beta-vae")["factors"]["spearman"] < 0.4
    assert scores("beta-tvae")["factors"]["spearman"] > 0.85
    assert scores("ada-tvae", 900, ada="actions")["mig"] > 0.25


def test_offline_dqn_learns_q_star_and_its_loss_pulls_towards_the_metric():
    name = "statemetric/Gridworld-v0"
    buffer, metric = sm.collect(name, 3000), sm.bisimulation_metric(sm.load_mdp(name))
    live = np.flatnonzero(metric.mdp.live)
    settings = {"steps": 3000, "rate": 3e-3, "gamma": 0.8, "latents": 12}
    plain, pulled = (
        sm.train_encoder(buffer, m, metric=metric, **settings).encode(live)
        for m in ("dqn", "dqn-bisim")
    )
    q_star, design = optimal_q(metric.mdp, 0.8)[live], np.column_stack([plain, np.ones(len(live))])
    assert np.abs(design @ np.linalg.lstsq(design, q_star)[0] - q_star).max() < 0.05
    stresses = [
        sm.score(z, states=live, metric=metric)["bisimulation"]["stress"] for z in (plain, pulled)
    ]
    assert stresses[1] < stresses[0] - 0.1


@pytest.mark.parametrize(
    ("shape", "dtype", "layout"),
    [
        ((84, 84), np.uint8, "HW"),
        ((2, 64, 64), np.uint8, "CHW"),
        ((4, 84, 84, 3), np.uint8, "SHWC"),
        ((210, 160, 3), np.uint8, "HWC"),
        ((3, 30, 17), np.float64, "CHW"),
        ((7, 7, 3), np.uint8, ""),
        ((), np.float32, ""),
    ],
)
def test_observations_of_every_shape_train(shape, dtype, layout):
    buffer = frames(shape, dtype)
    encoder = sm.train_encoder(buffer, steps=2)
    assert encoder.inputs.parts[0].layout == layout
    assert encoder.encode(buffer.observations).shape == (12, 9)


def test_channels_first_and_last_are_the_same_images():
    last = frames((16, 16, 16))
    first = sm.Buffer(last.observations.transpose(0, 3, 1, 2), last.episode_starts)
    latents = [
        sm.train_encoder(b, "random", layout=axes).encode(b.observations)
        for b, axes in ((last, "HWC"), (first, "CHW"))
    ]
    assert_allclose(*latents, atol=1e-5)


def test_the_papers_network_has_the_authors_size(squares):
    assert (
        sum(
            p.numel()
            for p in sm.train_encoder(squares, "ada-tvae", network="paper", steps=1).parameters()
        )
        == 910_931
    )


@pytest.mark.parametrize("network", ["small", "paper"])
def test_a_killed_run_resumes_to_the_same_weights(tmp_path, monkeypatch, squares, network):
    settings = {"steps": 6, "batch": 4, "network": network}
    monkeypatch.setattr(run, "SECONDS_BETWEEN_CHECKPOINTS", 0)
    run.Run(squares, METHODS["ada-tvae"], 0, "cpu", settings).advance(4, tmp_path / "c")
    with pytest.raises(sm.InputError, match="another seed"):
        sm.train_encoder(squares, "ada-tvae", seed=1, checkpoint=tmp_path / "c", **settings)
    resumed = run.Run(squares, METHODS["ada-tvae"], 0, "cpu", settings)
    resumed.advance(1, tmp_path / "c")
    assert resumed.step == 3
    resumed.advance(6)
    whole = sm.train_encoder(squares, "ada-tvae", **settings)
    assert resumed.result().info == whole.info
    assert all(map(torch.equal, resumed.result().parameters(), whole.parameters()))


def test_divergence_stops_the_run_and_keeps_the_last_good_checkpoint(tmp_path, cartpole):
    with pytest.raises(sm.InputError, match=r"loss is (nan|inf).*rate below.*last good checkpoint"):
        sm.train_encoder(cartpole, "ada-tvae", rate=1e6, checkpoint=tmp_path / "c")
    assert (tmp_path / "c").is_file()


@pytest.mark.parametrize(
    ("observations", "cause"),
    [
        (np.zeros((64, 64, 1), np.uint8), "Give a batch"),
        (np.full((1, 64, 64, 1), 0.5), "unscaled"),
        (np.full((1, 64, 64, 1), np.nan), "NaN"),
        ({"a": np.zeros(3)}, "one array"),
    ],
)
def test_encode_names_what_is_wrong(squares, observations, cause):
    with pytest.raises(sm.InputError, match=cause):
        sm.train_encoder(squares, "random").encode(observations)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"ada": "x"}, "blend"),
        ({"stpes": 3}, "steps"),
        ({"steps": -1}, "steps"),
        ({"device": "cuda:99"}, "CUDA"),
        ({"supervised": True}, "factors"),
        ({"network": "paper"}, "64x64"),
    ],
)
def test_bad_settings_are_refused(cartpole, settings, cause):
    with pytest.raises(sm.InputError, match=cause):
        sm.train_encoder(cartpole, **settings)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_an_encoder_trained_on_a_gpu_gives_the_same_latents_on_a_cpu(tmp_path, squares):
    encoder = sm.train_encoder(squares, steps=50, device="cuda", checkpoint=tmp_path / "c")
    encoder.save(tmp_path / "e")
    assert_allclose(
        sm.load_encoder(tmp_path / "e").encode(squares.observations),
        encoder.encode(squares.observations),
        atol=1e-2,
    )
