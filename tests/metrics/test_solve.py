import gymnasium as gym
import numba
import numpy as np
import oracles
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import statemetric as sm
from statemetric.metrics import solve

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
    for s, t in np.random.default_rng(0).permutation(pairs)[:2100]:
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


def test_the_result_depends_on_neither_threads_nor_room_for_couplings(monkeypatch):
    mdp = sm.MDP.from_arrays(*oracles.random_arrays(1, 70, 2, 4))
    usual, threads = sm.bisimulation_metric(mdp), numba.get_num_threads()
    numba.set_num_threads(1)
    try:
        assert_array_equal(sm.bisimulation_metric(mdp).distances, usual.distances)
    finally:
        numba.set_num_threads(threads)
    monkeypatch.setattr(solve, "available_bytes", lambda: 12 * 70**2 + 10)
    assert_allclose(sm.bisimulation_metric(mdp).distances, usual.distances, atol=2e-6)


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
