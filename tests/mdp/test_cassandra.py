import numpy as np
import pytest
from numpy.testing import assert_allclose

import statemetric as sm
from statemetric import limits

PREAMBLE = "actions: go R\nvalues : rewards\nstates: a b # a comment\n start-c\nobservations: 2\n"
BODY = "T: * identity\nO: * uniform\n"


@pytest.fixture
def load(tmp_path):
    def load(text):
        (tmp_path / "model.POMDP").write_text(text)
        return sm.load_mdp(tmp_path / "model.POMDP")

    return load


def dense(mdp):
    return mdp.transitions.toarray()[:, :-1].reshape(mdp.n_states, mdp.n_actions, -1)


@pytest.mark.parametrize(
    ("name", "sizes", "entries", "rewards"),
    [
        ("tiger.95.POMDP", (2, 3), 10, (-100, 10)),
        ("hallway.POMDP", (60, 5), 2039, (0, 0.8)),
        ("light_maze.POMDP", (9, 4), 36, (-1, 1)),
        ("bridge-repair.POMDP", (5, 12), 201, (-4018, 0)),
        ("test12.mdp", (4, 4), 52, (0, 3)),
    ],
)
def test_real_files(shared, name, sizes, entries, rewards):
    mdp = sm.load_mdp(shared / "models" / name)
    assert (mdp.rewards.shape, mdp.transitions.nnz) == (sizes, entries)
    assert (mdp.rewards.min(), mdp.rewards.max()) == pytest.approx(rewards, rel=2e-4)


def test_every_form_of_transition_and_later_lines_override(load):
    mdp = load(
        PREAMBLE
        + "start: 0.5 0 0.5\n"
        + BODY
        + "T:go\n0 1 0\n0 0 1\n1 0 0\nT: go : b reset\nT: R : 0 uniform\n"
        + "T: R : b\n.2 .8 0\nT: R : start-c : * 0.0\nT: R : 2 : a\n1.0"
    )
    assert_allclose(dense(mdp)[:, 0], [[0, 1, 0], [0.5, 0, 0.5], [1, 0, 0]])
    assert_allclose(dense(mdp)[:, 1], [[1 / 3] * 3, [0.2, 0.8, 0], [1, 0, 0]])


@pytest.mark.parametrize(
    ("line", "start"),
    [
        ("start: b", [0, 1, 0]),
        ("start: 2", [0, 0, 1]),
        ("start: a b", [1, 1, 0]),
        ("start: 0 1 0", [0, 1, 0]),
        ("start: uniform", [1, 1, 1]),
        ("start include: a 2", [1, 0, 1]),
        ("start exclude: a", [0, 1, 1]),
    ],
)
def test_every_form_of_start(load, line, start):
    assert_allclose(load(f"{PREAMBLE}{line}\n{BODY}").start, np.divide(start, sum(start)))


def test_every_form_of_reward_is_averaged_over_observations(load):
    text = (
        PREAMBLE.replace("rewards", "cost")
        + BODY
        + "O: go : a\n0.25 0.75\nR: * : * : * : * 1\nR: go : a : * : 1 5\n"
        + "R: go : b : b\n2 4\nR: R : b\n0 0\n6 8\n0 0\n"
    )
    assert_allclose(load(text).rewards, [[-4, -1], [-3, -7], [-1, -1]])


def test_an_mdps_rewards_may_have_three_fields_four_or_a_matrix(load):
    text = (
        "states: 2\nactions: 3\nT: * uniform\nR: 0 : 1 : * 2\nR: 1 : * : 0 : * 4\nR: 2\n1 3\n5 7\n"
    )
    assert_allclose(load(text).rewards, [[0, 2, 2], [2, 2, 6]])


def test_a_wildcard_of_zeros_over_many_states_stays_sparse(load):
    text = "states: 5000\nactions: 5\nobservations: 30\n"
    text += "T: * : * : * 0.0\nT: * : * : 0 1\nO: * : * : 0 1\nR: * : * : * : * -1"
    assert load(text).transitions.nnz == 25_000


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("T: go : z : a 1", "line 8: 'z' is not one of the 3 states"),
        ("T: go : a\n1 0", "line 9: this entry needs 3 numbers"),
        ("T: go : a : a 0.7", 'line 8: the probabilities of state "a", action "go" sum to 0.7'),
        ("O: go : b : 0 0.9", 'line 8: the observation probabilities of state "b"'),
        ("R: go : a : a : * lots", "line 8: expected a number"),
        ("T: go : a : a", "line 8: this entry needs 1"),
    ],
)
def test_a_fault_is_named_with_its_line(load, line, cause):
    with pytest.raises(sm.InputError, match=cause):
        load(PREAMBLE + BODY + line)


def test_a_sign_may_stand_apart_from_its_number_and_may_be_a_name(load):
    text = "discount: + 0.9\nstates: 2\nactions: - +\nT: * identity\nT: + : 0\n+ 0 + 1\n"
    mdp = load(text + "R: - : * : * : * - 1.5\nR: + : 1 : * -\n.5")
    assert_allclose(mdp.rewards, [[-1.5, 0], [-1.5, -0.5]])
    assert_allclose(dense(mdp)[0, 1], [0, 1])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("states: 10000000\nactions: 2", "limit is 1,000,000 states"),
        ("states: 2\nactions: " + "9" * 5000, "limit is 1,000,000 actions"),
        ("states: 9000\nactions: 9000", "10,000,000 pairs"),
        ("states: 9000\nactions: 1\nT: * uniform", "line 3: the MDP passes the limit"),
        ("states: 2000\nactions: 1\nT: * uniform", "line 3: an MDP of 4,000,000 entries needs"),
        ("states: 2\nactions: 1\nstates: 3", 'line 3: a second "states:"'),
    ],
    ids=range(6),
)
def test_a_model_past_a_limit_is_refused_before_it_is_built(load, monkeypatch, text, cause):
    monkeypatch.setattr(limits, "available_memory", lambda: 10**8)
    with pytest.raises(sm.InputError, match=cause):
        load(text)


def test_a_pomdp_runs_with_its_observations(load):
    env = sm.make_env(load(PREAMBLE + "start: a\n" + BODY + "O: go : a\n0.1 0.9"))
    env.reset(seed=0)
    assert np.mean([env.step(0)[0] for _ in range(2000)]) == pytest.approx(0.9, abs=0.03)
