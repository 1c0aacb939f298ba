"""The methods for noisy observations, scored by the true states under fresh noise."""

from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy.linalg import eigvalsh
from scipy.spatial.distance import cdist, pdist
from scipy.special import log_softmax
from scipy.stats import spearmanr
from sklearn.linear_model import LinearRegression
from sklearn.neighbors import KNeighborsRegressor

import statemetric as sm
from statemetric.encoders.quick import quick_encode
from statemetric.learn.features import RIDGE, unexplained_share
from statemetric.learn.fitting import fitting_of
from statemetric.methods.mrq import BINS, two_hot
from statemetric.methods.st_dim import info_nce

QUICK = {"steps": 300, "batch": 128}


@pytest.fixture(scope="module")
def beacon():
    env = sm.Noisy(gym.make("statemetric/Beacon-v0", size=3), 0.5)
    return sm.collect(env, 10_000), sm.collect(env, 1200, 1)


def nearest_agrees(encoder, fresh):
    """How often the nearest latent in other episodes has the agent, and the beacon, in place."""
    latents, half = encoder.encode(fresh.observations), 303
    nearest = half + cdist(latents[:half], latents[half:]).argmin(1)
    known = np.isin(fresh.states[:half], fresh.states[half:])
    return (fresh.factors[nearest] == fresh.factors[:half])[known].reshape(-1, 2, 2).all(2).mean(0)


def test_ours_keeps_the_agent_and_its_goal_where_the_observation_is_mostly_noise(beacon):
    assert nearest_agrees(sm.train_encoder(beacon[0], "raw"), beacon[1])[0] < 0.7
    encoder = sm.train_encoder(beacon[0], "controllable", steps=500)
    assert nearest_agrees(encoder, beacon[1]).min() > 0.95


def test_without_rewards_ours_spaces_the_agent_by_steps_apart(beacon):
    buffer, fresh = beacon
    with pytest.warns(sm.Notice, match="no rewards"):
        encoder = sm.train_encoder(replace(buffer, rewards=None), "controllable", **QUICK)
    apart = pdist(encoder.encode(fresh.observations[::3]))
    assert spearmanr(apart, pdist(fresh.factors[::3, :2], "cityblock"))[0] > 0.85


def test_without_actions_ours_still_orders_a_clean_environment():
    buffer = sm.collect("statemetric/Beacon-v0", 3000, env_args={"size": 5})
    cells = sm.Buffer(buffer.observations[:, :25], buffer.episode_starts)
    with pytest.warns(sm.Notice, match="no (actions|rewards)"):
        encoder = sm.train_encoder(cells, "controllable", **QUICK)
    apart = pdist(encoder.encode(np.eye(25)))
    assert spearmanr(apart, pdist(np.indices((5, 5)).reshape(2, -1).T, "cityblock"))[0] > 0.8


def test_ours_takes_continuous_actions():
    rng, n = np.random.default_rng(0), 16_000
    actions = rng.normal(size=(400, 50, 2))
    places = (actions.cumsum(1) - actions + rng.normal(0, 3, (400, 1, 2))).reshape(-1, 2)
    noise = rng.normal(size=(400, 50, 10)).cumsum(1) + rng.normal(0, 9, (400, 1, 10))
    seen = np.hstack([places, noise.reshape(-1, 10)]) @ rng.normal(size=(12, 12))
    starts = np.arange(len(seen)) % 50 == 0
    buffer = sm.Buffer(seen, starts, actions.reshape(-1, 2), np.zeros(len(seen)))
    latents = sm.train_encoder(buffer.subset(slice(n)), "controllable", **QUICK).encode(seen)
    raw, ours = (
        KNeighborsRegressor().fit(x[:n], places[:n]).score(x[n:], places[n:])
        for x in (seen, latents)
    )
    assert raw < 0.3 < 0.7 < ours
    assert spearmanr(pdist(latents[n::10]), pdist(places[n::10]))[0] > 0.35


def test_ours_can_be_spaced_by_a_metric():
    env = sm.Noisy(gym.make("FrozenLake-v1", is_slippery=False), 0.5)
    buffer, fresh = (sm.collect(env, n, n, exploring_starts=True) for n in (6000, 1200))
    exact = sm.bisimulation_metric(sm.load_mdp(env))
    encoder = sm.train_encoder(buffer, "controllable", spacing="metric", metric=exact, **QUICK)
    scores = sm.score(
        encoder.encode(fresh.observations[::4]), states=fresh.states[::4], metric=exact
    )
    assert scores["bisimulation"]["spearman"] > 0.7


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"spacing": "far"}, "metric"),
        ({"keep": "all"}, "predictable"),
        ({"horizon": 0}, "horizon"),
        ({"features": 10**6}, "up to"),
        ({"spacing": "none", "action_weight": 0, "motion_weight": 0, "value_weight": 0}, "nothing"),
    ],
)
def test_bad_settings_are_refused(settings, words):
    with pytest.raises(sm.InputError, match=words):
        sm.method("controllable", **settings)


@pytest.mark.parametrize("method", ["acro", "acdf"])
def test_a_baseline_finds_the_agent_behind_noise(beacon, method):
    before, after = (
        nearest_agrees(sm.train_encoder(beacon[0], method, steps=n, batch=128), beacon[1])[0]
        for n in (0, 300)
    )
    assert after > before + 0.3


@pytest.mark.parametrize("method", ["simsr", "mrq"])
def test_a_baseline_learns_where_rewards_are(method):
    buffer = sm.collect("statemetric/Beacon-v0", 4000, env_args={"size": 3})
    seen, rewards = (
        buffer.observations[buffer.steps_left > 0],
        buffer.rewards[buffer.steps_left > 0],
    )
    settings = {"latents": 8} | ({"value_weight": 0} if method == "simsr" else {})
    before, after = (
        LinearRegression().fit(latents, rewards).score(latents, rewards)
        for n in (0, 200)
        for latents in [sm.train_encoder(buffer, method, steps=n, **settings).encode(seen)]
    )
    assert after > before + 0.15


@pytest.mark.parametrize("network", ["small", "mlp"])
def test_st_dim_picks_out_the_next_frame_unless_the_frames_are_shuffled(network):
    walk = sm.collect("statemetric/XYSquares-v0", 3000, env_args={"step_size": 3})
    frames = walk.observations[:, 16:48, 16:48]
    real, shuffled = (
        sm.train_encoder(sm.Buffer(x, walk.episode_starts), "st-dim", steps=80, network=network)
        for x in (frames, np.random.default_rng(0).permutation(frames))
    )
    assert (
        real.info["curve"][-1]["global"] < np.log(64) - 0.4 < shuffled.info["curve"][-1]["global"]
    )


def test_the_losses_against_scipy():
    rng = np.random.default_rng(0)
    errors, blind = rng.normal(size=(2, 20, 3)) @ rng.normal(size=(2, 3, 3))
    shares = eigvalsh(*(e.T @ e / 20 + RIDGE * np.eye(3) for e in (errors, blind)))
    assert_allclose(unexplained_share(*map(torch.tensor, (errors, blind))), shares.mean(), 1e-5)
    queries, keys = rng.normal(size=(2, 5, 2, 3))
    log_probabilities = [log_softmax(queries[:, p] @ keys[:, p].T, 1).diagonal() for p in (0, 1)]
    assert_allclose(info_nce(*map(torch.tensor, (queries, keys))), -np.mean(log_probabilities))
    rewards = np.array([-1, -0.33, 0, 0.97, 1])
    weights = two_hot(torch.tensor(rewards)).numpy()
    assert_allclose(weights.sum(1), 1)
    assert_allclose(weights @ np.linspace(-1, 1, BINS), rewards, atol=1e-12)


def test_whitening_evens_out_the_directions_and_leaves_an_ordinary_network(tmp_path):
    rng = np.random.default_rng(0)
    seen = rng.normal(size=(500, 4)) * [1, 1, 1, 6] @ np.linalg.qr(rng.normal(size=(4, 4)))[0]
    buffer = sm.Buffer(seen, np.arange(500) % 50 == 0)
    for standardise, low, high in ((True, 4, 10), ("whiten", 1, 1.6)):
        encoder = sm.train_encoder(buffer, "random", standardise=standardise)
        first = encoder.trunks["observation"].dense[1]
        assert type(first) is torch.nn.Linear
        hidden = first(encoder.inputs(encoder.inputs.checked(seen))).detach()
        lengths = np.linalg.svd(hidden, compute_uv=False)
        assert low < lengths[0] / lengths[3] < high
    encoder.save(tmp_path / "e")
    assert np.array_equal(encoder.encode(seen), sm.load_encoder(tmp_path / "e").encode(seen))


def test_the_decoder_gives_observations_back_and_has_no_say_in_the_latents():
    buffer = sm.collect("statemetric/Beacon-v0", 2000, env_args={"size": 3})
    encoder = sm.train_encoder(buffer, "controllable", decoder=True, steps=200, batch=64)
    seen = buffer.observations
    assert np.square(encoder.decode(encoder.encode(seen)) - seen).mean() < 0.3 * seen.var(0).mean()
    fitting = fitting_of(buffer, sm.method("controllable", decoder=True), 0, torch.device("cpu"))
    fitting.trainer.objective(fitting.batches[0])["decoding"].backward()
    assert all(weight.grad is None for weight in fitting.encoder.network.parameters())


@pytest.mark.parametrize("side", [20, 32])
def test_agents_see_images_as_the_encoder_does(side):
    walk = sm.collect(sm.Noisy(gym.make("statemetric/XYSquares-v0")), 100)
    buffer = replace(walk, observations=walk.observations[:, :side, :side])
    encoder = sm.train_encoder(buffer, "controllable", steps=3)
    frames = buffer.observations[:4]
    assert_allclose(quick_encode(encoder)(frames), encoder.encode(frames), atol=1e-5)


def test_images_that_are_shrunk_once_train_as_those_shrunk_each_time(monkeypatch):
    buffer = sm.collect("statemetric/XYSquares-v0", 200)
    once = sm.train_encoder(buffer, "acro", steps=3, largest_side=16)
    monkeypatch.setattr("statemetric.learn.batches.MOST_CACHED_BYTES", 0)
    each = sm.train_encoder(buffer, "acro", steps=3, largest_side=16)
    assert_allclose(*(e.encode(buffer.observations) for e in (once, each)), atol=1e-5)
