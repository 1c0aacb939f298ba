"""What a comparison hands over, and what it leaves alone."""

import csv
import json
from xml.etree import ElementTree

import numpy as np
import pandas
import pytest

import statemetric as sm
from statemetric.comparison import methods
from statemetric.report.words import amount

TINY = {"steps": 150, "seeds": 2, "workers": 1, "agent_steps": 120, "train_steps": 3, "agents": 2}
NAME = "=1+1 & <b>50%_../$x"


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    out = tmp_path_factory.mktemp("results")
    return sm.compare(
        "statemetric/Gridworld-v0", {NAME: "beta-tvae", "dqn": "dqn"}, out=out, **TINY
    )


def test_every_documented_key_is_there(result):
    first = {"return", "return_interval", "returns", "trained_on", "rank"}
    assert first | {"collapsed", "notes", "bisimulation"} < result.methods["dqn"].keys()
    assert {"agent", "seeds", "dqn settings", "episode_steps", "version"} < result.settings.keys()
    stored = json.loads(result.report.with_name("results.json").read_text())
    assert stored == result.to_dict() | {
        "format_version": 2,
        "written_by": "statemetric [comparison]",
    }


def test_a_method_says_what_it_learned_from_and_in_which_distance_it_is_scored(result):
    frame = pandas.DataFrame(result.table()).set_index("method")
    assert frame.loc[[NAME, "dqn"], "experience"].tolist() == [
        "offline, 150 steps",
        "acting, 120 steps",
    ]
    assert (frame.learning_low <= frame.learning).all()
    mdp = sm.load_mdp("statemetric/Gridworld-v0")
    alone = sm.compare(mdp, ["beta-tvae"], **TINY | {"seeds": 1})
    latents = alone.encoders["beta-tvae"].encode(mdp.observations)
    wanted = sm.score(latents, mdp, norm="l1")["bisimulation"]["spearman"]
    assert alone.methods["beta-tvae"]["bisimulation"]["spearman"] == pytest.approx(wanted)
    assert "With one seed" in alone.verdict or "No method learned" in alone.verdict


def test_every_output_names_the_interval_and_has_the_seeds_own_values(result):
    own, out = result.methods["dqn"], result.report.parent
    assert own["learning_by_seed"] == pytest.approx(np.mean(own["curves"], 1))
    row = pandas.read_csv(out / "table.csv").set_index("method").loc["dqn"]
    assert row.interval == "99% t interval over seeds"
    assert [row.return_seed_0, row.return_seed_1] == pytest.approx(own["returns"], rel=1e-5)
    shown = " ".join(map(amount, own["learning_by_seed"]))
    for text in (str(result), result.report.read_text(), result._repr_html_(), result.to_latex()):
        assert "99% t interval" in text.replace("\\%", "%")
        assert shown in text.replace("$-$", "-")


def test_a_name_stays_text_in_every_format(result):
    out = result.report.parent
    rows = csv.DictReader((out / "table.csv").read_text().splitlines())
    assert f"'{NAME}" in [row["method"] for row in rows]
    assert r"=1+1 \& \textless{}b\textgreater{}50\%\_../\$x" in (out / "table.tex").read_text()
    assert "&lt;b&gt;" in result._repr_html_()
    assert ElementTree.parse(out / "learning.svg").getroot().tag.endswith("svg")
    assert (out / "latents.pdf").read_bytes().startswith(b"%PDF")
    assert len(list((out / "encoders").iterdir())) == len(result.encoders) == 2


@pytest.mark.parametrize(
    "path", ["results.json", "report.html", "latents.svg", "encoders/raw/notes.txt"]
)
def test_a_folder_with_somebody_elses_files_is_refused_before_the_work(tmp_path, path):
    (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / path).write_text('{"mine": 1}')
    with pytest.raises(sm.InputError, match=r"is not marked|would be lost"):
        sm.compare("CartPole-v1", ["raw"], out=tmp_path)
    assert len(list(tmp_path.iterdir())) == 1
    assert (tmp_path / path).read_text() == '{"mine": 1}'


def test_settings_per_method_on_the_command_line_and_progress_that_names_them(cli):
    tiny = (
        "FrozenLake-v1",
        "--steps",
        150,
        "--seeds",
        1,
        "--agents",
        1,
        "--workers",
        1,
        "--c-t",
        0.5,
    )
    rows = ("--methods", "dqn,bisim-triplet", "--set", "dqn.acting=false", "--set", "dqn.latents=3")
    code, out, err = cli.run("compare", *tiny, *rows, "--json")
    found = json.loads(out)
    assert (code, found["methods"]["dqn"]["experience"]) == (0, "offline, 150 steps")
    assert found["settings"]["dqn settings"]["latents"] == 3
    assert found["settings"]["bisim-triplet settings"]["gamma"] == 0.5
    assert "bisim-triplet (seed 0)" in err
    assert "which is not run" in cli.error(
        "compare", *tiny, "--methods", "raw", "--set", "mico.rate=1"
    )
    assert "Say whose" in cli.error("compare", *tiny, "--set", "rate=1")


def test_only_the_target_that_a_method_really_had_is_marked():
    """With continuous actions, `controllable` has no loss on the steps between states."""
    buffer = sm.collect("Pendulum-v1", 300)
    saved = {"saved": sm.train_encoder(buffer, "controllable", steps=1)}
    result = sm.compare(
        None, ["controllable", "beta-tvae"], saved, buffer, 1, train_steps=1, workers=1
    )
    assert [m["trained_on"] for m in result.methods.values()] == [None, "temporal", None]


def test_a_pretrained_model_is_loaded_on_the_device(monkeypatch):
    devices = []
    monkeypatch.setattr(methods, "load_encoder", lambda _, device: devices.append(device) or abs)
    methods.all_compared({}, {"theirs": "hf:some/model"}, False, "cuda:1")
    assert devices == ["cuda:1"]
