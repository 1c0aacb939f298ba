import csv
import io

from statemetric.files.stamps import kind_of
from statemetric.report.exports import as_csv, as_latex, vector
from statemetric.report.figures import grid, png


def test_text_stays_text_and_whole_numbers_stay_whole_beside_gaps():
    rows = [{"name": '=1+1,"a"', "rank": 1, "_own": 0}, {"name": "007", "rank": None, "@x": -1 / 3}]
    assert list(csv.reader(io.StringIO(as_csv(rows, 2)))) == [
        ["name", "rank", "'@x", "format_version"],
        ['\'=1+1,"a"', "1", "", "2"],
        ["007", "", "-0.333333", "2"],
    ]
    assert r"\textbackslash{}input\{a\_b\}" in as_latex([["name"], [r"\input{a_b}"]], [0], "table")


def test_every_export_states_its_kind(tmp_path):
    figure, path = grid(1, 1)[0], tmp_path / "export"
    texts = as_csv([{"a": 1}], 1, "table"), as_latex([["a"], ["1"]], [0], "table")
    figures = png(figure, 20, "table"), *(vector(figure, s, "table") for s in ("svg", "pdf"))
    for content in (*map(str.encode, texts), *figures):
        path.write_bytes(content)
        assert kind_of(path) == "table"
