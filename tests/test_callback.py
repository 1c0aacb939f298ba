import threading

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import statemetric as sm


def logged(folder):
    events = EventAccumulator(str(folder)).Reload()
    return {
        tag: [(e.step, e.value) for e in events.Scalars(tag)] for tag in events.Tags()["scalars"]
    }


def test_train_sends_losses_as_it_goes_and_logs_them_for_tensorboard(cli, cartpole):
    def stop(event):
        if event.step == 1:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):  # long before it could end
        sm.train_encoder(cartpole, "beta-vae", steps=99, callback=stop)
    with pytest.raises(sm.InputError, match="function of one argument"):
        sm.train_encoder(cartpole, callback="logs")
    cartpole.save("b.npz")
    train = ["train", "b.npz", "--method", "beta-vae", "--out", "encoder", "--tensorboard"]
    assert "beside it" in cli.error(*train, "encoder/logs")
    assert "is a file" in cli.error(*train, "b.npz")
    curve = cli.json(*train, "logs", "--steps", 3)["curve"]
    assert logged("logs/beta-vae/seed-0") == {
        f"losses/{name}": [(point["step"], point[name]) for point in curve]
        for name in curve[0].keys() - {"step"}
    }


def test_names_stay_inside_the_log_folder_and_apart(tmp_path):
    log = sm.TensorBoard(tmp_path / "logs")
    for value, name in enumerate(["../../a", "a", "A", ".."]):
        log(sm.Event("scores", 0, {"x": value}, name, 0, "/b"))
    runs = sorted(tmp_path.glob("logs/b/*/seed-0"))
    assert sorted(logged(run)["scores/x"] for run in runs) == [[(0, value)] for value in range(4)]
    assert sm.Event("curve", 5, {"x": 1}, "a", 0, "b").flat() == {
        "curve/step": 5,
        "b/a/seed-0/curve/x": 1,
    }


def test_a_benchmark_sends_its_results_here_and_again_when_it_resumes(tmp_path, monkeypatch):
    monkeypatch.setattr("statemetric.comparison.main.comparison_page", lambda *_: "<!doctype html>")
    lock, events = threading.Lock(), []  # a lock cannot be sent to a worker

    def hear(event):
        with lock:
            events.append(event)

    def agent(trial):
        yield from (step + trial.seed for step in trial.eval_steps)

    small = {"seeds": 2, "steps": 100, "train_steps": 2, "agent_steps": 3, "workers": 1}
    small |= {"agent": agent, "callback": hear, "out": tmp_path, "resume": True}
    result = sm.benchmark({"lake": "FrozenLake-v1"}, {"vae": "beta-vae"}, **small)
    comparison, first = result.comparisons["lake"], events.copy()
    assert {(event.environment, event.method) for event in events} == {("lake", "vae")}
    assert [event.kind for event in events] == (["losses"] * 2 + ["curve"] * 3 + ["scores"]) * 2
    curves = [
        (event.step + event.seed, event.values["return"])
        for event in events
        if event.kind == "curve"
    ]
    assert all(expected == found for expected, found in curves)
    scores, [row] = [event.values for event in events if event.kind == "scores"], comparison.table()
    for key in ("learning", "return", "bisimulation", "effective_rank"):
        assert np.mean([own[key] for own in scores]) == pytest.approx(row[key])
    with pytest.warns(sm.Notice, match="2 of 2 trials"):
        sm.benchmark({"lake": "FrozenLake-v1"}, {"vae": "beta-vae"}, **small)
    assert events == first * 2
