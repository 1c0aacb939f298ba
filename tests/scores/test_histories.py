from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import ot
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import pdist
from scipy.stats import spearmanr

import statemetric as sm

TIGER = """states: left right
actions: listen open-left open-right
observations: hear-left hear-right
T: listen identity
T: open-left uniform
T: open-right uniform
O: * uniform
O: listen 0.85 0.15 0.15 0.85
R: listen : * : * : * -1
R: open-left : * : * : * 10
R: open-right : * : * : * 10
R: open-left : left : * : * -100
R: open-right : right : * : * -100
"""


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    (path := tmp_path_factory.mktemp("pomdp") / "tiger.pomdp").write_text(TIGER)
    return path


@pytest.fixture(scope="module")
def tiger(path):
    return sm.load_mdp(path)


@pytest.fixture(scope="module")
def episodes(path):
    return sm.collect(path, 300, env_args={"max_episode_steps": 15})


@pytest.fixture(scope="module")
def hallway():
    mdp = sm.load_mdp("statemetric/Hallway-v0")
    return mdp, sm.collect(mdp, 60, env_args={"max_episode_steps": 12})


def test_tiger_by_hand(tiger):
    # Open a door, hear the tiger left twice and right once; then a new episode.
    history = sm.Buffer(np.array([1, 1, 0, 0, 1, 0]), [1, 0, 0, 0, 0, 1], [1, 0, 0, 0, 9, 9])
    first, twice = (0.85 + 0.5 + 0.5) / 3, 0.85**2 / (0.85**2 + 0.15**2)
    left = np.array([1 - first, 0.5, 0.85, twice, 0.85, first])
    found = sm.beliefs(tiger, history)
    assert_allclose(found, np.c_[left, 1 - left])
    # Listening keeps the two states apart, and a door pays 110 more: d = max(0.9 d, 0.1 · 110).
    distances = sm.belief_distances(sm.bisimulation_metric(tiger), found)
    assert_allclose(distances, 11 * abs(left[:, None] - left), atol=1e-5)


def test_the_filter_is_the_sum_over_all_paths_of_hidden_states(hallway):
    mdp, buffer = hallway
    n, k, (x, y, z), (a, b) = 57, 5, buffer.observations[:3], buffer.actions[:2]
    P, seen = np.zeros((n * k, n)), mdp.emissions.toarray().reshape(n, k, -1)
    np.add.at(P, (mdp.outcomes.choice, mdp.outcomes.next_state), mdp.outcomes.probability)
    steps = P[a::k] * seen[:, a, y], P[b::k] * seen[:, b, z]
    paths = np.einsum("r,rs,st->rst", mdp.start * seen[:, :, x].mean(1), *steps)
    assert_allclose(sm.beliefs(mdp, buffer)[2], paths.sum((0, 1)) / paths.sum(), atol=1e-15)


def test_the_distance_between_histories_is_that_of_pot(hallway):
    metric, found = sm.bisimulation_metric(hallway[0]), sm.beliefs(*hallway)
    found = np.vstack([found[::4], found[:1], np.eye(57)[[3, 56]]])
    expected = [ot.emd2(p, q, metric.distances) for p, q in product(found, repeat=2)]
    assert_allclose(sm.belief_distances(metric, found).ravel(), expected, atol=metric.error_bound)


def test_score_holds_latents_against_the_beliefs_with_or_without_states(tiger, episodes):
    left = sm.beliefs(tiger, episodes)[:, :1]
    exact = sm.score(left, tiger, buffer=replace(episodes, states=None))
    assert exact["belief"]["stress"] < 1e-6
    assert exact["probes"]["belief"]["linear"] > 0.999
    assert "bisimulation" not in exact
    # Four pairs of a state and a latent stand for many histories, which must all count.
    seen = episodes.observations[:, None].astype(float)
    memoryless = sm.score(seen, tiger, buffer=episodes)
    expected = spearmanr(pdist(seen), pdist(left).round(9)).statistic
    assert memoryless["belief"]["spearman"] == pytest.approx(expected, abs=1e-3)
    assert memoryless["probes"]["belief"]["linear"] < 0.6
    assert "bisimulation" in memoryless


def test_the_commands_take_a_pomdp_or_its_saved_metric(cli, path, tiger, episodes):
    replace(episodes, states=None).save("log.npz")
    np.save("z.npy", sm.beliefs(tiger, episodes))
    cli.text("metric", path, "--out", "metric.npz")
    assert "belief" in cli.text("score", "z.npy", "--buffer", "log.npz", "--mdp", path)
    for source in (["--mdp", path], ["--metric", "metric.npz"]):
        [row] = cli.json("inspect", "z.npy", "--buffer", "log.npz", *source)["rows"]
        assert min(row["belief"], row["probe_belief"]) > 0.999


def test_a_stored_metric_keeps_its_observation_probabilities(tiger):
    stored = sm.load_metric(Path(__file__).parents[1] / "stored" / "v3" / "pomdp-metric.npz")
    assert_allclose(stored.mdp.emissions.toarray(), tiger.emissions.toarray())


def test_histories_of_something_else_are_refused(tiger, episodes, hallway):
    goal = sm.Buffer(np.array([20, 20]), [1, 0], [0, 0])
    for mdp, buffer, problem in [
        (sm.load_mdp("FrozenLake-v1"), episodes, "not a POMDP"),
        (tiger, replace(episodes, actions=None), "with actions"),
        (tiger, replace(episodes, actions=episodes.actions + 1), "actions are not the POMDP's"),
        (tiger, replace(episodes, observations=np.ones((len(episodes), 2))), "single numbers"),
        (hallway[0], goal, "up to row 0 of the buffer is impossible"),
    ]:
        with pytest.raises(sm.InputError, match=problem):
            sm.beliefs(mdp, buffer)
    for rows, problem in ([[0.5, 0.6]], "row 0 must"), ([0.5, 0.5], "a column for each"):
        with pytest.raises(sm.InputError, match=problem):
            sm.belief_distances(sm.bisimulation_metric(tiger), rows)
    wrapped = replace(episodes, observations=episodes.observations + 0.5, categories={})
    with pytest.warns(sm.Notice, match="belief is left out"):
        assert "belief" not in sm.score(episodes.states[:, None], tiger, buffer=wrapped)
