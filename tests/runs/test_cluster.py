"""A real scheduler and two workers on the loopback address, each in a folder of its own."""

import importlib
import json
import pickle
import random
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import statemetric as sm
from statemetric.runs import cluster
from statemetric.runs.jobs import Job
from statemetric.runs.stored import run_jobs

MY_LAB = """
import os, torch, statemetric as sm
HOME = os.getpid()
class Mine(sm.Method):
    def loss(self, latents, batch):
        sm.errors.notice(f"at home: {os.getpid() == HOME}")
        return {"size": latents.square().mean()}
mine = Mine(network=lambda shape, outputs: torch.nn.Linear(*shape, outputs))
def agent(trial):
    env = trial.make_env()
    for step in trial.eval_steps:
        yield 100 * (os.getpid() == HOME) + torch.rand(()) + env.reset()[0].mean()
"""


@pytest.fixture(scope="module")
def dask(tmp_path_factory):
    processes = []

    def start(*arguments):
        folder = tmp_path_factory.mktemp("dask")
        command = [
            sys.executable,
            "-m",
            "dask",
            *arguments,
            "--host",
            "127.0.0.1",
            "--no-dashboard",
            "--dashboard-address",
            "127.0.0.1:0",
        ]
        processes.append(subprocess.Popen(command, cwd=folder, stderr=subprocess.DEVNULL))
        return folder

    try:
        announcement = start("scheduler", "--port", "0", "--scheduler-file", "address") / "address"
        for _ in range(600):
            if announcement.exists() and announcement.read_text().endswith("}"):
                break
            time.sleep(0.1)
        address = json.loads(announcement.read_text())["address"]
        for _ in range(2):
            start("worker", address, "--nthreads", "1", "--no-nanny")
        yield address, processes[1:]
    finally:
        for process in processes:
            process.kill()
            process.wait()


def test_results_equal_the_local_ones(dask, cli, tmp_path, monkeypatch):
    for out, where in (("here", []), ("away", ["--cluster", dask[0]])):
        cli.text("reproduce", "capacity", "--scale", "quick", "--out", out, *where)
    assert (tmp_path / "here" / "runs.csv").read_text() == (
        tmp_path / "away" / "runs.csv"
    ).read_text()
    # The workers cannot import the module that this method and network are in.
    (tmp_path / "my_lab.py").write_text(MY_LAB)
    monkeypatch.syspath_prepend(tmp_path)
    mine = importlib.import_module("my_lab").mine
    options = {"methods": ["ada-tvae", mine], "steps": 200, "seeds": 2, "agents": 2}
    options |= {"agent_steps": 500, "train_steps": 5}
    places = {"cluster": dask[0]}, {"workers": 2}, {"workers": 1}
    heard = [], [], []
    found = [
        sm.compare("FrozenLake-v1", **place, **options, callback=events.append).methods
        for place, events in zip(places, heard, strict=True)
    ]
    assert {event.kind for event in heard[0]} == {"losses", "curve", "scores"}
    away, workers, here = (sorted(events, key=lambda e: (e.method, e.seed)) for events in heard)
    assert away == workers == here
    at_home = [methods["Mine"].pop("notes")[0] for methods in found]
    assert at_home == ["at home: False", "at home: False", "at home: True"]
    assert found[0] == found[1] == found[2]
    options = {"agent": sys.modules["my_lab"].agent, "methods": ["raw"], "steps": 200, "seeds": 2}
    options |= {"train_steps": 2}
    suites = [sm.benchmark({"lake": "FrozenLake-v1"}, **place, **options) for place in places]
    found = [suite.comparisons["lake"].methods["raw"] for suite in suites]
    assert found[0] == found[1]
    assert found[2]["learning"] == pytest.approx(found[0]["learning"] + 100)


def test_the_threads_of_one_worker_take_turns():
    def draws(seed):
        random.seed(seed)
        time.sleep(0.05)
        return random.random()

    with ThreadPoolExecutor(2) as pool:
        found = pool.map(lambda n: cluster._execute(draws, pickle.dumps({}), seed=n), (1, 2))
    assert list(found) == [random.Random(n).random() for n in (1, 2)]


def test_a_gpu_job_is_refused_where_no_worker_has_one(dask):
    with pytest.raises(sm.InputError, match="GPU=1"):
        run_jobs([Job(dict, {"device": "cuda"})], "", cluster=dask[0])


def test_a_worker_killed_mid_sweep_loses_and_doubles_nothing(dask, tmp_path):
    address, workers = dask

    def slow(x):
        import os

        time.sleep(0.2)
        return [x, os.getpid()]

    def kill_after_its_first_result():
        for _ in range(600):
            if any(str(workers[0].pid) in path.read_text() for path in tmp_path.glob("*.json")):
                return workers[0].kill()
            time.sleep(0.05)

    killer = threading.Thread(target=kill_after_its_first_result)
    killer.start()
    results = run_jobs(
        [Job(slow, {"x": x}) for x in range(20)], "", store=tmp_path, cluster=address
    )
    assert workers[0].poll() is not None
    killer.join()
    assert [x for x, _ in results] == list(range(20))
    assert len(list(tmp_path.iterdir())) == 20


def test_an_unreachable_scheduler_is_a_clear_error(cli, monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 0.5)
    with socket.socket() as ours:  # bound, so nobody else has the port, and not listening
        ours.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{ours.getsockname()[1]}"
        assert f"No Dask scheduler answers at {address}" in cli.error(
            "reproduce", "encodings", "--cluster", address
        )
