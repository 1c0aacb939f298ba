import numpy as np
import pytest
from numpy.testing import assert_allclose

import statemetric as sm
from statemetric.mdp.values import optimal_actions

CLEAN = """state,action,next_state,reward,probability,terminated
dock,left,café,1.5,0.25,false
dock,left,NA,0,0.75,false
café,left,end,-2,1,true
NA,left,dock,0,1,false
"""
GERMAN = (
    CLEAN.replace(",", ";").replace(".", ",").replace("false", "FALSCH").replace("true", "WAHR")
)
SAVED = {
    "clean": CLEAN.encode(),
    "bom and crlf": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16 tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "german spreadsheet": f"sep=;\n{GERMAN}".encode("cp1252"),
    "title and blanks": ("My model, v2,,,,\n,,,,,\n" + CLEAN.replace("\n", "\n\n")).encode(),
    "typed header": CLEAN.replace(
        "state,action,next_state", " State , ACTION , Next State "
    ).encode(),
    "index column": "\n".join(f"{i or ''},{line}" for i, line in enumerate(CLEAN.split())).encode(),
    "decomposed accent": CLEAN.replace("é", "e\u0301", 1).encode(),
    "fractions": CLEAN.replace("0.25", "1/4").replace("0.75", "75%").replace("-2", "−2").encode(),
    "quoted commas": CLEAN.replace("1.5,0.25", '"1,5","0,25"').replace("0.75", '"0,75"').encode(),
}


@pytest.fixture
def load(tmp_path):
    def load(content, **options):
        (tmp_path / "model.csv").write_bytes(
            content if isinstance(content, bytes) else content.encode()
        )
        return sm.load_mdp(tmp_path / "model.csv", **options)

    return load


@pytest.mark.parametrize("saved", SAVED)
def test_a_table_reads_the_same_however_it_was_saved(load, saved):
    mdp = load(SAVED[saved])
    assert mdp.states == ("dock", "café", "NA", "end")
    assert_allclose(mdp.rewards[:, 0], [0.375, -2, 0, 0])
    assert_allclose(mdp.transitions.toarray()[:2], [[0, 0.25, 0.75, 0, 0], [0, 0, 0, 0, 1]])


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("0.75", "0.45", 'line 2: the probabilities of state "dock", action "left" sum to 0.7'),
        ("0.75", "-0.75", 'line 3: state "dock", action "left" has the probability -0.75'),
        ("-2", "nan", 'line 4: state "café"'),
        ("-2", "much", "line 4, column reward: 'much' is not a number"),
        ("1.5", "1,5", "line 2: 7 cells"),
        ("true", "maybe", "line 4: terminated"),
        ("probability", "odds", "column 5 sums to 1"),
        ("reward", "gain", "no column named reward"),
        ("true", "false", 'line 4: state "end" has no outcome'),
    ],
)
def test_a_fault_is_named_with_its_line(load, old, new, cause):
    with pytest.raises(sm.InputError, match=cause):
        load(CLEAN.replace(old, new))


def test_an_ambiguous_number_is_not_guessed(load):
    with pytest.raises(sm.InputError, match="thousands separator"):
        load('state,action,next_state,reward\na,x,a,"1,234"\n')


def test_a_model_that_lacks_an_action_suits_lax_only(load):
    mdp = load(CLEAN + "dock,right,dock,0,1,false\n")
    assert sm.bisimulation_metric(mdp, kind="lax").distances.shape == (4, 4)
    with pytest.raises(sm.InputError, match='line 4: state "café" lacks action "right"'):
        sm.bisimulation_metric(mdp)


def test_a_log_is_counted_and_its_integer_names_sort_as_numbers(load):
    log = "state,action,next_state,reward\n10,0,2,3\n10,0,2,0\n10,0,10,0\n2,1,10.0,1\n"
    with pytest.warns(sm.Notice, match="2 pairs became self-loops"):
        mdp = load(log)
    assert mdp.states == ("2", "10")
    assert_allclose(mdp.transitions.toarray(), [[1, 0, 0], [0, 1, 0], [2 / 3, 1 / 3, 0], [0, 1, 0]])
    assert_allclose(mdp.rewards, [[0, 1], [1, 0]])
    assert np.array_equal(load(log, unseen="end").transitions.toarray()[[0, 3], 2], [1, 1])
    with pytest.raises(sm.InputError, match='state "2" has no outcome for action "0"'):
        load(log, unseen="error")


def one_choice(probabilities):
    rows = (f"0,go,0,{i},{p}" for i, p in enumerate(probabilities.split()))
    return "\n".join(["state,action,next_state,reward,probability", *rows])


@pytest.mark.parametrize(
    "row", ["0.33 0.33 0.33", "0.13 0.88", "0.333 0.666 1.23e-05", "33% 33% 33%", "0.14 " * 7]
)
def test_a_gap_that_rounding_explains_is_closed(load, row):
    with pytest.warns(sm.Notice, match="renormalised"):
        assert load(one_choice(row)).transitions.sum() == pytest.approx(1)


@pytest.mark.parametrize(
    "row",
    ["0.98", "0.99999", "1.01", "0.5 0.48", "0.9 0.08", "0.250 0.250 0.250 0.240", "0.98 0 0 0 0"],
)
def test_a_gap_that_it_does_not_explain_is_a_missing_row(load, row):
    with pytest.raises(sm.InputError, match="not 1"):
        load(one_choice(row))


def test_an_untried_action_is_not_optimal_far_from_a_cost(load):
    rows = [f"{i},go,{min(i + 1, 299)},{-1 - 9 * (i == 299)}" for i in range(300)]
    mdp = load("\n".join(["state,action,next_state,reward", "299,wait,299,-10", *rows]))
    assert not (optimal_actions(mdp, 0.999) & (mdp.visits == 0)).any()


def test_a_total_row_is_no_transition(load):
    with pytest.warns(sm.Notice, match='"Total" was left out'):
        assert load(CLEAN + "Total,,,-0.5,3,\n").n_states == 4


def test_a_count_stands_for_as_many_rows(load):
    mdp = load(
        "state,action,next_state,reward,count\na,go,a,1,3\na,go,b,5,1\nb,go,b,0,2\nb,go,a,9,0"
    )
    assert (mdp.visits.tolist(), mdp.rewards.tolist()) == ([[4], [2]], [[2], [0]])


def test_a_word_in_two_letter_cases_is_not_two_actions_of_a_log(load):
    with pytest.raises(sm.InputError, match='line 3: "Left" and "left"'):
        load("state,action,next_state,reward\na,left,A,0\nA,Left,a,1\n")


@pytest.mark.parametrize("gamma", [0, 0.5, 0.99])
def test_an_untried_action_is_never_optimal_where_steps_cost(load, gamma):
    log = "state,action,next_state,reward\na,y,b,-1\nb,y,b,-5\nc,y,c,-1\nc,z,c,-100\nd,x,d,2\n"
    mdp = load(log)
    assert not (optimal_actions(mdp, gamma) & (mdp.visits == 0)).any()
    # The penalty that one action has in c is not spread over the others.
    assert_allclose(mdp.rewards[:, mdp.actions.index("x")], [-5, -5, -1, 2], rtol=1e-6)
