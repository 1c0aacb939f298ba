import ast
import runpy
from pathlib import Path

import pytest

EXAMPLES = sorted((Path(__file__).parents[1] / "examples").glob("*.py"))


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_the_example_is_short_and_runs(path, tmp_path, monkeypatch, capsys, cartpole):
    code = path.read_text().splitlines()[ast.parse(path.read_text()).body[0].end_lineno :]
    assert len(list(filter(None, code))) <= 20
    monkeypatch.chdir(tmp_path)
    cartpole.save("buffer.npz")
    monkeypatch.setattr("sys.argv", [path.name, "buffer.npz"])
    runpy.run_path(str(path), run_name="__main__")
    assert capsys.readouterr().out.strip()
