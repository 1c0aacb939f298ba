"""Each script in `examples/` runs, and a function of its name checks the variables it leaves."""

import ast
import io
import json
import runpy
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from scipy.spatial.distance import pdist
from scipy.stats import spearmanr
from stable_baselines3 import DQN, PPO

import statemetric as sm
from statemetric.encoders.networks import seeded

EXAMPLES = sorted((Path(__file__).parents[1] / "examples").glob("*.py"))


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_the_example_is_short_and_right(
    path, tmp_path, monkeypatch, capsys, cartpole, hub, reaching
):
    code = path.read_text().splitlines()[ast.parse(path.read_text()).body[0].end_lineno :]
    assert len(list(filter(None, code))) <= (
        15 if path.stem.startswith(("inspect", "choose")) else 20
    )
    if path.stem == "inspect_pong":  # in full it takes minutes
        hub("facebook/dinov2-small")
        monkeypatch.setattr("statemetric.report.saliency.STEPS_ACROSS", 1)
        monkeypatch.setattr("statemetric.report.explorer.SALIENT_FRAMES", 1)
        collect, train = sm.collect, sm.train_encoder
        monkeypatch.setattr(sm, "collect", lambda env, _, **more: collect(env, 15, **more))
        monkeypatch.setattr(
            sm,
            "train_encoder",
            lambda *a, **k: train(*a, **k | {"steps": 2} if "steps" in k else k),
        )
    if path.stem == "tutorial":
        compare, learn = sm.compare, DQN.learn
        monkeypatch.setattr(
            sm, "compare", lambda *a, **_: compare(*a, seeds=1, steps=300, agents=1, workers=1)
        )
        monkeypatch.setattr(DQN, "learn", lambda agent, _: learn(agent, 200))
    monkeypatch.chdir(tmp_path)
    cartpole.save("buffer.npz")
    monkeypatch.setattr("sys.argv", [path.name, "buffer.npz"])
    if path.stem == "choose_lerobot":
        monkeypatch.setattr("sys.argv", [path.name, write_lerobot(reaching, tmp_path / "demos")])
        write_small_dinov2("facebook/dinov2-small")  # a folder is found before the Hub's model
        monkeypatch.setattr(sm, "compare", partial(sm.compare, seeds=1, train_steps=2, workers=1))
    variables = runpy.run_path(str(path), run_name="__main__")
    printed = capsys.readouterr().out.strip().splitlines()
    assert printed
    globals()[f"check_{path.stem}"](SimpleNamespace(**variables), printed)


def write_lerobot(buffer, folder):
    """Version 3, with images in the table, as `LeRobotDataset` writes them without video."""

    def png(frame):
        Image.fromarray(frame).save(file := io.BytesIO(), "png")
        return {"bytes": file.getvalue(), "path": ""}

    table = {
        "observation.images.top": list(map(png, buffer.observations["camera"])),
        "observation.state": list(buffer.observations["joints"]),
        "action": list(buffer.actions),
    }
    info = {"codebase_version": "v3.0", "fps": 10, "total_frames": len(buffer)}
    info["features"] = {k: {"dtype": "image" if "images" in k else "float32"} for k in table}
    table |= {"episode_index": buffer.episode_starts.cumsum() - 1}
    for inner in ("meta", "data/chunk-000"):
        (folder / inner).mkdir(parents=True)
    pd.DataFrame(table).to_parquet(folder / "data/chunk-000/file-000.parquet")
    (folder / "meta/info.json").write_text(json.dumps(info))
    return str(folder)


def write_small_dinov2(folder):
    """Untrained and tiny, since the real one takes a tenth of a second a frame."""
    import transformers

    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "image_size": 14}
    with seeded(0):
        transformers.Dinov2Model(transformers.Dinov2Config(**sizes)).save_pretrained(folder)
    processor = transformers.BitImageProcessorPil(size={"shortest_edge": 14}, crop_size=14)
    processor.save_pretrained(folder)


def assert_finite_curve(curve):
    assert curve
    assert np.isfinite([value for point in curve for value in point.values()]).all()


def assert_ranks_cartpole(result, names):
    assert set(result.methods) == names
    ranks = [method["rank"] for method in result.methods.values()]
    assert ranks == sorted(ranks)
    assert ranks[0] == 1
    assert all(8 <= method["return"] <= 500 for method in result.methods.values())


def assert_keeps_distances(encoder, observations):
    latents = encoder.encode(observations)
    assert latents.shape == (len(observations), encoder.n_latents)
    standardised = observations / observations.std(0)
    assert spearmanr(pdist(latents[:200]), pdist(standardised[:200])).statistic > 0.3


def check_auxiliary_loop(ran, printed):
    assert_finite_curve(ran.auxiliary.curve)
    assert "mico" in ran.auxiliary.curve[-1]


def check_auxiliary_sb3(ran, printed):
    assert_finite_curve(ran.auxiliary.curve)
    assert ["triplet" in line for line in printed] == [True, True]


def check_choose_lerobot(ran, printed):
    scores = {name: own["policy"] for name, own in ran.result.methods.items()}
    joints = ran.result.methods["salient"]["probes"]["policy"]["vectors"]
    assert scores["salient"] > 0.9 > 0.5 > max(scores["DINOv2"], joints)
    assert "pca" in scores
    assert printed[-1].startswith("Start with salient")
    assert "Start with salient" in ran.result.report.read_text()


def check_compare_agent(ran, printed):
    assert_ranks_cartpole(ran.result, {"raw", "beta-vae"})
    assert ran.result.settings["agent"] == {"kind": "ppo", "steps": 200}
    assert len(ran.result.methods["raw"]["curves"][0]) == 10


def check_compare_yours(ran, printed):
    assert_ranks_cartpole(ran.result, {"narrow", "pca", "pole only"})
    assert ran.result.encoders["narrow"].n_latents == 2


def check_data_files(ran, printed):
    assert printed == [sm.overlap(ran.buffer)["advice"]]
    assert_keeps_distances(sm.load_encoder("encoder"), ran.buffer.observations)


def check_data_sb3(ran, printed):
    replay = sm.load_buffer(ran.agent)
    steps = np.flatnonzero(replay.steps_left)
    assert_array_equal(replay.observations[steps], ran.agent.replay_buffer.observations[:500, 0])
    assert printed == [f"({len(buffer)}, 9)" for buffer in (replay, ran.buffer)]
    greedy = ran.agent.predict(ran.buffer.observations, deterministic=True)[0]
    assert (ran.buffer.actions == greedy)[ran.buffer.steps_left > 0].all()


def check_encoder_sb3(ran, printed):
    observations = sm.load_buffer("buffer.npz").observations
    features = PPO.load("agent.zip").policy.extract_features(torch.tensor(observations))
    assert_allclose(features, ran.encoder.encode(observations), atol=1e-5)
    assert printed in (["0"], ["1"])


def check_encoder_wrapper(ran, printed):
    latents = ran.encoder.encode([ran.env.unwrapped.reset(seed=0)[0]] * 4)
    assert_allclose(ran.env.reset(seed=0)[0], latents[0], atol=1e-4)
    assert_allclose(ran.envs.reset(seed=0)[0], latents, atol=1e-4)


def check_inspect_pong(ran, printed):
    assert set(ran.result.scores) == {"DINOv2", "PCA", "untrained", "ours"}
    assert ran.held_out.factor_names == ("ball_x", "ball_y", "player_y", "enemy_y")
    assert_allclose(np.diag(ran.result.similarity), 1, atol=1e-6)
    assert "DINOv2" in Path("pong.html").read_text()


def check_inspect_ppo(ran, printed):
    assert printed[0].startswith("mlp_extractor.value_net.3 loses")
    assert len(ran.result.scores) == 6


def check_own_loss(ran, printed):
    assert float(printed[0]) == ran.loss.item() > 0
    assert ran.loss.requires_grad


def check_own_method(ran, printed):
    last = ast.literal_eval(printed[0])
    assert last["step"] == 49
    assert last["near"] + last["apart"] < 0.3  # collapsed latents would give 1
    assert {"raw", "slow"} <= {word for line in printed for word in line.lower().split()}


def check_own_network(ran, printed):
    encoder = sm.load_encoder("encoder", network=ran.make)
    assert any(isinstance(module, torch.nn.GELU) for module in encoder.modules())
    assert_keeps_distances(encoder, ran.buffer.observations)


def check_score_latents(ran, printed):
    rng = np.random.default_rng(0)
    rng.uniform(size=ran.factors.shape)
    factors = ran.factors[:1000]
    latents = np.sin(4 * factors) @ rng.normal(size=(2, 8))
    expected = spearmanr(pdist(latents), pdist(factors, "cityblock")).statistic
    assert ran.scores["factors"]["spearman"] == pytest.approx(expected, abs=0.05)
    assert 0 <= ran.scores["mig"] <= 1


def check_tutorial(ran, printed):
    assert set(ran.result.methods) == {*ran.methods, "factors"}
    assert ran.agent.observation_space.shape == (ran.result.encoders[ran.winner].n_latents,)
    names, returns = zip(*map(str.split, printed[-2:]), strict=True)
    assert names == ("raw", ran.winner)
    assert all(0 <= int(value) <= 100 for value in returns)


def check_watch_sb3(ran, printed):
    assert [step for step, _ in ran.watch.history] == [500, 1000, 1500, 2000]
    correlations = [scores["bisimulation"]["spearman"] for _, scores in ran.watch.history]
    assert len(set(correlations)) == 4
    assert all(-1 <= value <= 1 for value in correlations)
    assert list(Path("out/logs").rglob("events.*"))


def check_watch_torch(ran, printed):
    hidden = ran.network[:2](torch.tensor(ran.buffer.observations)).detach()
    assert_allclose(ran.encode(ran.buffer.observations), hidden, atol=1e-6)
    assert 0 < float(printed[0]) <= 1
