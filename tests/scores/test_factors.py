import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.spatial.distance import pdist

import statemetric as sm

GRID = pd.DataFrame(
    [(r, s, c) for r in range(3) for s in ("disc", "big heart", "square") for c in (0.5, 1.5, 4.0)],
    columns=["row", "shape", "col"],
)
# Under L1, half a one-hot code puts any two words 1 apart.
PERFECT = np.c_[GRID[["row", "col"]], pd.get_dummies(GRID["shape"]) / 2].astype(float)
NOISY = PERFECT + np.random.default_rng(0).normal(0, 0.3, PERFECT.shape)
RIGHT = stats.pearsonr(pdist(NOISY), pdist(PERFECT, "cityblock"))[0]


@pytest.mark.parametrize(
    "factors",
    [
        GRID,
        GRID.astype({"shape": "category"}),
        GRID.to_dict("list"),
        GRID.to_dict("records"),
        GRID.to_records(index=False),
        sm.Buffer(PERFECT, factors=GRID),
    ],
    ids=["frame", "categorical", "dict", "rows", "records", "buffer"],
)
def test_factors_keep_their_names_and_words_are_categories(factors):
    scores = sm.score(NOISY, factors=factors, dci=False)
    assert scores["factors"]["pearson"] == pytest.approx(RIGHT)
    assert scores["factors"]["names"] == ["row", "shape", "col"]
    assert any("shape is a category (big heart, disc, square)" in note for note in scores["notes"])


def test_no_score_depends_on_how_words_are_spelled():
    renamed = GRID.replace({"disc": "zero"})
    first, second = (sm.score(NOISY, factors=f.to_numpy()) for f in (GRID, renamed))
    assert first["factors"] == second["factors"]
    assert first["mig"] == pytest.approx(second["mig"])
    assert first["dci"] == pytest.approx(second["dci"], abs=0.03)


def test_notes_name_the_factors_that_get_special_treatment():
    rows = np.arange(120)
    factors = {"speed": np.sqrt(rows), "colour": 0 * rows, "room": [f"r{i // 2}" for i in rows]}
    with pytest.warns(sm.Notice, match="file has different text in every row"):
        scores = sm.score(rows, factors=factors | {"file": [f"{i}.png" for i in rows]})
    notes = " ".join(scores["notes"])
    for words in ("speed are real-valued", "MIG and DCI: colour.", "left out of DCI: room."):
        assert words in notes
    with pytest.raises(sm.InputError, match="nan in row 3, column speed"):
        sm.score(rows, factors=pd.Series(np.where(rows == 3, np.nan, rows), name="speed"))


@pytest.mark.parametrize(
    "order", [["row", "shape", "col"], ["shape", "col", "row"], ["col", "row", "shape"]]
)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"index": False},
        {"index": False, "header": False},
        {"sep": ";", "decimal": ","},
        {"sep": "\t", "index_label": "id"},
    ],
)
def test_a_table_may_have_words_in_any_column(cli, order, options):
    np.save("z.npy", NOISY)
    GRID[order].to_csv("f.csv", **options)
    found = cli.json("score", "z.npy", "--factors", "f.csv", "--no-dci")["factors"]
    assert found["pearson"] == pytest.approx(RIGHT)
    assert found["names"] == (order if options.get("header", True) else ["0", "1", "2"])


@pytest.mark.parametrize("header", [True, False])
@pytest.mark.parametrize("columns", [["shape"], ["shape", "side"], ["id", "shape"]])
def test_a_table_may_have_words_alone_or_only_after_its_numbers(cli, columns, header):
    table = GRID.assign(side=np.where(GRID["row"], "left", "right"), id=GRID["row"])[columns]
    np.save("z.npy", NOISY)
    table.to_csv("f.csv", index=False, header=header)
    found = cli.json("score", "z.npy", "--factors", "f.csv", "--no-dci")
    assert (
        found["factors"]["pearson"]
        == sm.score(NOISY, factors=table, dci=False)["factors"]["pearson"]
    )


def test_states_pair_the_rows_of_two_tables(cli):
    pd.DataFrame(NOISY).to_csv("z.csv", index_label="state")
    GRID.sample(frac=1, random_state=0).to_csv("f.csv", index_label="state")
    found = cli.json("score", "z.csv", "--factors", "f.csv", "--no-dci")
    assert found["factors"]["pearson"] == pytest.approx(RIGHT)
    GRID[1:].to_csv("f.csv", index_label="state")
    assert "lacks some of the states of z.csv" in cli.error("score", "z.csv", "--factors", "f.csv")


def test_archives_give_their_factors_and_no_pickle_is_read(cli):
    np.save("z.npy", NOISY)
    sm.Buffer(PERFECT, factors=GRID).save("buffer.npz")
    np.savez("columns.npz", **GRID.to_dict("list"))
    np.savez("sprites.npz", metadata=np.array({}), imgs=NOISY, latents_classes=PERFECT)
    for name in ("buffer.npz", "columns.npz", "sprites.npz"):
        found = cli.json("score", "z.npy", "--factors", name, "--no-dci")["factors"]
        assert found["pearson"] == pytest.approx(RIGHT)
        assert ("shape" in found["names"]) == (name != "sprites.npz")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("x,y\n1,2\n2,two\n3,4", "line 3, column 2"),
        ("x,y\n1,NA\n2,NA\n3,4", "line 2, column 2"),
        ("x,y\na,2\n,2\na,4", "line 3, column 1: the cell is empty"),
        ("x,y,z\n0,a,\n1,b,2\n2,a,3", "line 2: 2 cells"),
        ("x,x\n1,2\n2,2\n3,4", 'two columns named "x"'),
        ("x,y\n1,2\n2,2", "need 3 rows"),
    ],
)
def test_a_slip_in_a_table_is_named(cli, tmp_path, text, cause):
    np.save("z.npy", NOISY[:3])
    (tmp_path / "f.csv").write_text(text)
    assert cause in " ".join(cli.error("score", "z.npy", "--factors", "f.csv").split())
