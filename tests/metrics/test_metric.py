import numpy as np
import oracles
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import pdist, squareform

import statemetric as sm


@given(oracles.small_models, st.floats(0, 0.6), st.sampled_from(["standard", "lax"]))
def test_aggregation_keeps_its_diameter_and_its_bound(model, epsilon, kind):
    metric = sm.bisimulation_metric(sm.MDP.from_arrays(*model), kind=kind)
    small, state_map, bound = metric.aggregate(epsilon)
    assert metric.distances[state_map[:, None] == state_map].max() <= epsilon
    P = small.transitions.toarray()[:, :-1].reshape(small.n_states, small.n_actions, -1)
    assert_allclose(P.sum(2), 1)
    lost = (
        oracles.optimal_values(*model, 0.9)
        - oracles.optimal_values(P, small.rewards, 0.9)[state_map]
    )
    assert np.abs(lost).max() <= bound


def test_aggregating_at_zero_removes_exactly_the_superfluous_feature():
    plain, noisy = (
        sm.bisimulation_metric(sm.load_mdp("statemetric/Gridworld-v0", env_args={"encoding": e}))
        for e in (None, "N")
    )
    assert_array_equal(noisy.aggregate(0).state_map, plain.classes.repeat(5))


def test_a_metric_on_a_line_embeds_without_distortion():
    rewards = np.array([0, 0.2, 0.2, 0.7, 1.5])
    coordinates, distortion = sm.bisimulation_metric(
        sm.MDP.from_arrays(np.eye(5)[:, None], rewards)
    ).embed(2)
    assert_allclose(pdist(coordinates), pdist(rewards[:, None]), atol=1e-5)
    assert distortion < 1e-5


def test_the_distortion_is_what_the_coordinates_leave_and_falls_with_width():
    metric = sm.bisimulation_metric(sm.load_mdp("CliffWalkingSlippery-v1"))
    narrow, wide, truth = metric.embed(1), metric.embed(8), squareform(metric.distances)
    assert wide.distortion == pytest.approx(
        np.linalg.norm(pdist(wide.coordinates) - truth) / np.linalg.norm(truth)
    )
    assert wide.distortion < narrow.distortion


def test_the_file_is_plain_whole_and_versioned(tmp_path):
    metric = sm.bisimulation_metric(sm.load_mdp("FrozenLake-v1"), kind="mico")
    metric.save(tmp_path / "no suffix")
    loaded, arrays = sm.load_metric(tmp_path / "no suffix"), dict(np.load(tmp_path / "no suffix"))
    assert {"distances", "error_bound", "classes", "states", "kind", "policy", "c_t", "c_r"} < set(
        arrays
    )
    for name in ("distances", "error_bound", "classes", "states", "kind", "policy", "c_t", "c_r"):
        assert_array_equal(getattr(loaded, name), getattr(metric, name))
    assert_array_equal(loaded.aggregate(0.1).mdp.rewards, metric.aggregate(0.1).mdp.rewards)
    np.savez(tmp_path / "future.npz", **arrays | {"format_version": 2})
    with pytest.raises(sm.InputError, match="Upgrade"):
        sm.load_metric(tmp_path / "future.npz")
