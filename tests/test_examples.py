import ast
import runpy
from pathlib import Path

import pytest
from stable_baselines3 import DQN

import statemetric as sm

EXAMPLES = sorted((Path(__file__).parents[1] / "examples").glob("*.py"))


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_the_example_is_short_and_runs(path, tmp_path, monkeypatch, capsys, cartpole, hub):
    code = path.read_text().splitlines()[ast.parse(path.read_text()).body[0].end_lineno :]
    assert len(list(filter(None, code))) <= (15 if path.stem.startswith("inspect") else 20)
    if path.stem == "inspect_pong":  # in full it takes minutes
        hub("facebook/dinov2-small")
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
    runpy.run_path(str(path), run_name="__main__")
    printed = capsys.readouterr().out.strip()
    assert printed
    if path.stem == "inspect_ppo":
        assert printed.startswith("mlp_extractor.value_net.3 loses")
