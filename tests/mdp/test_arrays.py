import gymnasium as gym
import numpy as np
import oracles
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import statemetric as sm
from statemetric.mdp.values import optimal_q, optimal_return, policy_return

P, R = oracles.random_arrays(0, 5, 3, 3)
PER_TRANSITION = np.random.default_rng(0).normal(size=P.shape)
FORMS = {
    "SAS": lambda x: x,
    "ASS": lambda x: x.swapaxes(0, 1),
    "SSA": lambda x: x.swapaxes(1, 2),
    "sparse": lambda x: [sparse.csr_matrix(m) for m in x.swapaxes(0, 1)],
}


@pytest.mark.parametrize(
    ("p", "r"),
    [
        ("SAS", "SAS"),
        ("ASS", "ASS"),
        ("SSA", "SSA"),
        ("sparse", "sparse"),
        ("sparse", "ASS"),
        ("ASS", "sparse"),
        ("SAS", "sparse"),
    ],
)
def test_every_mix_of_layouts_gives_one_model(p, r):
    mdp = sm.MDP.from_arrays(FORMS[p](P), FORMS[r](PER_TRANSITION))
    assert_allclose(mdp.transitions.toarray()[:, :-1], P.reshape(15, 5))
    assert_allclose(mdp.rewards, (P * PER_TRANSITION).sum(2))


def test_a_shape_that_fits_every_layout_needs_one():
    cube, rewards = oracles.random_arrays(0, 3, 3, 2)
    with pytest.raises(sm.InputError, match="layout"):
        sm.MDP.from_arrays(cube, rewards)
    for layout in ("ASS", "SSA"):
        mdp = sm.MDP.from_arrays(FORMS[layout](cube), rewards, layout=layout)
        assert_allclose(mdp.transitions.toarray()[:, :-1], cube.reshape(9, 3))


def test_float32_fifths_are_renormalised_with_a_notice():
    fifths = np.full((5, 2, 5), 0.2)
    with pytest.warns(sm.Notice, match="renormalised"):
        single = sm.MDP.from_arrays(fifths.astype(np.float32), np.arange(5))
    assert_allclose(sm.bisimulation_metric(single).distances[0], 0.1 * np.arange(5), atol=1e-6)


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ([0.7, 0, 0, 0, 0], "sum to 0.7"),
        ([1.5, -0.5, 0, 0, 0], "-0.5"),
        ([np.nan, 0, 0, 0, 1], "nan"),
    ],
)
def test_a_wrong_row_is_named(row, cause):
    broken = P.copy()
    broken[3, 1] = row
    with pytest.raises(sm.InputError, match=f'state "3", action "1".*{cause}'):
        sm.MDP.from_arrays(broken, R)


def test_facts_of_gymnasiums_tables():
    assert sm.load_mdp("CliffWalkingSlippery-v1").rewards[36, 0] == pytest.approx(-34)
    assert sm.load_mdp("CliffWalking-v1").reachable.sum() == 38
    assert sm.load_mdp("Taxi-v4").reachable.sum() == 404
    with pytest.raises(sm.InputError, match="fickle"):
        sm.load_mdp(gym.make("Taxi-v4", fickle_passenger=True))


def test_values_and_returns():
    assert_allclose(
        optimal_q(sm.MDP.from_arrays(P, R), 0.9).max(1), oracles.optimal_values(P, R, 0.9)
    )
    cliff = sm.load_mdp("CliffWalking-v1")
    assert (
        optimal_return(cliff, 100)
        == policy_return(cliff, optimal_q(cliff, 0.99).argmax(1), 100)
        == -13
    )
    # Gymnasium's registry notes these optima beside its reward thresholds.
    assert optimal_return(sm.load_mdp("FrozenLake-v1"), 100) == pytest.approx(0.74, abs=0.005)
    assert optimal_return(sm.load_mdp("FrozenLake8x8-v1"), 200) == pytest.approx(0.91, abs=0.005)


@pytest.mark.filterwarnings("ignore::statemetric.Notice")
def test_only_rounding_is_renormalised_in_arrays_and_policies():
    P = np.random.default_rng(0).dirichlet(np.ones(9), (9, 2))
    for rounded in (P.astype(np.float16), P.astype(np.float32), P.round(3).astype(np.float32)):
        mdp = sm.MDP.from_arrays(rounded, np.arange(9))
        assert_allclose(mdp.transitions.toarray()[:, :9], P.reshape(18, 9), atol=2e-3)
    with pytest.raises(sm.InputError, match=r"sum to 0\.999, not 1"):
        sm.MDP.from_arrays(0.999 * P, np.arange(9))
    with pytest.raises(sm.InputError, match="sum to 1"):
        sm.bisimulation_metric(mdp, kind="on-policy", policy=np.tile([0.98, 0], (9, 1)))


@pytest.mark.parametrize("form", [lambda p: p, lambda p: p.toarray(), sparse.csc_matrix])
def test_transitions_and_rewards_give_the_mdp_back(form):
    for mdp in (sm.load_mdp("FrozenLake-v1"), sm.MDP.from_arrays(P[:, :1], R[:, :1])):
        again = sm.MDP.from_arrays(form(mdp.transitions), mdp.rewards)
        assert_allclose(again.transitions.toarray(), mdp.transitions.toarray())
        assert_allclose(again.rewards, mdp.rewards)
    endless = sm.MDP.from_arrays(form(sparse.csr_array(P.reshape(15, 5))), R)
    assert_allclose(endless.transitions.toarray(), np.pad(P.reshape(15, 5), ((0, 0), (0, 1))))
    with pytest.raises(sm.InputError, match=r"\(S·A, S \+ 1\)"):
        sm.MDP.from_arrays(form(endless.transitions), R[:4])


def test_an_edit_in_place_is_refused_and_an_edited_copy_keeps_names_and_start():
    old = sm.MDP.from_arrays(P, R, states=range(10, 15), actions=["a", "b", "c"], start=P[0, 0])
    with pytest.raises(ValueError, match="read-only"):
        old.rewards[0] += 1
    with pytest.raises(ValueError, match="read-only"):
        old.transitions[0, P[0, 0].argmax()] = 0.5
    rewards = old.rewards.copy()
    rewards[2] += 1
    new = sm.MDP.from_arrays(old.transitions, rewards, states=old.states, actions=old.actions)
    begins = sm.cross_metric(old, new).changes().begins
    assert np.array(new.states)[begins].tolist() == ["12"]
    assert_allclose(old.start, P[0, 0])


@pytest.mark.parametrize(
    "given", [{"states": ["a", "b"]}, {"states": 5}, {"actions": [1, "1", 2]}, {"start": [1] * 5}]
)
def test_names_and_start_must_fit_the_arrays(given):
    with pytest.raises(sm.InputError, match=f"{next(iter(given))} must be"):
        sm.MDP.from_arrays(P, R, **given)
