"""The metric between two MDPs, against POT and against the whole metric of their union."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import oracles
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import statemetric as sm
from statemetric import limits
from statemetric.metrics import deterministic, lanes

KINDS = ["standard", "lax", "on-policy", "mico"]
STORED = Path(__file__).parents[1] / "stored" / "v3" / "cross-metric.npz"
seeds = st.integers(0, 10**6)


def two_models(seed, successors, actions=(2, 2), sizes=(7, 5), coarse=False):
    """Arrays whose last state absorbs, with reward 0."""
    for k, (n, n_actions) in enumerate(zip(sizes, actions, strict=True)):
        P, R = oracles.random_arrays(seed + k, n, n_actions, successors, coarse)
        P[-1], R[-1] = np.arange(n) == n - 1, 0
        yield P, R


def episodic(P, R):
    """The absorbing state becomes the end of the episode."""
    return sm.MDP.from_arrays(P[:-1].reshape(-1, len(P)), R[:-1])


def union(first, second):
    n, width = len(first[1]) + len(second[1]), max(first[1].shape[1], second[1].shape[1])
    P, R = np.zeros((n, width, n)), np.zeros((n, width))
    for (p, r), own in zip((first, second), np.split(np.arange(n), [len(first[1])]), strict=True):
        P[np.ix_(own, range(r.shape[1]), own)], R[own, : r.shape[1]] = p, r
    return P, R


def assert_block_of_union(first, second, **options):
    cross = sm.cross_metric(episodic(*first), episodic(*second), **options)
    whole = sm.MDP.from_arrays(*union(first, second), layout="SAS")
    d = sm.bisimulation_metric(whole, **options | {"tol": 1e-9}).distances
    block = d[: cross.old.n_states, len(first[1]) : -1]
    assert np.abs(cross.distances - block).max() - 1e-9 <= cross.error_bound <= options["tol"]
    return cross


def policy_values(P, R, actions, gamma):
    taken = np.arange(len(R)), np.append(actions, 0)
    return np.linalg.solve(np.eye(len(R)) - gamma * P[taken], R[taken])[:-1]


def lake(*rows, **settings):
    return sm.load_mdp("FrozenLake-v1", env_args={"desc": rows, **settings})


@pytest.fixture(scope="module")
def lakes():
    """The new one has a hole at state 9."""
    return lake("SFFF", "FHFH", "FFFH", "HFFG"), lake("SFFF", "FHFH", "FHFH", "HFFG")


@pytest.mark.parametrize("kind", KINDS)
@given(seeds, st.sampled_from([1, 2, 6]), st.booleans(), st.sampled_from([0, 0.5, 0.95]))
def test_it_is_a_block_of_the_unions_metric(kind, seed, successors, coarse, c_t):
    actions = (2, 2 if kind == "standard" else 3)
    models = two_models(seed, successors, actions, coarse=coarse)
    assert_block_of_union(*models, kind=kind, c_t=c_t, tol=10.0 ** -(seed % 8))


@pytest.mark.parametrize("kind", KINDS[:2])
def test_the_bound_holds_against_a_pot_loop(kind):
    first, second = two_models(0, 5, sizes=(5, 5))
    truth = oracles.pot_metric(*union(first, second), 0.3, 1e-10, kind == "lax")[:4, 5:-1]
    cross = sm.cross_metric(episodic(*first), episodic(*second), 0.3, tol=1e-8, kind=kind)
    assert np.abs(cross.distances - truth).max() <= cross.error_bound + 1e-10


def test_mass_on_states_of_the_same_number_does_not_cancel():
    P, R = np.full((6, 1, 6), 1 / 6), np.arange(6.0)
    cross = sm.cross_metric(sm.MDP.from_arrays(P, R), sm.MDP.from_arrays(P, R + 10))
    assert_allclose(cross.distances, 0.1 * np.abs(R[:, None] - R - 10) + 9, atol=1e-5)


@pytest.mark.parametrize(("successors", "room"), [(1, True), (5, True), (5, False), (25, True)])
@pytest.mark.parametrize("sizes", [(41, 23), (23, 41)])
def test_models_that_are_treated_as_large(successors, room, sizes, monkeypatch):
    monkeypatch.setattr(lanes, "LEAST_SHARED_WORK", 0)
    monkeypatch.setattr(deterministic, "LARGE_STATES", 0)
    if not room:
        monkeypatch.setattr("statemetric.metrics.distances._spare_bytes", lambda *_: 0)
    assert_block_of_union(*two_models(1, successors, sizes=sizes), c_t=0.7, tol=1e-7)


def test_actions_are_matched_by_name_and_by_effect_where_names_differ(lakes):
    old = lakes[0]
    rows = np.arange(64).reshape(16, 4)[:, ::-1].ravel()
    turned = sm.MDP.from_arrays(old.transitions[rows], old.rewards[:, ::-1])
    own = sm.bisimulation_metric(old).distances
    named = sm.cross_metric(old, replace(turned, actions=old.actions[::-1]))
    assert_allclose(named.distances, own, atol=2e-6)
    assert not named.changes().moved.any()
    assert sm.cross_metric(old, turned).changes().moved.max() > 0.01

    renamed = replace(turned, actions=tuple("abcd"))
    with pytest.raises(
        sm.InputError, match=r"old MDP .*: 0, 1, 2, 3\. .* new .*: a, b, c, d\..*lax"
    ):
        sm.cross_metric(old, renamed)
    carried = sm.cross_metric(old, renamed, kind="lax").transfer()
    assert (carried.loss.max(), carried.copy_loss) == (pytest.approx(0, abs=1e-5), None)

    policy = np.random.default_rng(0).dirichlet(np.ones(4), 16)
    by_name = sm.cross_metric(old, named.new, kind="on-policy", policy=policy)
    assert_allclose(by_name.policies[1], policy[:, ::-1])
    with pytest.raises(sm.InputError, match="new_policy"):
        sm.cross_metric(old, renamed, kind="on-policy", policy=policy)


@pytest.mark.parametrize("kind", KINDS[:2])
def test_a_change_begins_at_a_new_hole_and_its_neighbours(lakes, kind):
    old, new = lakes
    if kind == "lax":
        new = replace(new, actions=tuple("abcd"))
    changes = sm.cross_metric(old, new, kind=kind).changes()
    assert np.flatnonzero(changes.begins).tolist() == [8, 9, 10, 13]
    assert_allclose(changes.transition[[0, 8, 9]], [0, 1 / 3, 1])
    assert np.flatnonzero(changes.moved == 0).tolist() == [5, 7, 11, 12, 15]
    assert (changes.nearest[9], changes.nearest[7]) == (5, 7)
    assert not changes.reward.any()


def test_under_lax_a_change_begins_where_an_action_has_no_equal():
    P, R = np.eye(3)[[[0, 1], [1, 2], [2, 0]]], np.array([[0, 0], [0, 0], [1, 0.5]])
    old = sm.MDP.from_arrays(P, R)
    P, R = P[:, ::-1].copy(), R[:, ::-1].copy()
    P[1, 0], R[2, 1] = 0, 1.25  # state 1 can no longer leave, and state 2 pays more
    changes = sm.cross_metric(old, sm.MDP.from_arrays(P, R), kind="lax").changes()
    assert changes.moved.all()
    assert changes.begins.tolist() == [False, True, True]
    assert_allclose([changes.reward, changes.transition], [[0, 0, 0.25], [0, 1, 0]])


def test_states_are_matched_by_name_and_else_with_the_nearest():
    old = sm.MDP.from_arrays(np.eye(3)[:, None], [0, 1, 2])
    new = replace(sm.MDP.from_arrays(np.eye(3)[:, None], [2, 0.9, 0.5]), states=("2", "x", "0"))
    cross = sm.cross_metric(old, new)
    changes = cross.changes()
    assert_array_equal(changes.source, [2, 1, 0])
    assert_allclose([changes.moved, changes.reward], [[0, 0.1, 0.5], [0, 0, 0.5]], atol=1e-6)
    assert changes.begins.tolist() == [False, True, True]
    assert cross.between("0", "x") == pytest.approx(0.9, abs=1e-6)


@given(seeds, st.sampled_from(KINDS), st.sampled_from([0, 0.6, 0.9]), st.booleans())
def test_the_bounds_on_values_and_on_the_loss_hold(seed, kind, gamma, slightly):
    first, (P, R) = two_models(seed, 4, coarse=seed % 2)
    if slightly:
        P, R = first[0], first[1] * np.random.default_rng(seed).normal(1, 0.01, (7, 2))
    cross = sm.cross_metric(episodic(*first), episodic(P, R), kind=kind, tol=10.0 ** -(seed % 7))
    if cross.policies:
        P, R = P.mean(1, keepdims=True), R.mean(1, keepdims=True)
    values, bounds = oracles.optimal_values(P, R, gamma)[:-1], cross.value_bounds(gamma=gamma)
    assert ((bounds.lower <= values) & (values <= bounds.upper)).all()
    if not cross.policies:
        carried = cross.transfer(gamma=gamma)
        got = policy_values(P, R, carried.policy, gamma)
        assert_allclose(carried.loss, values - got, atol=1e-10)
        assert (carried.loss <= carried.loss_bound).all()


@given(seeds, st.sampled_from([1, 4]))
def test_the_transferred_policy_is_nowhere_worse_than_copying(seed, successors):
    first, (P, R) = two_models(seed, successors, sizes=(7, 7))
    cross = sm.cross_metric(episodic(*first), episodic(P, R))
    best = (first[1] + 0.9 * first[0] @ oracles.optimal_values(*first, 0.9)).argmax(1)
    carried = cross.transfer()
    by_index, nearest = (
        carried.values - policy_values(P, R, best[match], 0.9)
        for match in (np.arange(6), cross.changes().nearest)
    )
    assert_allclose(carried.copy_loss, by_index, atol=1e-9)
    assert (carried.loss <= np.minimum(by_index, nearest) + 1e-9).all()


def test_the_transferred_policy_walks_round_a_hole_that_the_old_one_falls_into():
    maps = ("SFF", "FHF", "FFG"), ("SFF", "FHF", "FHG")
    carried = sm.cross_metric(*(lake(*rows, is_slippery=False) for rows in maps)).transfer()
    assert carried.copy_loss[0] == carried.values[0] == pytest.approx(0.9**3)
    assert carried.loss.max() == 0 < carried.loss_bound.max() < 1e-3


@pytest.mark.parametrize(
    ("ask", "cause"),
    [
        (lambda a, b: sm.cross_metric(a, "Taxi-v4"), "load_mdp"),
        (lambda a, b: sm.cross_metric(a, b, new_policy="uniform"), "no policy"),
        (lambda a, b: sm.cross_metric(a, b, kind="mico", gamma=0.5), "gamma only"),
        (lambda a, b: sm.cross_metric(a, b).transfer(gamma=0.95), "c_t at least"),
        (lambda a, b: sm.cross_metric(a, b, kind="mico").transfer(), "standard or lax"),
        (lambda a, b: sm.cross_metric(a, b, kind="mico").changes(), "on-policy"),
        (lambda a, b: sm.score(np.eye(16), metric=sm.cross_metric(a, b)), "not a Metric"),
    ],
)
def test_refusals_name_their_cause(lakes, ask, cause):
    with pytest.raises(sm.InputError, match=cause):
        ask(*lakes)


def test_the_block_alone_must_fit_in_memory(monkeypatch):
    small, large = (sm.MDP.from_arrays([sparse.eye_array(n)], np.arange(n)) for n in (3, 20_000))
    monkeypatch.setattr(limits, "available_memory", lambda: 10**8)
    assert sm.cross_metric(large, small).distances[-1, 0] == pytest.approx(19_999)
    with pytest.raises(sm.InputError, match=r"between 20,000 and 20,000 states needs 6\.4 GB"):
        sm.cross_metric(large, large)


def test_a_stored_one_opens_whole_and_a_damaged_or_newer_one_is_refused(lakes, tmp_path):
    fresh = sm.cross_metric(*lakes, kind="on-policy", new_policy="optimal", gamma=0.8)
    fresh.save(tmp_path / "cross")
    for stored in map(sm.load_metric, (STORED, tmp_path / "cross")):
        assert_allclose(stored.distances, fresh.distances, atol=2e-6)
        assert_allclose(stored.policies, fresh.policies)
        assert_allclose(stored.value_bounds(), fresh.value_bounds(), atol=4e-5)
        assert_array_equal(stored.changes().begins, fresh.changes().begins)
    for key, cause in {
        "distances": "damaged",
        "new_states": "new MDP",
        "format_version": "Upg",
    }.items():
        np.savez(tmp_path / "edited.npz", **{**np.load(STORED), key: 2})
        with pytest.raises(sm.InputError, match=cause):
            sm.load_metric(tmp_path / "edited.npz")
