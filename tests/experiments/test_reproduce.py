import csv
import json

import gymnasium as gym
import numpy as np
import pytest
from scipy import stats

import statemetric as sm
from statemetric.envs.wrappers import History
from statemetric.experiments import MODULES
from statemetric.experiments.albers.capacity import admitted
from statemetric.experiments.albers.domains import domain
from statemetric.experiments.albers.phases import above_end
from statemetric.experiments.albers.subjects import beliefs
from statemetric.experiments.base import Runs, claim
from statemetric.experiments.michlo.squares import model
from statemetric.experiments.michlo.triplet_ranks import papers_rank
from statemetric.files.atomic import locked
from statemetric.mdp.values import optimal_q
from statemetric.report.claims import summary, tables


@pytest.mark.parametrize("name", MODULES)
def test_every_experiment_runs_at_the_quick_scale(cli, tmp_path, name):
    claims = cli.json("reproduce", name, "--scale", "quick", "--out", "o")["claims"]
    assert claims == json.loads((tmp_path / "o" / "claims.json").read_text())
    assert all(
        {"claim", "paper", "measured", "interval", "holds"} <= set(entry) for entry in claims
    )
    assert {"runs.csv", "report.html", "figure.png"} < {
        path.name for path in (tmp_path / "o").iterdir()
    }


def test_the_converged_metric_gives_the_known_values_for_table_2(cli, tmp_path):
    cli.text("reproduce", "encodings", "--out", "o", "--workers", 1)
    rows = list(csv.DictReader((tmp_path / "o" / "runs.csv").read_text().splitlines()))
    assert [float(row["r_dfix"]) for row in rows] == pytest.approx([0.278, 0.096, 0.017], abs=5e-4)
    assert [float(rows[0][key]) for key in ("q_same", "q_different")] == pytest.approx(
        [0.175, 0.333], abs=5e-4
    )


def test_a_table_learned_from_a_buffer_orders_pairs_as_the_exact_metric_does(cli):
    only = "--only=estimator=table", "--only=world=gridworld", "--only=seed=0"
    [row] = cli.json("reproduce", "learned-metric", "--scale=quick", *only)["runs"]
    assert row["gap"] == pytest.approx(0, abs=0.01)


def test_a_folder_is_reused_only_by_its_own_experiment(cli, tmp_path):
    distances = ("reproduce", "overlap-distances", "--scale=quick", "--out=o")
    (tmp_path / "o").mkdir()
    (theirs := tmp_path / "o" / "runs.csv").write_text("my,own\n1,2")
    assert "--force" in cli.error(*distances)
    assert theirs.read_text() == "my,own\n1,2"
    assert cli.text(*distances, "--force") == cli.text(*distances)
    results = theirs.read_text()
    assert "its experiment is overlap-distances" in cli.error("reproduce", "encodings", "--out=o")
    with locked(tmp_path / "o"):
        assert "Another run" in cli.error(*distances)
    assert theirs.read_text() == results


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("encodings --seed 3", "no random numbers"),
        ("capacity --device cuda", "CPU only"),
        ("encodings --only encoding=N --out o", "writes nothing"),
        ("control --set agent.hidden=8", "agents are fixed"),
        ("control --set state.latents=8", "no settings"),
        ("control --methods state-refit", "pca-refit"),
        ("control --scale quick --only task=walk", "cup"),
        ("--scale quick", "Name an experiment"),
    ],
)
def test_an_option_that_would_do_nothing_is_refused(cli, tmp_path, arguments, cause):
    assert cause in cli.error("reproduce", *arguments.split())
    assert not list(tmp_path.iterdir())


def test_a_setting_changes_only_itself_in_an_experiments_method(cli, monkeypatch):
    def methods(jobs, *_, **__):
        chosen.extend(job.arguments["chosen"] for job in jobs)
        return [[{"return": 0}]]

    chosen = []
    monkeypatch.setattr("statemetric.experiments.reproduce.run_jobs", methods)
    given = "--methods=mrq-refit", "--set=mrq-refit.latents=8", "--only=task=cup", "--only=seed=0"
    cli.text("reproduce", "control", *given)
    assert [(m.name, m.latents, m.network) for m in chosen] == [("mrq", 8, "points")]


def test_another_domain(cli, tmp_path):
    said = cli.text("reproduce", "encodings", "--env=FrozenLake-v1", "--scale=quick", "--out=o")
    assert "are on FrozenLake-v1" in said
    assert "verdicts mean nothing" in said
    assert "FrozenLake-v1" in (tmp_path / "o" / "runs.csv").read_text()
    assert "only phases" in cli.error("reproduce", "transfer", "--env", "hallway")
    changed = domain("FrozenLake-v1", None, modified=True).mdp.transitions
    assert np.allclose(changed.sum(1), 1)
    assert (changed != domain("FrozenLake-v1", None).mdp.transitions).nnz


def test_the_step_in_a_terminal_state_changes_no_value():
    d = domain("gridworld3", "N")
    assert d.played.live.all()
    assert np.array_equal(optimal_q(d.played, d.gamma), d.q_star)


def test_a_claim_needs_its_whole_interval():
    values = [0.5, 1.0, 3.0]
    entry = claim("positive", None, values, above=0)
    assert entry["interval"] == pytest.approx(
        stats.ttest_1samp(values, 0).confidence_interval(), abs=1e-6
    )
    assert not entry["holds"]
    assert claim("positive", None, values * 4, above=0)["holds"]


def test_a_reversed_claim_is_told_apart_from_an_undecided_one():
    samples = np.random.default_rng(0).normal(np.linspace(-2, 2, 40)[:, None], 1, (40, 6))
    claims = [claim("it rises", "rises", sample, above=0) for sample in samples]
    test = stats.ttest_1samp(samples, 0, axis=1)
    expected = np.where(
        test.pvalue > 0.05, "undecided", np.where(test.statistic > 0, "holds", "reversed")
    ).tolist()
    [table] = tables(claims)
    assert [row[-1] for row in table[1:]] == expected
    counts = [expected.count(word) for word in ("holds", "undecided", "reversed")]
    assert summary(
        claims, "standard", None
    ) == "The paper's claims: {} of 40 hold, {} undecided, {} reversed.".format(*counts)


def test_a_claim_says_under_which_settings_it_holds_and_counts_the_seeds_that_it_lost():
    up, down = [1.0, 1.1, 1.2], [-1.0, -1.1, np.nan]
    swept = claim("it rises", "rises", {"tanh": up, "relu": down}, above=0)
    own = claim("it passes 2", "rises", up, above=2)
    blank = claim("it falls", "falls", [np.inf, np.nan], below=0)
    assert [c["holds"] for c in (swept, own, blank)] == [False] * 3
    theirs, ours = tables([swept, own, blank])
    assert [row[-1] for row in theirs[1:]] == [
        *("holds in 1 and reversed in 1 of 2 settings", "holds", "reversed"),
        "cannot be tested: no seed gave a finite value",
    ]
    assert "without 1 non-finite" in theirs[3][2]
    assert [ours[1][0], ours[1][-1]] == ["it passes 2", "does not hold"]
    assert summary([swept, own, blank], "standard", None) == (
        "The paper's claims: 0 of 2 hold, 1 under some settings, 1 untestable. "
        "Our own thresholds: 0 of 1 hold, 1 not."
    )
    assert claim("it falls", "falls", [], below=0)["reason"] == "no run qualifies"


def test_a_size_that_seldom_finds_the_best_policy_counts_only_by_the_papers_rule():
    wins = {"long": {1: 1, 2: 2, 3: 3}, "short": {1: 0, 2: 3, 3: 4}}  # of 4 runs, by size
    runs = Runs(
        {"setting": setting, "hidden": size, "seed": seed, "optimal": seed < count}
        for setting, own in wins.items()
        for size, count in own.items()
        for seed in range(4)
    )
    assert {name: own.distinct("hidden") for name, own in admitted(runs).items()} == {
        "long": [3],
        "long, sizes at which 1 run in 5 finds π*": [1, 2, 3],
        "short": [2, 3],
    }


def test_noise_is_not_taken_for_a_rise():
    rng = np.random.default_rng(0)
    noise = [Runs({"_r_dfix": c} for c in rng.normal(size=(10, 50))) for _ in range(200)]
    assert np.mean([claim("", "", above_end(runs, 0), above=0)["holds"] for runs in noise]) < 0.07
    hill = Runs({"_r_dfix": c + 4 * np.hanning(50)} for c in rng.normal(size=(10, 50)))
    assert claim("", "", above_end(hill, 0), above=0)["holds"]


def test_the_filters_beliefs_about_hallway_are_calibrated():
    seen = sm.collect(History(gym.make("statemetric/Hallway-v0"), 4), 6000)
    mdp = domain("hallway", None).mdp
    going = seen.states < mdp.n_states - 1  # the filter does not follow a step that ends
    belief = beliefs(mdp, seen.observations[going])
    right = belief.argmax(1) == seen.states[going]
    assert right.mean() == pytest.approx(belief.max(1).mean(), abs=0.04)
    assert right.mean() > 0.2


def test_the_papers_rank_correlation_gives_what_is_known_by_calculation():
    factors = np.asarray(model().factors, float)
    assert papers_rank(factors, factors, 0) == pytest.approx(0.977, abs=0.005)
    # 1 pair in 64 is identical among all pairs, which gives 0.216; twice as many are in a draw.
    assert papers_rank(np.eye(64), factors, 0) == pytest.approx(0.216 * 2**0.5, abs=0.03)


def test_a_row_of_the_leaderboard_is_repeated_by_its_own_command(cli):
    only = (
        "--only",
        "world=frozenlake",
        "--only",
        "method=dbc",
        "--only",
        "seed=1",
        "--set",
        "dbc.latents=3",
    )
    [row] = cli.json("reproduce", "leaderboard", "--scale", "quick", "--seed", 1, *only)["runs"]
    [again] = cli.json(*row["command"].split()[1:])["runs"]
    assert again == row
    assert json.loads(row["settings"])["latents"] == 3
    assert "torch" in row["versions"]
    assert "xysquares" in cli.error("reproduce", "leaderboard", "--only", "world=mars")


def test_the_leaderboard_takes_what_compare_takes(monkeypatch):
    envs = ["xysquares", "beacon", "breakout"]  # tabular, with distractors, and a game
    monkeypatch.setattr("statemetric.experiments.buffer_only.leaderboard.ENVS", envs)

    def fit(buffer, seed):
        return sm.train_encoder(buffer, "random", seed, latents=2)

    table = sm.leaderboard({"theirs": fit, "narrow": sm.method("random", latents=2)}, scale="quick")
    assert list(table) == envs
    assert all(rows["theirs"] == rows["narrow"] for rows in table.values())


def test_runs_on_a_file_are_reused_only_while_it_is_unchanged(cli, tmp_path):
    def rows(rewards, out):
        lines = [f"{s},{a},{(s + a) % 3},{rewards[s] * a}" for s in range(3) for a in range(2)]
        (tmp_path / "m.csv").write_text("\n".join(["state,action,next_state,reward", *lines]))
        cli.text("reproduce", "encodings", "--env=m.csv", "--scale=quick", "--out", out)
        return (tmp_path / out / "runs.csv").read_text()

    first = rows([0, 0, 1], "o")
    assert first == rows([0, 0, 1], "o")
    assert len(list((tmp_path / "o" / "runs").iterdir())) == 3
    assert first != rows([0, 5, 1], "o") == rows([0, 5, 1], "fresh")
