import json
from pathlib import Path

import numpy as np
import pandas
import pytest

import statemetric as sm

pytestmark = pytest.mark.filterwarnings("ignore::statemetric.Notice")
TINY = {"steps": 100, "agent_steps": 20, "train_steps": 1, "workers": 1}
NAME = "=../<b>50%"
CLIFF = {"env": "CliffWalking-v1", "env_args": {"max_episode_steps": 5}}


@pytest.fixture(autouse=True)
def _no_pictures(monkeypatch):
    monkeypatch.setattr("statemetric.comparison.main.comparison_page", lambda *_: "<!doctype html>")
    monkeypatch.setattr("statemetric.comparison.outputs.FIGURES", [])


def test_scores_run_from_a_random_policy_to_the_best_possible():
    """On CliffWalking, five steps up return -5, and five into the cliff -500."""

    def agent(trial):
        action = int(trial.method == "careless")
        yield from [lambda latent: action] * len(trial.eval_steps)

    methods = {"careless": "raw", "careful": "raw", "tabular": "dqn-bisim"}
    envs = {"cliff": CLIFF, "pole": {"env": "CartPole-v1", "env_args": {"max_episode_steps": 40}}}
    suite = sm.benchmark(envs, methods, agent=agent, seeds=2, **TINY)
    random = [suite.comparisons[env].yardsticks["random_policy"] for env in envs]
    assert suite.settings["score_ranges"] == {"cliff": [random[0], -5], "pole": [random[1], 40]}
    assert suite.scores["careful"][:, 0].tolist() == [1, 1]
    pole = np.array(suite.comparisons["pole"].methods["careful"]["learning_by_seed"])
    assert suite.scores["careful"][:, 1] == pytest.approx((pole - random[1]) / (40 - random[1]))
    assert list(suite.aggregate) == ["careful", "careless"]
    assert "did not run in pole" in suite.skipped["tabular"]
    assert suite.verdict.startswith("careful has the highest")
    assert suite.verdict.endswith("No method learned the task in pole.")


def test_it_writes_its_tables_resumes_and_keeps_its_folder_for_these_environments(tmp_path):
    calls = []

    def agent(trial):
        calls.append(trial.seed)
        yield from (step + trial.seed + 10 * (trial.method == NAME) for step in trial.eval_steps)

    def run(envs, **more):
        more |= {"seeds": 2, "measure": "return", "score_ranges": {NAME: (20, 40)}, "out": tmp_path}
        return sm.benchmark(envs, {"raw": "raw", NAME: "raw"}, agent=agent, **TINY, **more)

    first = run({NAME: CLIFF})
    suite = run({NAME: CLIFF, "again": CLIFF}, resume=True)
    assert len(calls) == 8
    assert suite.scores[NAME].tolist() == [[0.5, 10 / 11], [0.55, 1]]
    assert suite.scores["raw"][:, :1].tolist() == first.scores["raw"].tolist()
    assert suite.aggregate[NAME]["improvement"] == {"raw": 1}
    row = pandas.read_csv(tmp_path / "table.csv").iloc[0]
    assert (row.method, row.score_again_seed_1) == (f"'{NAME}", 1)
    assert row.iqm_low <= row.iqm == pytest.approx((0.55 + 10 / 11) / 2, abs=1e-5)
    stored = json.loads((tmp_path / "results.json").read_text())
    assert stored["aggregate"] == suite.aggregate
    assert r"95\% bootstrap interval" in (tmp_path / "table.tex").read_text()
    assert r"1.00 (no spread)" in (tmp_path / "improvement.tex").read_text()
    assert "30.0 31.0" in str(suite)
    assert "<b>50" not in suite.report.read_text() + suite._repr_html_()
    assert suite.comparisons[NAME].report.parent.parent == tmp_path / "environments"
    with pytest.raises(sm.InputError, match=r'another task: its environment "again"'):
        run({NAME: CLIFF, "again": "CartPole-v1"})
    with pytest.raises(sm.InputError, match=r"another kind of output \(benchmark\)"):
        sm.compare("CartPole-v1", out=tmp_path)


def test_the_command_takes_several_environments(cli, monkeypatch):
    monkeypatch.setattr("statemetric.suite.main.DRAWINGS", [])
    tiny = "--methods raw --steps 100 --seeds 1 --agents 1 --workers 1 --tensorboard logs"
    found = cli.json("compare", "FrozenLake-v1", "CliffWalking-v1", *tiny.split())
    assert found["report"] == "out/FrozenLake-v1+CliffWalking-v1/report.html"
    assert np.shape(found["scores"]["raw"]) == (1, 2)
    assert len(list(Path("logs").glob("*-v1/raw/seed-0/events.*"))) == 2
    assert "single environment" in cli.error("compare", "Taxi-v4", "--measure", "return")


@pytest.mark.parametrize(
    ("envs", "arguments", "cause"),
    [
        ([], {}, "a list or a dict"),
        (["CartPole-v1"] * 2, {}, "Two environments"),
        (["CartPole-v1", "Mars-v0"], {}, "^Mars-v0: "),
        ({"a": CLIFF | {"seeds": 2}}, {}, "^a: Unknown argument 'seeds'"),
        ({"a": {"pixels": 64}}, {}, "no environment"),
        ({"a": CLIFF}, {"pixel": 64}, "Unknown argument 'pixel'"),
        ({"a": CLIFF}, {"score_ranges": {"a": (1, 1)}}, r"must be \(low, high\)"),
        ({"a": CLIFF, "b": CLIFF}, {"buffer": "b.npz"}, "belongs to one environment"),
    ],
)
def test_bad_input_is_refused_before_any_work(tmp_path, envs, arguments, cause):
    with pytest.raises(sm.InputError, match=cause):
        sm.benchmark(envs, out=tmp_path, **arguments)
    assert not list(tmp_path.iterdir())
