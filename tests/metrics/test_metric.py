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


def test_between_takes_names_and_rows_and_names_what_it_lacks():
    plain = sm.MDP.from_arrays(np.eye(3)[:, None], [0, 1, 3])
    metric = sm.bisimulation_metric(sm.MDP(("dock", "sea", "1"), ("go",), plain.outcomes))
    assert metric.between("dock", "sea") == metric.between(0, 1) == pytest.approx(1)
    assert_allclose(metric.between(["dock", "sea"], "1"), [3, 2], atol=1e-6)
    for absent in ("port", 3):
        with pytest.raises(sm.InputError, match=f"no state {absent!r}"):
            metric.between("dock", absent)


@given(oracles.small_models, st.floats(0, 0.6))
def test_the_value_lost_is_that_of_a_linear_solve(model, epsilon):
    P, R = model
    metric = sm.bisimulation_metric(sm.MDP.from_arrays(P, R))
    merged = small, state_map, bound = metric.aggregate(epsilon)
    lost, rows = metric.value_lost(merged), np.arange(len(R))
    Q = small.transitions.toarray()[:, :-1].reshape(small.n_states, small.n_actions, -1)
    best, coarse = oracles.optimal_values(P, R, 0.9), oracles.optimal_values(Q, small.rewards, 0.9)
    assert lost.value_error == pytest.approx(np.abs(best - coarse[state_map]).max(), abs=1e-9)
    assert lost.value_error <= bound
    q = np.sort(gains := small.rewards + 0.9 * Q @ coarse)
    if q.shape[1] == 1 or (q[:, -1] - q[:, -2]).min() > 1e-9:  # else the policy is not unique
        actions = gains.argmax(1)[state_map]
        loss = best - np.linalg.solve(np.eye(len(R)) - 0.9 * P[rows, actions], R[rows, actions])
        assert (lost.worst_loss, lost.start_loss) == pytest.approx(
            (loss.max(), loss.mean()), abs=1e-9
        )


@pytest.mark.parametrize("kind", ["standard", "lax"])
def test_merging_bisimilar_states_loses_nothing(kind):
    metric = sm.bisimulation_metric(sm.load_mdp("statemetric/Gridworld-v0"), kind=kind)
    merged = metric.aggregate(0)
    assert merged.mdp.n_states < len(metric.states)
    assert metric.value_lost(merged)[1:] == pytest.approx((0, 0, 0), abs=1e-12)


@pytest.mark.parametrize(
    ("name", "edit"),
    [
        ("distances", lambda x: x[:8, :8]),
        ("distances", lambda x: -x),
        ("distances", lambda x: x * np.nan),
        ("distances", np.triu),
        ("classes", lambda x: x[:3]),
        ("c_t", lambda x: "x"),
        ("c_t", lambda x: 1.0),
        ("kind", lambda x: "other"),
        ("error_bound", lambda x: [x, x]),
        ("policy", lambda x: x[1:]),
        ("states", lambda x: np.arange(16)),
        ("start", lambda x: x[1:]),
        ("outcome_choice", lambda x: x + 1),
        ("outcome_next_state", lambda x: x + 99),
        ("outcome_probability", lambda x: x / 2),
        ("outcome_reward", lambda x: x[1:]),
    ],
)
def test_an_edited_file_is_refused(name, edit, tmp_path):
    path = tmp_path / "m.npz"
    sm.bisimulation_metric(sm.load_mdp("FrozenLake-v1"), kind="mico").save(path)
    arrays = dict(np.load(path))
    np.savez(path, **arrays | {name: edit(arrays[name])})
    with pytest.raises(sm.InputError, match=r"m\.npz"):
        sm.load_metric(path)
