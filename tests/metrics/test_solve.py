import gymnasium as gym
import numpy as np
import oracles
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import statemetric as sm
from statemetric import limits
from statemetric.metrics import deterministic, lanes, ordering

KINDS = ["standard", "lax", "on-policy", "mico"]


def metric_of(P, R, **options):
    return sm.bisimulation_metric(sm.MDP.from_arrays(P, R, layout="SAS"), **options)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("FrozenLake-v1", {}),
        ("FrozenLake8x8-v1", {}),
        ("FrozenLake8x8-v1", {"success_rate": 0.8}),
        ("CliffWalking-v1", {}),
        ("CliffWalkingSlippery-v1", {}),
        ("Taxi-v4", {}),
        ("Taxi-v4", {"is_rainy": True}),
    ],
)
def test_gymnasium_metrics_are_fixed_points_of_the_operator_computed_by_pot(name, arguments):
    """A residual of (1 - c_t) · bound puts the matrix within the bound of POT's own fixed point."""
    env = gym.make(name, **arguments)
    P, R = oracles.arrays_of(env.unwrapped.P)
    metric, with_end = (
        sm.bisimulation_metric(sm.load_mdp(env)),
        metric_of(P, R, tol=1e-10).distances,
    )
    pairs = np.column_stack(np.triu_indices(len(R), 1))
    for s, t in np.random.default_rng(0).permutation(pairs)[: 2100 if len(R) < 100 else 300]:
        assert oracles.pot_operator(P, R, with_end, s, t, 0.9, 0.1) == pytest.approx(
            with_end[s, t], abs=2e-11
        )
    assert np.abs(metric.distances - with_end[:-1, :-1]).max() <= metric.error_bound + 2e-10
    assert metric.error_bound <= 1e-6


@pytest.mark.parametrize("lax", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_the_bound_holds_against_a_pot_loop_from_zero(seed, lax):
    P, R = oracles.random_arrays(seed, 6, 2, 4)
    truth = oracles.pot_metric(P, R, 0.6, 1e-11, lax)
    for tol in (1e-1, 1e-3, 1e-8):
        metric = metric_of(P, R, c_t=0.6, tol=tol, kind="lax" if lax else "standard")
        assert np.abs(metric.distances - truth).max() - 1e-11 <= metric.error_bound <= tol


@given(oracles.small_models, st.booleans(), st.sampled_from([0.0, 0.5, 0.9, 0.99]))
def test_random_metrics_are_fixed_points_whose_zeros_are_the_classes(model, lax, c_t):
    metric = metric_of(*model, c_t=c_t, c_r=0.5, tol=1e-8, kind="lax" if lax else "standard")
    d = metric.distances
    assert_allclose(oracles.pot_sweep(*model, d, c_t, 0.5, lax), d, atol=2e-8 * (1 - c_t), rtol=0)
    assert_array_equal(d < 1e-7, metric.classes[:, None] == metric.classes)


@given(oracles.small_models, st.sampled_from(KINDS))
def test_symmetry_triangle_inequality_and_renumbering(model, kind):
    P, R = model
    d, order = metric_of(P, R, kind=kind).distances, np.random.default_rng(0).permutation(len(R))
    assert_array_equal(d, d.T)
    assert (d[:, None, :] <= d[:, :, None] + d[None] + 3e-6).all()
    renumbered = metric_of(P[order][:, :, order], R[order], kind=kind).distances
    assert_allclose(renumbered, d[np.ix_(order, order)], atol=2e-6)


@given(oracles.small_models, st.floats(0, 0.9), st.sampled_from(KINDS[:2]))
def test_distance_bounds_the_difference_in_optimal_value(model, gamma, kind):
    values = oracles.optimal_values(*model, gamma)
    assert (
        0.1 * np.abs(values[:, None] - values) <= metric_of(*model, kind=kind).distances + 1e-6
    ).all()


@given(oracles.small_models)
def test_policy_kinds_match_the_averaged_model_and_a_linear_solve(model):
    P, R = model
    policy = np.random.default_rng(0).dirichlet(np.ones(R.shape[1]), len(R))
    chain, rewards = np.einsum("sa,sat->st", policy, P), (policy * R).sum(1)
    d = metric_of(P, R, kind="on-policy", policy=policy).distances
    assert_allclose(oracles.pot_sweep(chain[:, None], rewards[:, None], d, 0.9, 0.1), d, atol=2e-7)
    gaps = 0.1 * np.abs(rewards[:, None] - rewards).ravel()
    exact = np.linalg.solve(np.eye(len(gaps)) - 0.9 * np.kron(chain, chain), gaps)
    mico = metric_of(P, R, kind="mico", policy=policy)
    assert np.abs(mico.distances.ravel() - exact).max() <= mico.error_bound


def test_lax_serves_states_with_different_actions_and_standard_names_them():
    P, R = oracles.random_arrays(0, 6, 3, 3)
    P[2, 1] = P[4, 0] = P[4, 2] = 0
    d = metric_of(P, R, kind="lax").distances
    assert_allclose(oracles.pot_sweep(P, R, d, 0.9, 0.1, lax=True), d, atol=2e-7)
    with pytest.raises(sm.InputError, match='state "2" lacks action "1"'):
        metric_of(P, R)


def test_the_optimal_policy_is_uniform_over_tied_actions():
    P, R = np.ones((1, 3, 1)), np.array([[1.0, 0.0, 1.0]])
    assert_array_equal(metric_of(P, R, kind="mico", policy="optimal").policy, [[0.5, 0, 0.5]])


def test_classes_come_from_refinement_not_from_small_distances():
    n = 400  # along this chain, distances fall to 1e-18
    P = sparse.csr_array((np.ones(n), (np.arange(n), np.maximum(np.arange(n) - 1, 0))), (n, n))
    metric = sm.bisimulation_metric(sm.MDP.from_arrays([P], np.arange(n) == 0))
    assert_array_equal(metric.classes, np.arange(n))
    assert_allclose(metric.distances[0], 1 - 0.9 ** np.arange(n), atol=1e-6)


def test_rounding_alone_does_not_split_classes():
    P = np.eye(3)[:, None]
    assert metric_of(P, np.array([0.1 + 0.2, 0.3, 0.3 + 1e-9])).classes.tolist() == [0, 0, 1]


@pytest.fixture
def in_lanes(monkeypatch):
    """Treat small models as large ones are treated."""
    monkeypatch.setattr(lanes, "LEAST_SHARED_WORK", 0)
    monkeypatch.setattr(lanes, "MOST_BLOCK_ENTRIES", 30)


@pytest.mark.parametrize("kind", KINDS[:2])
@pytest.mark.parametrize("room", [True, False])
def test_dense_rows_and_repeated_actions_with_and_without_room(kind, room, in_lanes, monkeypatch):
    P, R = oracles.random_arrays(1, 14, 3, 14)
    P[::2, 2], R[::2, 2], P[::3, 1], P[5] = P[::2, 0], R[::2, 0], P[::3, 0], P[4]
    if not room:
        monkeypatch.setattr(limits, "available_memory", lambda: 12 * 14**2 + 10)
    d = metric_of(P, R, kind=kind, tol=1e-9).distances
    assert_allclose(oracles.pot_sweep(P, R, d, 0.9, 0.1, kind == "lax"), d, atol=2e-10, rtol=0)


@given(st.integers(0, 10**6), st.sampled_from([0.5, 0.9, 0.999]), st.booleans(), st.booleans())
def test_deterministic_models_are_fixed_points_in_numpy(in_lanes, seed, c_t, single, sparse_pay):
    rng = np.random.default_rng(seed)
    ahead = rng.integers(40, size=(40, rng.integers(1, 4)))
    R = rng.normal(size=ahead.shape) * (rng.random(ahead.shape) < (0.1 if sparse_pay else 1))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(deterministic, "LARGE_STATES", 0 if single else 100)
        patch.setattr(ordering, "MANY_STATES", 0 if single else 100)
        metric = metric_of(np.eye(40)[ahead], R, c_t=c_t, tol=1e-8)
    d = metric.distances
    swept = ((1 - c_t) * np.abs(R[:, None] - R) + c_t * d[ahead[:, None], ahead]).max(2)
    assert np.abs(swept - d).max() <= (1 + c_t) * metric.error_bound + 1e-15
    assert metric.error_bound <= 1e-8


def test_a_long_chain_at_a_long_horizon_takes_few_sweeps(monkeypatch):
    n, sweep, calls = 600, lanes.Lanes.sweep, []
    monkeypatch.setattr(lanes.Lanes, "sweep", lambda *given: calls.append(1) or sweep(*given))
    P = sparse.csr_array((np.ones(n), (np.arange(n), np.maximum(np.arange(n) - 1, 0))), (n, n))
    d = sm.bisimulation_metric(sm.MDP.from_arrays([P], np.arange(n) == 0), 0.999).distances
    values = 0.999 ** np.arange(n)
    assert_allclose(d, np.abs(values[:, None] - values), atol=1e-6)
    assert len(calls) < 20


def test_a_large_model_that_drains_into_a_loop_needs_few_sweeps(in_lanes, monkeypatch):
    """Sweeps alone would sum the loop's series term by term, some 1,600 times."""
    rng, sweep, calls = np.random.default_rng(0), lanes.Lanes.sweep, []
    monkeypatch.setattr(lanes.Lanes, "sweep", lambda *given: calls.append(1) or sweep(*given))
    monkeypatch.setattr(deterministic, "LARGE_STATES", 0)
    ahead = np.append([0, 1], rng.integers(np.arange(2, 40)))
    metric_of(np.eye(40)[ahead, None], rng.random(40), c_t=0.99)
    assert len(calls) < 40


@pytest.mark.parametrize("between", [False, True])
def test_following_the_pairs_that_still_move_saves_sweeps(between, monkeypatch):
    rng, sweep, calls, found = np.random.default_rng(0), lanes.Lanes.sweep, [], []
    monkeypatch.setattr(lanes.Lanes, "sweep", lambda *given: calls.append(few) or sweep(*given))
    monkeypatch.setattr(deterministic, "LARGE_STATES", 0)
    old, new = (
        sm.MDP.from_arrays(np.eye(n)[rng.integers(n, size=(n, 4))], rng.random((n, 4)))
        for n in (300, 200)
    )
    for few in (deterministic.FEW_MOVED, 10**9):
        monkeypatch.setattr(deterministic, "FEW_MOVED", few)
        found.append(sm.cross_metric(old, new) if between else sm.bisimulation_metric(old))
    assert calls.count(few) > 1.15 * calls.count(calls[0])
    assert_allclose(found[0].distances, found[1].distances, atol=2e-6)


def test_states_with_rewards_of_their_own_are_swept_after_their_successors(monkeypatch):
    monkeypatch.setattr(ordering, "MANY_STATES", 0)
    rng = np.random.default_rng(0)
    path = rng.permutation(40)
    chain = sparse.csr_array((np.ones(40), (path, np.append(path[0], path[:-1]))), (40, 40))
    assert_array_equal(ordering.sweep_order(chain, rng.random((40, 1))), path)


def test_a_huge_sparse_model_loads_and_its_metric_is_refused_with_the_size():
    mdp = sm.MDP.from_arrays([sparse.eye_array(1_000_000)], np.arange(1_000_000))
    with pytest.raises(sm.InputError, match=r"needs 12,000\.0 GB"):
        sm.bisimulation_metric(mdp)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"c_t": 1}, "c_t"),
        ({"c_t": np.nan}, "c_t"),
        ({"c_r": -1}, "c_r"),
        ({"tol": 0}, "tol"),
        ({"tol": 1e-18}, "double precision"),
        ({"kind": "x"}, "lax"),
        ({"policy": "uniform"}, "no policy"),
        ({"kind": "mico", "policy": np.ones((16, 4))}, 'state "0"'),
    ],
)
def test_bad_options_name_their_cause(options, cause):
    with pytest.raises(sm.InputError, match=cause):
        sm.bisimulation_metric(sm.load_mdp("FrozenLake-v1"), **options)


@pytest.mark.parametrize("unit", [1e-12, 1e12])
@pytest.mark.parametrize("options", [{}, {"kind": "on-policy", "policy": "optimal"}])
def test_the_default_tolerance_follows_the_unit_of_reward(unit, options):
    mdp = sm.load_mdp("FrozenLake-v1")
    outcomes = mdp.outcomes._replace(reward=unit * mdp.outcomes.reward)
    usual = sm.bisimulation_metric(mdp, **options)
    scaled = sm.bisimulation_metric(sm.MDP(mdp.states, mdp.actions, outcomes), **options)
    assert max(usual.error_bound, scaled.error_bound / unit) <= 1e-6
    assert_allclose(scaled.distances / unit, usual.distances, atol=2e-6)


@pytest.mark.parametrize("rewards", [[1000, 1000.0001, 1000], [1e-9, 1e-9, 1e9]])
def test_the_default_tolerance_suits_an_offset_and_an_outlier(rewards):
    metric = sm.bisimulation_metric(sm.MDP.from_arrays(np.eye(3)[None], rewards))
    assert metric.error_bound < 1e-3 * np.ptp(rewards)
    assert metric.distances.max() == pytest.approx(np.ptp(rewards), rel=1e-3)


def test_working_space_is_counted_before_a_metric_starts(monkeypatch):
    monkeypatch.setattr(limits, "available_memory", lambda: 13 * 4000**2)
    with pytest.raises(sm.InputError, match="with its working space"):
        sm.bisimulation_metric(sm.MDP.from_arrays([sparse.eye_array(4000)], np.arange(4000)))
