from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.linalg import sqrtm
from scipy.spatial.distance import cdist

import statemetric as sm
from statemetric.methods.bisim_triplet import behavioural_order
from statemetric.methods.dbc import dbc_loss
from statemetric.methods.mico import mico_distances


def test_mico_distances_against_scipy():
    x, y = np.random.default_rng(0).normal(size=(2, 5, 3))
    wanted = ((x**2).sum(1)[:, None] + (y**2).sum(1)) / 2 + 0.1 * np.arccos(
        1 - cdist(x, y, "cosine")
    )
    assert mico_distances(torch.tensor(x), torch.tensor(y)).numpy() == pytest.approx(wanted)


def test_dbc_against_the_general_wasserstein_distance_of_gaussians():
    z, mean, deviation = np.random.default_rng(0).random((3, 2, 4))
    a, b = (np.diag(row**2) for row in deviation)
    bures = np.trace(a + b - 2 * sqrtm(sqrtm(a) @ b @ sqrtm(a)))
    transport = np.sqrt(np.square(mean[0] - mean[1]).sum() + bures)
    wanted = (np.abs(z[0] - z[1]).sum() - 0.75 - 0.9 * transport) ** 2
    loss = dbc_loss(*map(torch.tensor, (z, [1.0, 0.25], mean, deviation)), 0.9)
    assert loss.item() == pytest.approx(wanted)


def test_the_default_of_dbc_equals_that_default_spelled_out(cartpole):
    def trained(**settings):
        return sm.train_encoder(cartpole, "dbc", steps=3, **settings)

    default, spelled = trained(), trained(dynamics="probabilistic")
    assert default.info == spelled.info
    assert default.info["settings"]["dynamics"] == "probabilistic"
    assert all(map(torch.equal, default.parameters(), spelled.parameters()))
    assert trained(dynamics="deterministic").info["curve"] != default.info["curve"]
    with pytest.raises(sm.InputError, match="dynamics"):
        trained(dynamics="")


def test_behaviour_orders_a_triplet_and_time_decides_where_it_ties():
    swap, keep = behavioural_order(*torch.tensor([[0.5, 0.1, 0.2, 0.2], [0.1, 0.5, 0.2, 0.2]]))
    assert swap.tolist() == [True, False, False, False]
    assert keep.tolist() == [True, True, True, False]


def test_without_rewards_bisim_triplet_goes_by_time(squares):
    with pytest.warns(sm.Notice, match="time alone"):
        encoder = sm.train_encoder(
            sm.Buffer(squares.observations, squares.episode_starts), "bisim-triplet", steps=2
        )
    assert "metric" not in encoder.info


def test_the_default_method_follows_what_the_buffer_holds(cartpole):
    def default(buffer, **settings):
        made = sm.train_encoder(buffer, steps=1, **settings)
        return made.info["method"], made.n_latents, made.decoder is not None

    silent = sm.Buffer(cartpole.observations, cartpole.episode_starts)
    assert default(cartpole) == ("salient", 80, False)
    assert default(cartpole, network="mlp") == default(cartpole)
    with pytest.raises(sm.InputError, match=r"salient has no setting 'window'.*beta-tvae"):
        default(cartpole, window=8)
    with pytest.warns(sm.Notice, match="no actions"):
        assert default(silent) == default(cartpole)
    assert sm.train_encoder(sm.Buffer(cartpole.observations)).info["method"] == "pca"
    with pytest.warns(sm.Notice, match="no rewards"):
        assert default(replace(silent, actions=cartpole.actions)) == default(cartpole)
