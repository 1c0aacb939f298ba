import itertools
import math
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import oracles
import ot
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import statemetric as sm
from statemetric.metrics.pairs import blocks, landmarks, search, turns

KINDS = ["standard", "lax", "on-policy", "mico"]
SIZES = st.integers(0, 10**6), st.integers(4, 40), st.integers(1, 4)  # seed, states, actions
deterministic_models = st.builds(oracles.random_arrays, *SIZES, st.just(1), st.booleans())
sparse_models = st.builds(oracles.random_arrays, *SIZES, st.integers(2, 3), st.booleans())


@pytest.fixture(autouse=True)
def _never_solve_the_whole(request, monkeypatch):
    if "whole" not in request.node.name:
        monkeypatch.setattr(search.PairSearch, "_work_of_whole", lambda *_: math.inf)


def check(mdp, tol, states=None, reached=True, budget=None, **options):
    """The bounds hold the full solver's distances, with no allowance but that solver's own."""
    states = np.arange(min(mdp.n_states, 8)) if states is None else states
    metric = sm.bisimulation_metric(mdp, tol=1e-9, **options)
    exact = metric.distances[states[:, None], states]
    lower, upper = sm.pair_distances(mdp, states[:, None], states, tol, **options, **budget or {})
    assert (lower <= exact + metric.error_bound).all()
    assert (exact - metric.error_bound <= upper).all()
    assert ((upper - lower).max() <= tol) == reached


def random_mdp(states, successors, actions=3):
    P, R = oracles.random_arrays(0, states, actions, successors)
    return sm.MDP.from_arrays(P, R)


@pytest.mark.parametrize("kind", KINDS)
@given(oracles.small_models, st.sampled_from([0.0, 0.5, 0.9]), st.sampled_from([0.3, 1e-3, 1e-7]))
def test_bounds_hold_the_distances_of_the_full_solver(kind, model, c_t, tol):
    check(sm.MDP.from_arrays(*model, layout="SAS"), tol, np.arange(4), c_t=c_t, kind=kind)


@given(deterministic_models, st.sampled_from([0.0, 0.9, 0.99]), st.sampled_from([0.3, 1e-2, 1e-7]))
def test_beams_hold_the_distances_of_the_full_solver(model, c_t, tol):
    check(sm.MDP.from_arrays(*model, layout="SAS"), tol, c_t=c_t, c_r=0.2)


@given(st.integers(0, 10**6), st.booleans())
def test_the_six_vertices_of_the_dual_give_the_transport_cost_of_pot(seed, coarse):
    rng = np.random.default_rng(seed)
    for costs, masses in zip(rng.random((20, 3, 3)), rng.random((20, 2, 3)), strict=True):
        if coarse:  # ties, and points without mass
            costs, masses = (2 * costs).round(), masses.round() + np.eye(2, 3)
        p, q = masses / masses.sum(1, keepdims=True)
        assert blocks.transport(costs.T, p, q) == pytest.approx(ot.emd2(p, q, costs), abs=1e-14)


@given(sparse_models, st.sampled_from([0.0, 0.5, 0.9]), st.sampled_from([1e-60, 1.0, 1e60]))
def test_every_sweep_of_a_block_holds_the_distance_of_the_full_solver(model, c_t, scale):
    P, R = model
    mdp = sm.MDP.from_arrays(P, scale * (R + 1), layout="SAS")
    metric = sm.bisimulation_metric(mdp, c_t, tol=1e-9 * scale)
    found = search.PairSearch(mdp, c_t, 1 - c_t, scale, "standard")
    steps = blocks.Blocks(found._model, 1e7).narrow(*found.q.labels[:2].tolist(), 0)
    lower, upper, _ = np.array(list(steps)).T
    assert lower.max() <= metric.distances[0, 1] <= upper.min()
    assert upper[-1] - lower[-1] < 1e-3 * scale


def test_blocks_narrow_what_a_search_cannot_in_the_same_work(monkeypatch):
    """A walk on a torus, where no state ends the episode and every reward is different."""
    turn = [sparse.csr_array(np.roll(np.eye(20), k, 1)) for k in range(-1, 2)]
    moves = [sparse.kron(turn[i], turn[j]) for i, j in ((0, 1), (1, 0), (2, 1), (1, 2))]
    P = [0.5 * moves[a] + 0.3 * moves[a - 1] + 0.2 * moves[a - 3] for a in range(4)]
    mdp = sm.MDP.from_arrays(P, np.random.default_rng(0).random((400, 4)))
    exact = sm.bisimulation_metric(mdp, 0.7).distances[0, 210]
    gaps = []
    for support in (3, 0):
        monkeypatch.setattr(blocks, "SUPPORT", support)
        found = search.PairSearch(mdp, 0.7, 0.3, 1e-4, "standard")
        [lower], [upper] = found.bounds(np.array([0]), np.array([210]), most_work=1e6)
        assert lower <= exact <= upper
        gaps.append(upper - lower)
    assert gaps[0] < gaps[1] / 3


@given(oracles.small_models, st.integers(0, 100))
def test_the_lax_kind_takes_states_that_lack_actions(model, seed):
    P, R = model
    lacking = np.random.default_rng(seed).random(R.shape) < 0.4
    lacking[np.arange(len(R)), np.arange(len(R)) % R.shape[1]] = False
    check(sm.MDP.from_arrays(P * ~lacking[..., None], R, layout="SAS"), 1e-3, kind="lax")


@pytest.mark.parametrize("name", ["FrozenLake-v1", "Taxi-v4"])
@pytest.mark.parametrize("merging", [0, math.inf], ids=["merged", "unmerged"])
def test_episodes_end_and_bisimilar_states_need_not_be_merged(name, merging, monkeypatch):
    monkeypatch.setattr(search, "MERGING_BYTES_PER_OUTCOME", merging)
    mdp = sm.load_mdp(name)
    check(mdp, 1e-5, np.random.default_rng(0).choice(mdp.n_states, 12, replace=False))


def test_a_chain_too_long_to_refine_has_the_distances_of_its_closed_form(monkeypatch):
    """Each state leads to the one before it, and the first pays 1 for ever."""
    monkeypatch.setattr(search, "MERGING_WORK", 1e6)
    n = 100_000
    back = sparse.csr_array((np.ones(n), (np.arange(n), np.maximum(np.arange(n) - 1, 0))), (n, n))
    mdp = sm.MDP.from_arrays([back], np.arange(n) == 0)
    first, second = np.array([0, 1, 30, n - 1]), np.array([n - 1, 2, 7, n - 2])
    lower, upper = sm.pair_distances(mdp, first, second, 1e-11, c_t=0.5)
    exact = np.abs(0.5**first - 0.5**second)  # without rounding
    assert ((lower <= exact) & (exact <= upper) & (upper - lower <= 1e-11)).all()


@pytest.mark.parametrize("successors", [1, 3])
@pytest.mark.parametrize("budget", [{"seconds": 1e-9}, {"memory": 1e5, "seconds": None}], ids=str)
def test_bounds_hold_when_the_budget_ends(successors, budget):
    mdp = random_mdp(300 if successors == 1 else 80, successors)
    with pytest.warns(sm.Notice, match=r"budget ended before \d+ of 9 pairs reached tol=1e-06"):
        check(mdp, 1e-6, np.arange(3), reached=False, budget=budget)


def test_time_is_shared_between_the_pairs(monkeypatch):
    """No pair can reach `tol`, and the last is narrowed as the first is."""
    mdp, first = random_mdp(400, 3), np.arange(10)
    with pytest.warns(sm.Notice):
        prior = sm.pair_distances(mdp, first, first + 10, seconds=1e-9)
    ticks = SimpleNamespace(monotonic=itertools.count().__next__)
    for module in (landmarks, search, turns):
        monkeypatch.setattr(module, "time", ticks)
    monkeypatch.setattr(search.numba.config, "NUMBA_NUM_THREADS", 1)
    with pytest.warns(sm.Notice):
        lower, upper = sm.pair_distances(mdp, first, first + 10, seconds=300)
    assert (upper - lower < 0.8 * (prior.upper - prior.lower)).all()


@pytest.mark.parametrize(
    ("steps", "finished"),
    [([2, 2, 2, 24] * 10, 40), ([18] * 14 + [1] * 26, 35), ([1000] * 10 + [5] * 30, 30)],
    ids=["mixed", "hard ones first", "some hopeless"],
)
def test_time_that_easy_pairs_save_goes_to_hard_ones(steps, finished, monkeypatch):
    """Each step takes a second, and an equal share is 10."""
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr(turns, "time", clock)

    def narrow(x, *_):
        for left in reversed(range(steps[x])):
            clock.now += 1
            yield 0.0, left / steps[x], 1

    bounds, pairs = np.tile([0.0, 1.0], (40, 1)), np.arange(40).repeat(2).reshape(-1, 2)[::-1]
    budget = turns.Budget(400, math.inf, math.inf)
    turns.Turns(pairs, bounds, np.zeros(40), budget).take(
        [SimpleNamespace(growth=1, narrow=narrow)]
    )
    assert clock.now <= 400
    assert (bounds[:, 1] < 1).all()
    assert (bounds[:, 1] == 0).sum() >= finished


def test_a_choice_with_very_many_successors_keeps_its_prior_bounds():
    n = 1100
    P = sparse.vstack([np.full((2, n), 1 / n), sparse.eye_array(n - 2, n, k=2)])
    rewards = np.random.default_rng(0).random(n)
    with pytest.warns(sm.Notice, match="budget ended"):
        lower, upper = sm.pair_distances(sm.MDP.from_arrays([P], rewards), 0, 1, seconds=None)
    assert lower <= 0.1 * abs(rewards[0] - rewards[1]) <= upper


def test_results_do_not_depend_on_threads_or_on_the_other_pairs(monkeypatch):
    mdp, first, found = random_mdp(30, 3), np.arange(10), []
    for threads, count in ((1, 10), (3, 5)):
        monkeypatch.setattr(search.numba.config, "NUMBA_NUM_THREADS", threads)
        found.append(np.array(sm.pair_distances(mdp, first[:count], 20, 0.05))[:, :5])
    assert_array_equal(*found)


@pytest.mark.parametrize("kind", KINDS)
def test_the_whole_metric_is_solved_where_that_is_cheaper(kind, monkeypatch):
    monkeypatch.delattr(search.PairSearch, "_search")
    check(sm.load_mdp("FrozenLake-v1"), 1e-6, np.arange(16), kind=kind)


def test_a_search_gives_way_to_the_whole_metric(monkeypatch):
    calls, solved = [], search.solved
    monkeypatch.setattr(search, "solved", lambda *given: calls.append(1) or solved(*given))
    mdp = random_mdp(150, 3)
    check(mdp, 2.0, np.arange(2))
    assert not calls
    check(mdp, 1e-6, np.arange(2))
    assert calls


def test_states_are_names_or_indices_in_any_shape():
    mdp = replace(random_mdp(4, 2), states=("a", "b", "c", "d"))
    lower, upper = sm.pair_distances(mdp, "a", ["a", "d"])
    assert lower[0] == upper[0] == 0
    assert_allclose(sm.pair_distances(mdp, -1, 0), [lower[1], upper[1]])
    assert sm.pair_distances(mdp, [], []).lower.shape == (0,)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"first": [0, 1, 2]}, r"first has shape \(3,\) and second \(2,\)"),
        ({"first": 4}, "no state 4"),
        ({"first": 0.5}, "no state 0.5"),
        ({"tol": 1e-18}, "below what double precision can prove"),
        ({"seconds": 0}, "seconds must be above 0"),
        ({"memory": 2}, "memory is in bytes"),
        ({"kind": "lax", "policy": "uniform"}, "takes no policy"),
        ({"c_r": 1e305}, "would overflow"),
    ],
)
def test_bad_input_is_refused(given, message):
    with pytest.raises(sm.InputError, match=message):
        sm.pair_distances(random_mdp(4, 2), **{"first": 0, "second": [1, 2]} | given)


def test_the_command_prints_bounds_for_a_table_of_pairs(cli, tmp_path):
    (tmp_path / "pairs.csv").write_text("first,second\n0,14\n5,7\n")
    found = cli.json("pairs", "FrozenLake-v1", "pairs.csv", "--tol", 1e-4, "--c-t", 0.8)
    exact = sm.bisimulation_metric(sm.load_mdp("FrozenLake-v1"), 0.8).between([0, 5], [14, 7])
    assert (found["first"], found["second"]) == (["0", "5"], ["14", "7"])
    assert_allclose([found["lower"], found["upper"]], [exact, exact], atol=1e-4)
    assert "lower" in cli.text("pairs", "FrozenLake-v1", "pairs.csv")
    (tmp_path / "pairs.csv").write_text("first,second\n0,14\n5,16\n")
    assert 'line 3 has the state "16"' in cli.error("pairs", "FrozenLake-v1", "pairs.csv")
