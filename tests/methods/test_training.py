import gymnasium as gym
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import statemetric as sm
from statemetric.learn.method import METRIC_NEEDS, with_defaults
from statemetric.methods.registry import METHODS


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
        sm.collect("FrozenLake-v1", 200, exploring_starts=True),
        sm.bisimulation_metric(sm.load_mdp("FrozenLake-v1")),
    )
    before = torch.get_rng_state()
    chosen = with_defaults(sm.method(method), {"steps": 8})
    metric = metric if {*METRIC_NEEDS} & {*chosen.needs} else None
    first, again = (sm.train_encoder(buffer, chosen, 3, metric=metric) for _ in range(2))
    first.save(tmp_path / "encoder.v1")
    loaded = sm.load_encoder(tmp_path / "encoder.v1")
    assert_array_equal(again.encode(buffer), loaded.encode(buffer))
    assert loaded.info == first.info
    assert torch.equal(before, torch.get_rng_state())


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
    assert encoder.encode(buffer.observations).shape == (12, 80)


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
        ({"method": "ada-tvae", "ada": "x"}, "blend"),
        ({"stpes": 3}, "steps"),
        ({"learning_rate": 0.1}, "Use rate"),
        ({"batch_size": 8}, "Use batch"),
        ({"latent_dim": 8}, "Use latents"),
        ({"method": "random", "steps": 8}, "Its settings are: latents, network"),
        ({"method": "raw", "latents": 8}, "no setting"),
        ({"method": "dqn", "width": 8}, "no effect"),
        ({"method": "beta-tvae", "supervised": True, "window": 8}, "no effect"),
        ({"spacing": "none", "features": 8}, "no effect"),
        ({"metric": object()}, "does not train on a metric"),
        ({"resume": True}, "checkpoint="),
        ({"steps": -1}, "steps"),
        ({"device": "cuda:99"}, "CUDA"),
        ({"method": "beta-tvae", "supervised": True}, "factors"),
        ({"network": "paper"}, "64x64"),
        ({"latents": 10**9}, "limit"),
        ({"width": 100_000}, "memory"),
        ({"batch": 10**6}, "memory"),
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


def test_a_method_takes_and_records_only_its_own_settings(cartpole):
    with pytest.raises(sm.InputError, match=r"beta-vae has no setting 'window'.*steps.*beta\.$"):
        sm.train_encoder(cartpole, "beta-vae", steps=1, window=8)
    encoder = sm.train_encoder(cartpole, "beta-vae", steps=1)
    assert {"beta", "steps"} <= encoder.info["settings"].keys()
    assert not {"window", "gamma", "alpha"} & encoder.info["settings"].keys()
    with pytest.raises(sm.InputError, match="omega has no effect"):
        sm.method("ada-tvae", ada="blend", omega=0.5)


def test_a_table_of_another_environment_is_refused(cartpole):
    table = sm.learn_metric(sm.collect("statemetric/Gridworld-v0", 3000))
    with pytest.raises(sm.InputError, match="never saw the observations of 100%"):
        sm.train_encoder(cartpole, "learned-bisim", metric=table)


def test_the_parts_of_a_tuple_action_are_read_side_by_side():
    pair = gym.spaces.Tuple([gym.spaces.Discrete(2)] * 2)
    env = gym.wrappers.TransformAction(gym.make("CartPole-v1"), lambda a: a[0], pair)
    encoder = sm.train_encoder(sm.collect(env, 200), "self-predictive", steps=1)
    assert "next_latent" in encoder.info["curve"][0]
