from dataclasses import replace

import numpy as np
import pytest
import torch

import statemetric as sm
from statemetric import progress
from statemetric.estimates import table
from statemetric.learn import checkpoints
from statemetric.learn.trainer import Trainer


@pytest.fixture
def calls(monkeypatch):
    """Counts updates and sweeps, saves after each, and kills the run at `calls["kill"]`."""
    count = {"made": 0, "kill": None}

    def counted(function):
        def call(*arguments):
            if count["made"] == count["kill"]:
                raise KeyboardInterrupt
            count["made"] += 1
            return function(*arguments)

        return call

    monkeypatch.setattr(checkpoints, "SECONDS_BETWEEN_CHECKPOINTS", 0)
    monkeypatch.setattr(Trainer, "update", counted(Trainer.update))
    monkeypatch.setattr(table, "_sampled_updates", counted(table._sampled_updates))
    return count


def noisy(shape, outputs):
    nn = torch.nn
    return nn.Sequential(
        nn.Linear(*shape, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, outputs)
    )


@pytest.mark.parametrize(
    ("env", "method", "settings", "kill"),
    [
        ("squares", "ada-tvae", {"batch": 4}, 4),
        ("squares", "ada-tvae", {"batch": 4, "network": "paper"}, 4),
        ("cartpole", "mico", {}, 4),
        ("squares", "controllable", {"batch": 8}, 4),
        ("cartpole", "simsr", {}, 4),
        ("cartpole", "dbc", {"network": noisy}, 4),
        ("cartpole", "learned-bisim", {}, 4),  # while the metric's network learns
        ("cartpole", "learned-bisim", {}, 10),
        ("squares", "learned-bisim", {}, 4),  # while the metric's table is swept
    ],
)
@pytest.mark.filterwarnings("ignore::statemetric.Notice")
def test_a_killed_run_resumes_to_the_same_weights(
    request, tmp_path, calls, env, method, settings, kill
):
    buffer, chosen = request.getfixturevalue(env), sm.method(method, steps=6, **settings)
    whole, total = sm.train_encoder(buffer, chosen), calls["made"]
    calls.update(made=0, kill=kill)
    with pytest.raises(KeyboardInterrupt):
        sm.train_encoder(buffer, chosen, checkpoint=tmp_path / "c")
    calls.update(kill=None)
    resumed = sm.train_encoder(
        buffer,
        chosen,
        checkpoint=tmp_path / "c",
        resume="network" in settings and callable(settings["network"]),
    )
    assert calls["made"] <= total + 1
    assert resumed.info == whole.info
    assert all(map(torch.equal, resumed.state_dict().values(), whole.state_dict().values()))


def test_a_checkpoint_belongs_to_all_that_decides_its_result(tmp_path, cartpole):
    one, other = (sm.learn_metric(cartpole, steps=2, seed=seed) for seed in range(2))
    usual = {
        "buffer": cartpole,
        "method": "learned-bisim",
        "metric": one,
        "steps": 2,
        "network": noisy,
    }
    sm.train_encoder(**usual, checkpoint=tmp_path / "c")
    moved = cartpole.observations.copy()
    moved[-1] += 1
    for cause, change in {
        "seed": {"seed": 1},
        "power": {"power": 1},
        "metric": {"metric": other},
        "rewards": {"buffer": replace(cartpole, rewards=2 * cartpole.rewards)},
        "actions": {"buffer": replace(cartpole, actions=1 - cartpole.actions)},
        "buffer|observations": {"buffer": replace(cartpole, observations=moved)},
        "network": {"network": lambda shape, k: torch.nn.Linear(*shape, k)},
    }.items():
        with pytest.raises(sm.InputError, match=f"another .*({cause})"):
            sm.train_encoder(**usual | change, checkpoint=tmp_path / "c")


class Shrink(sm.Method):
    def loss(self, latents, batch):
        return {"size": latents.square().mean()}


@pytest.mark.parametrize("method", [Shrink(steps=4), sm.method("mico", steps=4, network=noisy)])
def test_a_run_with_a_users_code_starts_afresh_unless_told_to_resume(
    tmp_path, cartpole, calls, method
):
    run = {"buffer": cartpole, "method": method, "checkpoint": tmp_path / "c"}
    sm.train_encoder(**run)
    with pytest.warns(sm.Notice, match="afresh.*resume=True"):
        sm.train_encoder(**run)
    assert calls["made"] == 8
    sm.train_encoder(**run, resume=True)
    assert calls["made"] == 9
    with pytest.raises(sm.InputError, match=r"another rate \(0.003, not 0.1\)"):
        sm.train_encoder(**run, resume=True, rate=0.1)


def test_a_file_that_is_no_checkpoint_is_refused_and_kept(tmp_path, cartpole):
    (path := tmp_path / "notes").write_text("mine")
    with pytest.raises(sm.InputError, match="not a checkpoint"):
        sm.train_encoder(cartpole, Shrink(steps=1), checkpoint=path)
    assert path.read_text() == "mine"


def test_an_edited_checkpoint_is_refused(tmp_path, cartpole):
    path = tmp_path / "c"
    sm.train_encoder(cartpole, "beta-vae", steps=2, checkpoint=path)
    path.write_bytes(path.read_bytes().replace(b'\\"step\\":', b'\\"stop\\":', 1))
    with pytest.raises(sm.InputError, match="damaged"):
        sm.train_encoder(cartpole, "beta-vae", steps=2, checkpoint=path)


def test_one_estimate_of_time_spans_the_metric_and_the_encoder(cartpole, monkeypatch, capsys):
    monkeypatch.setattr(progress, "SECONDS_BETWEEN_LOG_LINES", 0)
    with sm.show_progress():
        sm.train_encoder(cartpole, "learned-bisim", steps=2)
    shares = [int(line.split("%")[0].split()[-1]) for line in capsys.readouterr().err.splitlines()]
    assert np.array_equal(shares, [25, 50, 75, 100])
