"""Every method does what it is for, with no setting changed."""

from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.spatial.distance import pdist, squareform
from scipy.stats import spearmanr
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold, cross_val_score

import statemetric as sm
from statemetric.mdp.values import optimal_q

GRIDWORLD, SQUARES = "statemetric/Gridworld-v0", "statemetric/XYSquares-v0"
MDP = sm.load_mdp(GRIDWORLD)
LIVE = np.flatnonzero(MDP.live)


@cache
def on_gridworld(method):
    exact = {"metric": sm.bisimulation_metric(MDP)} if method == "dqn-bisim" else {}
    return sm.train_encoder(sm.collect(GRIDWORLD, 3000), method, **exact).encode(LIVE)


@cache
def squares():
    """The environment whose observations never overlap, at one pixel for each position."""
    walk = sm.collect(SQUARES, 10_000)
    frames = [
        f[:, ::8, ::8, 0] / 255 for f in (walk.observations, sm.load_mdp(SQUARES).observations)
    ]
    return sm.Buffer(frames[0], walk.episode_starts, walk.actions), frames[1]


def on_squares(method, **settings):
    buffer, frames = squares()
    encoder = sm.train_encoder(buffer, method, **settings)
    return encoder, sm.score(
        encoder.encode(frames), factors=sm.load_mdp(SQUARES).factors, dci=False
    )


def order(method, kind="standard", distance="euclidean"):
    exact = sm.bisimulation_metric(MDP, kind=kind).between(LIVE[:, None], LIVE)
    found = pdist(on_gridworld(method), distance)
    return spearmanr(found, squareform(exact, checks=False).round(5))[0]


def test_raw_is_the_observation_and_random_keeps_states_apart():
    assert_array_equal(on_gridworld("raw"), np.eye(36)[LIVE])
    assert pdist(on_gridworld("random")).min() > 0.01
    assert abs(order("random")) < 0.2


@pytest.mark.parametrize("method", ["beta-vae", "ada-gvae"])
def test_a_vae_reconstructs_what_it_sees(method):
    encoder, frames = on_squares(method)[0], squares()[1]
    places = encoder.decode(encoder.encode(frames)).argmax(1)
    assert np.mean(places == frames.reshape(64, -1).argmax(1)) > 0.9


@pytest.mark.parametrize("method", ["beta-tvae", "ada-tvae"])
def test_time_repairs_a_vae_whose_observations_do_not_overlap(method):
    assert (
        on_squares(method)[1]["factors"]["spearman"]
        > 0.75
        > 0.4
        > on_squares("random")[1]["factors"]["spearman"]
    )


def test_actions_give_each_factor_a_latent():
    assert on_squares("ada-tvae", ada="actions", steps=900)[1]["mig"] > 0.25


@pytest.mark.parametrize("method", ["dqn", "self-predictive"])
def test_q_star_can_be_read_from_the_latents(method):
    """With a superfluous feature there are too many rows for any latents to fit them."""
    feature, chosen = {"encoding": "OH"}, sm.method(method)
    mdp, buffer = (
        sm.load_mdp(GRIDWORLD, env_args=feature),
        sm.collect(GRIDWORLD, 3000, env_args=feature),
    )
    q_star, folds = (
        optimal_q(mdp, chosen.options()["gamma"])[mdp.live],
        KFold(5, shuffle=True, random_state=0),
    )

    def explained(**settings):
        latents = sm.train_encoder(buffer, chosen, **settings).encode(mdp.observations[mdp.live])
        return cross_val_score(Ridge(1e-4), latents, q_star, cv=folds).mean()

    assert explained() > 0.85 > 0.7 > explained(steps=0)


@pytest.mark.parametrize(
    ("method", "kind", "distance", "least"),
    [
        ("dqn-bisim", "standard", "euclidean", 0.75),
        ("learned-bisim", "standard", "euclidean", 0.75),
        ("bisim-triplet", "standard", "cityblock", 0.8),
        ("mico", "mico", "cosine", 0.6),
        ("dbc", "on-policy", "cityblock", 0.6),
    ],
)
def test_distances_follow_the_exact_metric(method, kind, distance, least):
    assert order(method, kind, distance) > least
