"""Models estimated from steps, and how far their metrics can be trusted."""

import ast

import gymnasium as gym
import numpy as np
import oracles
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import statemetric as sm
from statemetric.mdp.counts import counted
from statemetric.mdp.model import Names

pytestmark = pytest.mark.filterwarnings("ignore::statemetric.Notice")


def test_sampling_a_lake_approaches_its_table_and_a_buffer_gives_the_same(tmp_path):
    sm.collect("FrozenLake-v1", 4000, seed=3).save(tmp_path / "steps.npz")
    with pytest.warns(sm.Notice, match="estimated from 4,000 transitions"):
        mdp = sm.load_mdp("FrozenLake-v1", sample=4000, seed=3)
    assert_array_equal(sm.load_mdp(tmp_path / "steps.npz").visits, mdp.visits)
    assert mdp.states == tuple(map(str, range(16)))
    assert (mdp.visits.sum(), mdp.start[0]) == (4000, 1)
    P, _ = oracles.arrays_of(gym.make("FrozenLake-v1").unwrapped.P)
    errors = np.abs(mdp.transitions.toarray().reshape(16, 4, 17) - P[:16]).max(2)
    assert (errors * np.sqrt(mdp.visits)).max() < 4 * 0.5  # four standard deviations
    assert_array_equal(errors[mdp.visits.sum(1) == 0], 0)  # holes end episodes


def test_blackjack_is_named_by_its_observations_and_follows_the_rules():
    mdp = sm.load_mdp("Blackjack-v1", sample=3000)
    hard_21 = [
        row for row, name in enumerate(mdp.states) if name.startswith("(21,") and name[-2] == "0"
    ]
    hit = [row for row in hard_21 if mdp.visits[row, 1]]
    assert hit
    assert_allclose(mdp.rewards[hit, 1], -1)


def test_frames_that_repeat_are_states(squares):
    mdp = sm.load_mdp(squares)
    assert mdp.n_states == len(np.unique(squares.factors, axis=0))
    assert len(mdp.outcomes.choice) == mdp.rewards.size


def test_what_cannot_be_counted_is_refused(cartpole, tmp_path):
    rows = "".join(f"{i},{i * 0.37:.3f},{i + 1},{i % 2}\n" for i in range(1500))
    (tmp_path / "log.csv").write_text("state,action,next_state,reward\n" + rows)
    for source, options, cause in (
        (cartpole, {}, "different observations"),
        (cartpole, {"sample": 9}, "sample has no effect"),
        ("Pendulum-v1", {"sample": 20}, "discrete actions"),
        ("Blackjack-v1", {}, "--sample"),
        (tmp_path / "log.csv", {}, "must be discrete"),
    ):
        with pytest.raises(sm.InputError, match=cause):
            sm.load_mdp(source, **options)


def test_no_error_is_claimed_without_steps_or_without_a_reward():
    with pytest.raises(sm.InputError, match="not estimated"):
        sm.bisimulation_metric(sm.load_mdp("FrozenLake-v1")).sampling_error()
    with pytest.raises(sm.InputError, match="the same reward"):
        sm.bisimulation_metric(sm.load_mdp("FrozenLake8x8-v1", sample=50)).sampling_error()


@pytest.mark.parametrize("visits", [3, 300])
def test_the_sampling_error_covers_the_true_one_and_is_not_far_wider(visits):
    rng, real, claimed = np.random.default_rng(0), [], []
    for seed in range(20):
        P, R = oracles.random_arrays(seed, 4, 2, 3)
        mdp = sm.MDP.from_arrays(P, R)
        o, ends = mdp.outcomes, zip(mdp.offsets, mdp.offsets[1:], strict=False)
        rows = [rng.choice(np.arange(a, b), visits, p=o.probability[a:b]) for a, b in ends]
        estimate = counted(o.take(np.concatenate(rows)), Names.numbered(4, 2), "steps", None)
        metric = sm.bisimulation_metric(estimate, 0.6)
        gaps = np.abs(metric.distances - sm.bisimulation_metric(mdp, 0.6).distances)
        real.append((gaps.max(), gaps.mean()))
        claimed.append(metric.sampling_error(seed=seed))
    assert (np.array(real) <= claimed).mean(0).min() >= 0.93
    assert (np.mean(claimed, 0) < 20 * np.mean(real, 0)).all()


@pytest.mark.filterwarnings("ignore::statemetric.Notice")
def test_a_sampled_model_keeps_its_names(tmp_path):
    path = tmp_path / "ring.csv"
    path.write_text("state,action,next_state,reward\n1,go,2,0\n2,go,3,0\n3,go,1,1\n")
    true, sampled = (sm.bisimulation_metric(sm.load_mdp(path, sample=n)) for n in (None, 300))
    assert (sampled.states, sampled.mdp.actions) == (("1", "2", "3"), ("go",))
    assert sampled.between("1", "2") == pytest.approx(true.between("1", "2"), abs=1e-5)


@pytest.mark.filterwarnings("ignore::statemetric.Notice")
def test_slips_around_an_estimated_model(cli, tmp_path):
    cli.text(
        "metric",
        "Blackjack-v1",
        "--sample",
        300,
        "--resamples",
        0,
        "--out",
        "m.npz",
        "--report",
        "m.html",
    )
    assert ")?" in (tmp_path / "m.html").read_text()
    metric = sm.load_metric(tmp_path / "m.npz")
    first, second = metric.states[40], metric.states[60]
    assert metric.between(*map(ast.literal_eval, (first, second))) == metric.between(first, second)
    with pytest.raises(sm.InputError, match="what aggregate gives"):
        metric.value_lost(0.02)
    merging = ("metric", "FrozenLake-v1", "--aggregate", 0, "--out-model")
    assert "another kind of output" in cli.error(*merging, "m.npz")
    cli.text(*merging, "small.npz")
    with pytest.raises(sm.InputError, match="load_mdp"):
        sm.load_metric(tmp_path / "small.npz")
