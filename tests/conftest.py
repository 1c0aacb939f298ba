import gc
import json
import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

# Two test processes share the machine.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("OMP_WAIT_POLICY", "passive")

import statemetric as sm
from statemetric.cli import main
from statemetric.files import archives
from statemetric.runs.jobs import keep_freed_memory

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=30,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_collection_finish():
    """The libraries' million objects live to the end, so the collector need not visit them."""
    gc.freeze()
    gc.set_threshold(20_000)
    keep_freed_memory()


@pytest.fixture(scope="session")
def shared():
    """Files of other projects, which are not ours to ship."""
    folder = Path(__file__).parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("the folder of reference files is absent")
    return folder


@pytest.fixture(scope="session")
def squares():
    return sm.collect("statemetric/XYSquares-v0", 1500)


@pytest.fixture(scope="session")
def cartpole():
    return sm.collect("CartPole-v1", 600)


@pytest.fixture(scope="session")
def reaching():
    """Demonstrations: a point, read as joints, moves to a goal that only a camera shows."""
    import numpy as np

    rng, episodes, steps = np.random.default_rng(0), 50, 8
    goals, starts = rng.uniform(2, 13, (2, episodes, 1, 2))
    places = (goals + (starts - goals) * 0.75 ** np.arange(steps)[:, None]).reshape(-1, 2)
    goals, pixels = goals.repeat(steps, 1).reshape(-1, 2), np.indices((16, 16)).T
    spots = [np.exp(-np.square(pixels - at[:, None, None]).sum(3) / 2) for at in (goals, places)]
    camera = np.uint8(255 * np.stack([*spots, 0 * spots[0]], 3))
    observations = {"camera": camera, "joints": np.float32(places)}
    first = np.arange(len(places)) % steps == 0
    return sm.Buffer(observations, first, np.float32(goals - places) / 4, factors=goals)


@pytest.fixture(scope="session")
def hub():
    """Call it with a pretrained model's name, to skip the test where that cannot be had."""
    from huggingface_hub import hf_hub_download

    def fetch(name):
        try:
            for file in ("config.json", "preprocessor_config.json", "model.safetensors"):
                hf_hub_download(name, file)
        except Exception as error:
            pytest.skip(f"{name} cannot be downloaded ({error!s:.80})")

    return fetch


@pytest.fixture(params=["in memory", "on disk"])
def _either_place(request, monkeypatch):
    if request.param == "on disk":
        monkeypatch.setattr(archives, "MAP_ABOVE_BYTES", 30)


class Command:
    def __init__(self, capsys):
        self.capsys = capsys

    def run(self, *arguments):
        with pytest.raises(SystemExit) as stopped:
            main([str(argument) for argument in arguments])
        return stopped.value.code, *self.capsys.readouterr()

    def text(self, *arguments):
        code, out, err = self.run(*arguments)
        assert code == 0, err
        return out

    def json(self, *arguments):
        return json.loads(self.text(*arguments, "--json"), parse_constant=pytest.fail)

    def error(self, *arguments):
        code, out, err = self.run(*arguments)
        assert (code, out) == (2, "")
        return err


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Command(capsys)
