import numpy as np
import pytest
import safetensors.torch
import torch
from numpy.testing import assert_array_equal

from statemetric import InputError, Notice, limits
from statemetric.files import archives
from statemetric.files.matrices import read_factor_table, read_labels, read_matrix
from statemetric.files.tables import read_columns

VALUES = np.array([[0.5, -1.25], [2.0, 0.125], [1.5, 3.0]])
TABLES = [
    "x,y\n,cm\n0.5,-1.25\n2,0.125\n1.5,3",
    "No.,x,y\n1,0.5,-1.25\n2,2,0.125\n3,1.5,3",
    "x,y,step\n0.5,-1.25,0\n2,0.125,1\n1.5,3,2",
    "x,y,note\n0.5,-1.25,ok\n2,0.125,ok\n1.5,3,new",
    "0.5,-1.25\n2,0.125\n1.5,3",
    "state,x,y\na,0.5,-1.25\nb,2,0.125\nc,1.5,3\nTotal,4,1.875",
    "z0,z1\n0.5,-1.25\n2,0.125\n1.5,3\n\n",
    ",0,1\n0,0.5,-1.25\n1,2,0.125\n2,1.5,3",
    "0,1\n0.5,-1.25\n2,0.125\n1.5,3",
    "0,0.5,-1.25\n1,2,0.125\n2,1.5,3",
    '"a"\t"b"\n"1"\t0.5\t-1.25\n"2"\t2\t0.125\n"3"\t1.5\t3',
    "Latents of run 3\n\nx;y\n0,5;-1,25\n2;0,125\n;\n1,5;3",
    "# saved by numpy\n5.0e-01 -1.25e+00\n2.0e+00  1.25e-01\n1.5e+00 3.0e+00",
    "\ufeffIndex, x, y\r\n7, 0.5, -1.25\r\n8, 2, 0.125\r\n9, 1.5, 3\r\n",
]


@pytest.mark.parametrize("text", TABLES)
def test_tables_with_or_without_header_and_index(tmp_path, text):
    (tmp_path / "z.csv").write_bytes(text.encode())
    assert_array_equal(read_matrix(tmp_path / "z.csv", "latents").values, VALUES)


def test_whole_numbers_are_not_taken_for_a_header_or_an_index(tmp_path):
    (tmp_path / "f.csv").write_text("0,1\n1,1\n2,0\n")
    assert read_matrix(tmp_path / "f.csv", "factors", 3).values.shape == (3, 2)
    assert read_matrix(tmp_path / "f.csv", "factors", 2).values.tolist() == [[1, 1], [2, 0]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1.5,2\n3.5,x\n4,5", "line 2, column 2"),
        ("1.5,2\n3\n4,5", "line 2: 1 cells"),
        ("1,2\nnan,2", "line 2, column 1"),
        ("", "empty"),
        ('a,1\n\n"b,2\nc,3', "line 3: a quote"),
        ('"a\nb",1\n\nc,x\nd,3', "line 4, column 2"),
        ("#DIV/0!,2\n1,2\n3,4", "line 1, column 1"),
        ("PK\3\4\0\0abcdefghijklmnop", "not a text file"),
    ],
)
def test_faults_are_named(tmp_path, text, cause):
    (tmp_path / "z.csv").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_matrix(tmp_path / "z.csv", "latents")


@pytest.mark.parametrize(
    "text",
    [
        "NA\nb c\n",
        "state\nNA\nb c",
        "state,\nNA,\nb c,\n",
        "state,note\nNA,x\nb c,y",
        ",0\n0,NA\n1,b c",
        "Run 3\n\nState;step\nNA;0\nb c;1",
    ],
)
def test_labels_stay_text(tmp_path, text):
    (tmp_path / "s.csv").write_text(text)
    assert read_labels(tmp_path / "s.csv", "states", 2).tolist() == ["NA", "b c"]


def test_binary_formats(tmp_path):
    np.save(tmp_path / "z.npy", VALUES)
    np.savez(tmp_path / "z.npz", latents=VALUES, other=VALUES[0])
    safetensors.torch.save_file({"z": torch.tensor(VALUES).bfloat16()}, tmp_path / "z.safetensors")
    for path in tmp_path.iterdir():
        assert_array_equal(read_matrix(path, "latents").values, VALUES)
    with pytest.raises(InputError, match="holds latents, other"):
        read_matrix(tmp_path / "z.npz", "factors")


def test_pickles_are_never_loaded(tmp_path):
    np.save(tmp_path / "z.npy", np.array([{}], object))
    with pytest.raises(InputError, match="pickled"):
        read_matrix(tmp_path / "z.npy", "latents")


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_large_members_are_mapped_not_read(tmp_path, monkeypatch, save):
    monkeypatch.setattr(archives, "MAP_ABOVE_BYTES", 1000)
    large = np.arange(3000).reshape(100, 30)
    save(tmp_path / "a.npz", small=VALUES, large=large)
    arrays = archives.read_npz(tmp_path / "a.npz")
    assert isinstance(arrays["large"], np.memmap)
    assert_array_equal(arrays["large"], large)


def test_an_index_is_named_and_a_grids_row_is_not_one(tmp_path):
    (tmp_path / "z.csv").write_text("id,row,col\n5,0,2\n6,1,2\n7,2,0")
    with pytest.warns(Notice, match='column "id" was read as an index'):
        assert read_matrix(tmp_path / "z.csv", "latents").columns == ["row", "col"]


def test_a_column_that_is_not_read_is_named(tmp_path):
    (tmp_path / "m.csv").write_text(",state,cost\n0,a,1")
    with pytest.warns(Notice, match="not used: .?cost"):
        read_columns(tmp_path / "m.csv", {"state": ()}, ["state"])


def test_a_shuffled_index_is_refused_and_that_of_a_sample_is_not(tmp_path):
    (tmp_path / "z.csv").write_text(",x,y\n2,0.5,-1.25\n0,2,0.125\n1,1.5,3")
    with pytest.raises(InputError, match="index is out of order"):
        read_matrix(tmp_path / "z.csv", "latents")
    (tmp_path / "z.csv").write_text(",x,y\n9,0.5,-1.25\n0,2,0.125\n4,1.5,3")
    assert_array_equal(read_matrix(tmp_path / "z.csv", "latents").values, VALUES)


@pytest.mark.parametrize("rows", [None, 3])
@pytest.mark.parametrize("summary", ["Total,6,3", "TOTAL:,6,", "Total,6,3\nMean,2,1", "Total"])
def test_a_summary_row_is_not_a_sample(tmp_path, summary, rows):
    (tmp_path / "f.csv").write_text(f"shape,x,y\na,1,0\nb,2,1\nc,3,2\n{summary}\n")
    with pytest.warns(Notice, match="was left out"):
        columns = read_factor_table(tmp_path / "f.csv", rows).columns
    assert (columns["shape"].tolist(), columns["x"].tolist()) == (["a", "b", "c"], [1, 2, 3])


@pytest.mark.parametrize(("value", "rows"), [(2, 3), (7, None)])
def test_a_sample_that_is_called_average_stays(tmp_path, value, rows):
    (tmp_path / "f.csv").write_text(f"size,x\nsmall,1\nlarge,3\naverage,{value}\n")
    assert read_factor_table(tmp_path / "f.csv", rows).columns["x"].tolist() == [1, 3, value]


def test_bfloat16_as_numpy_saves_it(tmp_path):
    raw = torch.tensor(VALUES).bfloat16().view(torch.int16).numpy().view("V2")
    np.save(tmp_path / "z.npy", np.asfortranarray(raw))
    np.savez(tmp_path / "z.npz", raw)
    for path in tmp_path.iterdir():
        assert_array_equal(read_matrix(path, "latents").values, VALUES)
    np.save(tmp_path / "z.npy", raw.view("V1"))
    with pytest.raises(InputError, match="float8"):
        read_matrix(tmp_path / "z.npy", "latents")


def test_a_table_of_short_cells_is_refused_before_it_fills_memory(tmp_path, monkeypatch):
    np.savetxt(tmp_path / "z.csv", np.arange(8000).reshape(-1, 8), "%d", ",")
    monkeypatch.setattr(limits, "available_memory", lambda: 11 * 40_000)
    with pytest.raises(InputError, match=r"needs .* \.npy"):
        read_matrix(tmp_path / "z.csv", "latents")


@pytest.mark.parametrize(
    ("header", "names"), [("x y", ["x", "y"]), ("true state", ["0", "1"]), ("run", ["0", "1"])]
)
def test_factors_keep_the_names_that_savetxt_puts_in_a_comment(tmp_path, header, names):
    np.savetxt(tmp_path / "f.txt", VALUES, header=header)
    assert list(read_factor_table(tmp_path / "f.txt", 3).columns) == names


def test_a_colour_is_not_a_comment(tmp_path):
    (tmp_path / "f.csv").write_text("colour,x\n#FF0000,1\n#red,9\nblue,2\n#000000,3\n")
    colours = read_factor_table(tmp_path / "f.csv", 3).columns["colour"]
    assert colours.tolist() == ["#FF0000", "blue", "#000000"]


def test_states_beside_latents_name_the_rows(tmp_path):
    for states, names in (([4, 2], ["4", "2"]), ([b"a", b"b"], ["a", "b"]), (np.eye(2), None)):
        np.savez(tmp_path / "z.npz", latents=np.eye(2), states=states)
        assert read_matrix(tmp_path / "z.npz", "latents").states == names
    np.savez(tmp_path / "z.npz", latents=np.eye(2), states=[0, 1, 2])
    with pytest.raises(InputError, match="3 states"):
        read_matrix(tmp_path / "z.npz", "latents")
