from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import spearmanr

import statemetric as sm

GRIDWORLD = "statemetric/Gridworld-v0"


@pytest.fixture(scope="module")
def walk():
    return sm.collect(GRIDWORLD, 3000, exploring_starts=True)


def exact(source, states, **settings):
    rows = np.unique(states)
    return rows, sm.bisimulation_metric(sm.load_mdp(source), **settings).between(
        rows[:, None], rows
    )


def test_a_table_of_a_covered_deterministic_environment_is_the_exact_metric(walk):
    learned = sm.learn_metric(walk, c_t=0.8)
    states, distances = exact(GRIDWORLD, walk.states, c_t=0.8)
    assert (learned.kind, learned.estimator) == ("standard", "table")
    assert_allclose(learned.distances(states), distances, atol=2e-6)
    assert learned.residual < 1e-5


def test_a_stochastic_environment_gets_mico_and_comes_close_to_it():
    buffer = sm.collect("FrozenLake-v1", 30_000, exploring_starts=True)
    learned = sm.learn_metric(buffer)
    states, distances = exact("FrozenLake-v1", buffer.states, kind="mico")
    assert learned.kind == "mico"
    assert_allclose(learned.distances(states), distances, atol=0.1 * distances.max())
    with pytest.raises(sm.InputError, match="deterministic environments only"):
        sm.learn_metric(buffer, kind="standard")


@pytest.mark.parametrize("kind", ["standard", "mico"])
def test_a_network_follows_the_exact_metric(walk, kind):
    learned = sm.learn_metric(walk, kind=kind, estimator="network", steps=600)
    states, distances = exact(GRIDWORLD, walk.states, kind=kind)
    pairs = np.triu_indices(len(states), 1)
    assert spearmanr(learned.distances(states)[pairs], distances[pairs])[0] > 0.8


@pytest.mark.parametrize("estimator", ["table", "network"])
def test_an_estimate_is_saved_whole(walk, tmp_path, estimator):
    with pytest.raises(sm.InputError, match="no effect on a table"):
        sm.learn_metric(walk, estimator="table", steps=3)
    learned = sm.learn_metric(walk, estimator=estimator, steps=None if estimator == "table" else 3)
    learned.save(tmp_path / "m")
    loaded = sm.load_metric(tmp_path / "m")
    assert loaded.facts() == learned.facts()
    assert np.array_equal(loaded.distances(walk.states[:9]), learned.distances(walk.states[:9]))


def test_a_buffer_that_says_too_little_is_told_so(walk):
    with pytest.raises(sm.InputError, match="never saw a reward"):
        sm.learn_metric(replace(walk, rewards=0 * walk.rewards))
    with pytest.raises(sm.InputError, match="lacks them"):
        sm.learn_metric(replace(walk, rewards=None))
    with pytest.warns(sm.Notice, match="Only"):
        sm.learn_metric(sm.collect("FrozenLake-v1", 2000))


def test_a_table_leaves_out_what_it_never_saw(walk):
    learned, every = sm.learn_metric(walk), sm.Buffer(np.arange(40), categories={"": 40})
    with pytest.raises(sm.InputError, match="was not in the buffer"):
        learned.distances([39])
    latents = np.random.default_rng(0).random((40, 2))
    share = sm.score(latents, metric=learned, buffer=every)["bisimulation"]["share_unknown"]
    known = len(np.unique(walk.states))
    assert share == pytest.approx(1 - known * (known - 1) / (40 * 39))


def test_the_commands_label_an_estimate(cli, cartpole):
    cartpole.save("b.npz")
    facts = cli.json("learn-metric", "b.npz", "--steps", 5, "--out", "m.npz")
    np.save("z.npy", cartpole.observations)
    score = ("score", "z.npy", "--buffer", "b.npz", "--metric", "m.npz")
    assert cli.json(*score)["bisimulation"]["residual"] == facts["residual"]
    assert "bisimulation (estimate)" in cli.text(*score)
    assert "Give the buffer" in cli.error("score", "z.npy", "--metric", "m.npz")
    cli.text(
        "train",
        "b.npz",
        "--method",
        "learned-bisim",
        "--metric",
        "m.npz",
        "--steps",
        2,
        "--out",
        "e",
    )
    assert sm.load_encoder("e").info["metric"]["residual"] == facts["residual"]


def test_compare_takes_an_estimate_where_there_is_no_tabular_mdp(cartpole):
    result = sm.compare(buffer=cartpole, methods=["raw"], seeds=1, train_steps=3)
    assert result.methods["raw"]["bisimulation"]["estimate"]
    assert "bisimulation (estimate)" in str(result)


def test_a_network_follows_the_exact_metric_behind_noise():
    arguments = {"env": "FrozenLake-v1", "is_slippery": False, "strength": 0.5}
    env = sm.make_env("statemetric/Noisy-v0", env_args=arguments)
    buffer, fresh = (sm.collect(env, n, n, exploring_starts=True) for n in (6000, 300))
    learned = sm.learn_metric(buffer, steps=600)
    rows = np.unique(fresh.states, return_index=True)[1]
    pairs = np.triu_indices(len(rows), 1)
    found, wanted = learned.distances(fresh.observations[rows]), exact(env, fresh.states)[1]
    assert learned.kind == "standard"
    assert spearmanr(found[pairs], wanted[pairs])[0] > 0.8


@pytest.mark.parametrize(
    ("random", "kind"), [(None, "standard"), ("reward", "mico"), ("transition", "mico")]
)
def test_randomness_is_found_where_observations_never_repeat(random, kind):
    rng, n = np.random.default_rng(0), 2000
    actions, slips = rng.integers(2, size=n), rng.random(n) < 0.3 * (random == "transition")
    room = np.append(0, np.cumsum((actions + slips)[:-1]) % 4)
    rewards = room + rng.choice([-1, 1], n) * (random == "reward")
    seen = (np.eye(4)[room] + rng.normal(0, 0.01, (n, 4))).astype(np.float32)
    assert (
        sm.learn_metric(sm.Buffer(seen, np.arange(n) == 0, actions, rewards), steps=20).kind == kind
    )


@pytest.mark.parametrize("kind", ["standard", "mico"])
def test_a_table_does_not_take_the_step_before_a_truncation_for_a_termination(kind):
    states = np.tile(np.arange(4), 30)  # every episode is cut at 3, whose future is never seen
    buffer = sm.Buffer(states, states == 0, 0 * states, np.where(states == 0, -2.0, -1.0))
    distances = sm.learn_metric(buffer, kind=kind).distances([0, 1, 2])
    assert_allclose(distances, [[0, 0.1, 0.1], [0.1, 0, 0], [0.1, 0, 0]], atol=1e-6)
