import signal
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

import statemetric as sm


def test_from_an_environment_to_scores(cli, tmp_path):
    assert (
        cli.json(
            "collect",
            "statemetric/XYSquares-v0",
            "--steps",
            150,
            "--env-arg",
            "positions=3",
            "--out",
            "b.npz",
        )["steps"]
        == 150
    )
    assert "flat" in cli.text("overlap", "b.npz", "--out", "curve.png")
    assert "layout HWC" in cli.text(
        "train", "b.npz", "--steps", 5, "--set", "latents=3", "--out", "enc"
    )
    assert cli.json("encode", "enc", "b.npz", "--out", "z.npy")["latents"] == 3
    cli.text("metric", "statemetric/XYSquares-v0", "--env-arg", "positions=3", "--out", "m.npz")
    scores = cli.json(
        "score", "z.npy", "--buffer", "b.npz", "--metric", "m.npz", "--report", "r.html"
    )
    assert {
        "bisimulation",
        "reward",
        "q_star",
        "factors",
        "pixels",
        "temporal",
        "mig",
        "dci",
    } < set(scores)
    assert 'class="frame"' in (tmp_path / "r.html").read_text()
    assert not (tmp_path / "enc.checkpoint").exists()
    compared = cli.json(
        "compare",
        "--buffer",
        "b.npz",
        "--encoder",
        "enc",
        "--methods",
        "RANDOM",
        "--seeds",
        1,
        "--workers",
        1,
    )
    assert set(compared["methods"]) == {"random", "enc", "factors"}
    assert (tmp_path / compared["report"]).is_file()


@pytest.mark.parametrize(
    "policy",
    [
        "state;r;l\nc;1;0\nb;0;1\n[b]a;0,5;0,5",
        "State,Action,p\nc,r,1\nb,l,1\n[b]a,l,1/2\n[b]a,r,1/2",
        "0.5 0.5\n1 0\n0 1",
    ],
)
def test_named_states_a_policy_file_and_a_printed_matrix(cli, tmp_path, policy):
    (tmp_path / "m.csv").write_text(
        "state,action,next_state,reward,probability\n[b]a,l,[b]a,1,1\n[b]a,r,[b]a,0,1\nb,l,b,0,1\nb,r,b,0,1\nc,l,c,4,1\nc,r,c,2,1"
    )
    (tmp_path / "p.csv").write_text(policy)
    assert "[b]a" in cli.text(
        "metric", "m.csv", "--kind", "on-policy", "--policy", "p.csv", "--out", "m.npz"
    )
    assert_allclose(sm.load_metric("m.npz").distances[1], [0.5, 0, 2], atol=1e-6)
    (tmp_path / "z.tsv").write_text("state\tz\nc\t2\n[b]a\t0.5\nb\t0")
    assert cli.json("score", "z.tsv", "--metric", "m.npz")["bisimulation"]["stress"] < 1e-5
    assert "bisimulation" in cli.text("score", "z.tsv", "--mdp", "m.csv")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("metric CartPole-v1", "no tabular MDP"),
        ("metric Taxi-v3", "Taxi-v4"),
        ("metric FrozenLak-v1", "FrozenLake"),
        ("metric missing.csv", "does not exist"),
        ("metric FrozenLake-v1 --env-arg slippery=no", "refused the arguments"),
        ("metric FrozenLake-v1 --env-arg slippery", "KEY=VALUE"),
        ("metric FrozenLake-v1 --out .", "is a folder"),
        ("metric cube.npz", "--layout"),
        ("metric junk.npz", "damaged"),
        ("score z.npy --metric cube.npz", "holds an MDP, not a metric"),
        ("train cube.npz --out e", "no array named observations"),
        ("train z.npy --out e --set seed=1", "has no setting"),
        ("train z.npy --out .", "contains the input"),
        ("encode . z.npy --out o.npy", "not an encoder"),
        ("collect CartPole-v1 --steps 0 --out b.npz", "at least 1"),
        ("collect CartPole-v1 --seed -1 --out b.npz", "at least 0"),
        ("metric", "Missing argument"),
        ("collect CartPole-v1", "Missing option"),
        ("compare", "Name an environment"),
        ("reproduce figure-1", "phases"),
    ],
)
def test_bad_input_exits_with_two_and_writes_nothing(cli, tmp_path, arguments, cause):
    np.savez("cube.npz", P=np.full((2, 2, 2), 0.5), R=np.ones(2))
    np.save("z.npy", np.eye(3))
    (tmp_path / "junk.npz").write_text("hello")
    assert cause in cli.error(*arguments.split())
    assert len(list(tmp_path.iterdir())) == 3


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("collect m.csv --out ./m.csv", "is the input"),
        ("collect CartPole-v1 --out m.csv", "not marked"),
        ("collect CartPole-v1 --out theirs.npz", "not marked"),
        ("learn-metric b.npz --out b.npz", "is the input"),
        ("overlap b.npz --out b.npz", "is the input"),
        ("overlap frames --out frames/0.png", "lies inside"),
        ("encode enc b.npz --out b.npz", "is the input"),
        ("encode enc b.npz --out enc/z.npy", "lies inside"),
        ("encode enc b.npz --out labels.npy", "--force"),
        ("encode enc b.npz --out features.npy", "--force"),
    ],
)
def test_no_output_destroys_anything(cli, tmp_path, cartpole, arguments, cause):
    cartpole.save("b.npz")
    sm.train_encoder(cartpole, "random").save("enc")
    np.savez("theirs.npz", x=1)
    np.save("labels.npy", np.arange(3))
    np.save("features.npy", np.ones((len(cartpole), 9), np.float32))
    (tmp_path / "m.csv").write_text("state,action,next_state,reward\na,x,a,0")
    (tmp_path / "frames").mkdir()
    assert cause in cli.error(*arguments.split())


def test_a_command_replaces_its_own_earlier_output(cli, cartpole):
    sm.train_encoder(cartpole, "random").save("enc")
    for _ in range(2):
        cli.text("collect", "CartPole-v1", "--steps", 50, "--out", "b.npz")
        cli.text("overlap", "b.npz", "--out", "curve.png")
        cli.text("encode", "enc", "b.npz", "--out", "z.npy", "--force")


def test_names_in_errors_and_notes_cannot_drive_the_terminal(cli, tmp_path):
    np.savez("b.npz", observations=np.eye(3), **{"\x1b]0;title\x07\u202e": 1})
    said = cli.error("overlap", "b.npz") + cli.error("overlap", "\x1b[2J.npz")
    assert "Not used: ?]0;title??" in said
    assert said.replace("\n", "").isprintable()


def test_help_metric_and_score_stay_light(tmp_path):
    np.save(tmp_path / "z.npy", np.arange(16))
    script = """
import contextlib, sys
from statemetric.cli import main
score, metric = ["score", "z.npy", "--mdp", "FrozenLake-v1"], ["metric", "FrozenLake-v1"]
score += ["--report", "page.html"]
for arguments, heavy in (["--help"], "scipy"), (score, "torch"), (metric, "torch"):
    with contextlib.suppress(SystemExit):
        main(arguments)
    assert heavy not in sys.modules, arguments
"""
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr.count("Error")) == (0, 0), done.stderr


def test_ctrl_c_stops_a_long_metric_without_a_traceback(tmp_path):
    script = """
import signal
from statemetric import progress
from statemetric.cli import main
signal.signal(signal.SIGINT, signal.default_int_handler)
progress.SECONDS_BETWEEN_LOG_LINES = 0
main(["metric", "Taxi-v4", "--c-t", "0.99999", "--tol", "1e-4", "--out", "m.npz"])
"""
    with subprocess.Popen(
        [sys.executable, "-c", script], cwd=tmp_path, stderr=subprocess.PIPE, text=True
    ) as process:
        assert "Solving" in process.stderr.readline()
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.communicate(timeout=30)[1]
    assert process.returncode == 130
    assert not list(tmp_path.iterdir())
