import numpy as np
import pytest
from numpy.testing import assert_allclose

import statemetric as sm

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
