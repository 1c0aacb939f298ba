import os
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import sync_playwright
from scipy.spatial import KDTree

import statemetric as sm

HOSTILE = "<img src=x onerror=console.error(1)> $\\frac$ </svg>"
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]


def test_the_smaller_model_is_saved_loaded_and_run(cli):
    said = cli.json("metric", "FrozenLake-v1", "--aggregate", 0.02, "--out-model", "small.npz")
    merged = said["aggregation"]
    assert merged["states"] < said["classes"]
    assert 0 < merged["value_error"] < merged["largest_value"] < merged["value_bound"]
    assert cli.json("metric", "small.npz")["states"] == merged["states"]
    assert len(np.load("small.npz")["state_map"]) == 16
    assert sm.collect("small.npz", 50).observations.max() < merged["states"]


def test_a_log_and_a_sample_state_their_sampling_error(cli):
    Path("log.csv").write_text(
        "state,action,next_state,reward\n" + "a,x,b,0\nb,x,a,1\nb,x,b,1\n" * 9
    )
    said = cli.json("metric", "log.csv", "--out", "m.npz")
    assert said["error_bound"] < 1e-6 < said["mean_sampling_error"] < said["sampling_error"] < 1
    assert sm.load_metric("m.npz").sampling_error().largest == pytest.approx(said["sampling_error"])
    assert "not computed" in cli.text("metric", "log.csv", "--resamples", 0)
    assert "is unknown" in cli.text("metric", "FrozenLake8x8-v1", "--sample", 30)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--out model.npz", "is the input"),
        ("--report model.npz", "is the input"),
        ("--aggregate 0 --out-model model.npz", "is the input"),
        ("--out x --report ./x", "path of their own"),
        ("--out x --out-model y.npz", "Add --aggregate"),
        ("--aggregate 0 --out-model y.csv", "y.npz"),
        ("--out x --aggregate -1", "epsilon"),
        ("--out x --aggregate 0 --gamma 0.99", "c_t at least"),
        ("--out x --resamples 5", "at least 19"),
        ("--out x --resamples 19", "--resamples has no effect"),
        ("--out x --gamma 0.5", "--gamma applies only"),
        ("--out model.npz --force", "is the input"),
        ("--out x --against-seed 1", "Add --against SOURCE"),
        ("--out x --against model.npz --aggregate 0", "--aggregate has no effect"),
        ("--out x --against model.npz --gamma 0.99", "c_t at least"),
        ("--out x --against FrozenLake-v1", "--kind lax"),
    ],
)
def test_a_refusal_comes_before_anything_is_written(cli, flags, cause):
    np.savez("model.npz", P=np.eye(3)[:, None], R=np.arange(3))
    before = Path("model.npz").read_bytes()
    assert cause in cli.error("metric", "model.npz", *flags.split())
    assert (os.listdir(), Path("model.npz").read_bytes()) == (["model.npz"], before)


@pytest.mark.parametrize(
    "line",
    [
        "metric FrozenLake-v1 --report",
        "metric FrozenLake-v1 --aggregate 0 --out-model",
        "collect FrozenLake-v1 --steps 50 --out",
        "overlap frames.npz --out",
    ],
)
def test_a_metric_is_replaced_by_another_output_only_with_force(cli, line):
    sm.collect("statemetric/XYSquares-v0", 50).save("frames.npz")
    cli.text("metric", "FrozenLake-v1", "--out", "m")
    assert "another kind of output (metric)" in cli.error(*line.split(), "m")
    assert sm.load_metric("m").distances.shape == (16, 16)
    cli.text(*line.split(), "m", "--force")
    cli.text(*line.split(), "m")
    assert "--force" in cli.error("metric", "FrozenLake-v1", "--out", "m")
    assert sorted(os.listdir()) == ["frames.npz", "m"]


def test_arguments_without_effect_are_refused(cli):
    Path("m.csv").write_text("state,action,next_state,reward,p\na,x,a,0,1")
    mdp = sm.load_mdp("m.csv")
    sm.bisimulation_metric(mdp).save("m.npz")
    for source in ("FrozenLake-v1", "m.csv", "m.npz", mdp):
        with pytest.raises(sm.InputError, match="layout"):
            sm.load_mdp(source, layout="SAS")
    for name, value in {"unseen": "end", "env_args": {"size": 3}}.items():
        with pytest.raises(sm.InputError, match=f"{name} has no effect"):
            sm.load_mdp(mdp, **{name: value})
    with pytest.raises(sm.InputError, match="gamma only defines"):
        sm.bisimulation_metric(mdp, gamma=0.5)


def test_a_stored_mdp_follows_unseen(cli):
    Path("m.csv").write_text("state,action,next_state,reward,p\na,x,b,0,1\nb,y,a,1,1")
    cli.text("metric", "m.csv", "--kind", "lax", "--out", "m.npz")
    assert cli.json("metric", "m.npz", "--unseen", "end")["classes"] == 2


@pytest.mark.parametrize("kind", ["lax", "mico"])
def test_a_model_with_one_class_has_a_report(cli, kind):
    np.savez("model.npz", P=np.eye(3)[:, None], R=np.zeros(3))
    cli.text("metric", "model.npz", "--kind", kind, "--report", "page.html")
    assert "in 1 class" in Path("page.html").read_text()


def test_the_map_spreads_the_states_of_a_lake(cli):
    cli.text("metric", "FrozenLake8x8-v1", "--report", "page.html")
    page = Path("page.html").read_text()
    points = np.array(re.findall(r'<circle cx="(.*?)" cy="(.*?)"', page), float)
    assert np.median(KDTree(points).query(points, 2)[0][:, 1]) > 16  # a line of text
    assert "to the power 1/" in page


def test_two_versions_of_a_lake(cli):
    first, second = (f"desc=['SFF', 'FHF', '{last}']" for last in ("FFG", "FHG"))
    line = "metric", "FrozenLake-v1", "--env-arg", first, "--against", "FrozenLake-v1"
    said = cli.json(*line, "--against-arg", second, "--out", "m.npz")
    assert sorted(said["changes"]["begins_most"]) == ["6", "7"]
    start, stored = said["start"], sm.load_metric("m.npz")
    assert start["lower"] <= start["value"] <= start["upper"]
    assert start["loss"] <= start["loss_bound"] < start["copy_loss"]
    assert stored.distances.max() == said["largest_distance"]
    assert "No state's behaviour changed" in cli.text(*line, "--against-arg", first)
    assert "(cross metric)" in cli.error("metric", "FrozenLake-v1", "--out", "m.npz")
    assert "is the input" in cli.error("metric", "Taxi-v4", "--against", "m.npz", "--out", "m.npz")
    own = "--kind", "mico", "--against-policy", "optimal", "--report", "page.html"
    assert "value under its policy" in cli.text(*line, *own)


def test_the_report_in_a_real_browser_at_phone_width(cli):
    names = (os.environ.get("CHROMIUM", "chromium"), "chromium-browser", "google-chrome")
    if not (chromium := next(filter(None, map(shutil.which, names)), None)):
        pytest.skip("needs Chromium")
    pay = {"dock": 0, "quay": 0, HOSTILE: 0.25, "港": 1}
    rows = "".join(f"{name},stay,{name},{reward},1\n" for name, reward in pay.items())
    Path("m.csv").write_text("state,action,next_state,reward,probability\n" + rows, "utf-8")
    cli.text("metric", "m.csv", "--report", "names.html", "--aggregate", 0.3)
    cli.text("metric", "MiniGrid-Empty-5x5-v0", "--report", "pictures.html")
    cli.text("metric", "statemetric/XYSquares-v0", "--report", "frames.html")
    Path("n.csv").write_text(Path("m.csv").read_text("utf-8").replace("0.25", "0.75"), "utf-8")
    cli.text("metric", "m.csv", "--against", "n.csv", "--report", "changes.html")
    problems, requests = [], []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=QUIET)
        page = browser.new_page(viewport={"width": 360, "height": 740})
        page.on("console", lambda message: problems.append(message.text))
        page.on("pageerror", problems.append)
        page.on("request", lambda request: requests.append(request.url))
        page.goto(Path("changes.html").resolve().as_uri())
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        assert page.locator("#begins td").all_inner_texts() == [HOSTILE, "0.5", "0.5", "0%"]
        assert page.locator("#moved td").all_inner_texts() == [HOSTILE, "0.5", "港", "0.25"]
        for name in ("pictures", "frames", "names"):
            page.goto(Path(f"{name}.html").resolve().as_uri())
            assert page.evaluate("document.documentElement.scrollWidth") <= 360
            assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
            assert page.locator(".verdict").bounding_box()["y"] < 300
            assert (page.locator("svg image").count() > 0) == (name != "names")
        assert page.locator("#class-0 td").all_inner_texts() == [
            "2",
            "dock · quay",
            f"{HOSTILE} at 0.25\n港 at 1",
        ]
        assert "0.3\t2\t" in page.inner_text("#mergings")
        x = [float(dot.get_attribute("cx")) for dot in page.locator("circle").all()]
        assert (x[1] - x[0]) / (x[2] - x[0]) == pytest.approx(0.25, abs=0.01)
        page.locator("circle").nth(1).click()
        assert page.url.endswith("#class-1")
    assert problems == []
    assert len([url for url in requests if not url.startswith("data:")]) == 4


@pytest.mark.parametrize(
    "policy", ["# mine\nstate,action\n0,0\n\nsea,1\n", "# mine\nstate,0,1\n0,1,0\n\nsea,0,1\n"]
)
def test_a_policys_unknown_state_is_named_with_its_file_and_line(cli, policy):
    np.savez("model.npz", P=np.full((3, 2, 3), 1 / 3), R=np.arange(3))
    Path("p.csv").write_text(policy)
    said = cli.error("metric", "model.npz", "--kind", "mico", "--policy", "p.csv")
    assert 'p.csv, line 5 has the state "sea"' in said


def test_a_sampled_environment_repeats_its_actions(cli, tmp_path):
    (tmp_path / "ring.csv").write_text("s,a,next,r,p\n0,x,1,0,1\n1,x,2,0,1\n2,x,3,1,1\n3,x,0,0,1")
    said = cli.json("metric", "ring.csv", "--sample", 50, "--action-repeat", 2, "--c-t", 0.5)
    assert (said["states"], said["largest_distance"]) == (2, pytest.approx(1, abs=1e-6))
    assert "without --sample" in cli.error("metric", "ring.csv", "--frame-stack", 2)


def test_both_commands_take_a_buffers_format(cli):
    states = np.arange(60) % 3
    ends = np.arange(60) == 59
    np.savez("b.npz", observations=states, actions=0 * states, rewards=states, terminals=ends)
    assert cli.json("metric", "b.npz", "--format", "ogbench", "--resamples", 0)["states"] == 3
    assert cli.json("learn-metric", "b.npz", "--format", "ogbench", "--out", "m.npz")["estimate"]
    for command in (["metric"], ["learn-metric", "--out", "n.npz"]):
        assert "Unknown format" in cli.error(*command, "b.npz", "--format", "other")


def test_two_mdps_that_may_differ_by_mistake_are_pointed_out(cli):
    line = "metric", "FrozenLake-v1", "--against", "FrozenLake-v1"
    code, out, err = cli.run(*line, "--env-arg", "is_slippery=False")
    assert (code, "matched by number" in out) == (0, False)
    assert "Only the old MDP was given is_slippery" in err
    assert "matched by number" in cli.text(*line, "--against-arg", "map_name=8x8")


def test_pairs_in_an_array_are_not_sent_back_to_an_array(cli):
    np.save("pairs.npy", [[0, 1]])
    assert cli.error("pairs", "FrozenLake-v1", "pairs.npy").endswith("Save a table as CSV.\n")
