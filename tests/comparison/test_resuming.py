import json
import shutil
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import statemetric as sm
from statemetric.comparison import trial
from statemetric.comparison.environment import open_task
from statemetric.comparison.trial import read_trial
from statemetric.files.atomic import locked
from statemetric.identity import is_hashed_whole

pytestmark = pytest.mark.filterwarnings("ignore::statemetric.Notice")
TINY = {"steps": 150, "workers": 1, "agent_steps": 120, "train_steps": 3, "agents": 2}


@pytest.fixture
def ran(monkeypatch):
    """The seeds of the trials that really ran. The run is killed when it holds `ran.kill`."""

    class Log(list):
        kill = None

    log, real = Log(), trial._trial

    def counted(*arguments):
        if len(log) == log.kill:
            raise KeyboardInterrupt
        log.append(arguments[4])
        return real(*arguments)

    monkeypatch.setattr(trial, "_trial", counted)
    monkeypatch.setattr("statemetric.comparison.main.comparison_page", lambda *_: "<!doctype html>")
    monkeypatch.setattr("statemetric.comparison.outputs.vector", lambda *_: b"")
    return log


def test_a_run_resumes_and_grows_and_ends_with_the_same_numbers(tmp_path, ran):
    whole = sm.compare("CartPole-v1", ["raw", "mico"], seeds=3, **TINY)
    ran.clear()
    ran.kill = 1
    with pytest.raises(KeyboardInterrupt):
        sm.compare("CartPole-v1", ["mico"], seeds=2, out=tmp_path, **TINY)
    ran.kill = None
    sm.compare("CartPole-v1", ["mico"], seeds=2, out=tmp_path, **TINY)
    grown = sm.compare("CartPole-v1", ["raw", "mico"], seeds=3, out=tmp_path, **TINY)
    assert ran == [0, 1, 0, 1, 2, 2]
    assert grown.to_dict() | {"report": None} == whole.to_dict()


def test_trials_with_the_users_functions_are_reused_only_when_asked(tmp_path, ran, cartpole):
    asked, outside = [], {"bonus": 10}

    def evaluate(encode, seed):
        asked.append(seed)
        return outside["bonus"] + seed

    def values(**more):
        methods = {"vae": "beta-vae", "theirs": lambda buffer, seed: lambda obs: obs[:, :2]}
        more |= {"train_steps": 2, "workers": 1, "out": tmp_path}
        result = sm.compare(
            None, methods, None, sm.Buffer(cartpole.observations), 2, evaluate, **more
        )
        return result.methods["theirs"]["returns"]

    assert values() == values(resume=True) == [10, 11]
    assert len(asked) == len(ran) == 4
    outside["bonus"] = 20
    with pytest.warns(sm.Notice, match=r"Stored trials \(4\) .* --resume"):
        assert values() == [20, 21]
    assert len(asked) == len(ran) == 8


def shrinking(weight):
    @dataclass(frozen=True)
    class Mine(sm.Method):
        def loss(self, latents, batch):
            return {"size": weight * latents.square().mean()}

    return Mine()


@pytest.fixture
def reruns(tmp_path, ran):
    def count(env="CartPole-v1", method="raw", **changes):
        before = len(ran)
        sm.compare(env, {"it": method}, seeds=1, out=tmp_path, **TINY | changes)
        return len(ran) - before

    return count


def test_a_recorded_setting_that_differs_is_never_reused(tmp_path, reruns):
    mine = partial(reruns, method=shrinking(1), resume=True)
    assert [mine(), mine(), mine(resume=False)] == [1, 0, 1]
    assert mine(agents=3) == mine(c_t=0.5) == mine(method=sm.method(shrinking(1), latents=2)) == 1
    assert [mine(encoders={"mine": lambda x, k=k: x[:, :k]}) for k in (1, 1, 2)] == [1, 0, 1]
    for path in (tmp_path / "trials").glob("trial-*"):
        path.write_bytes(b"cut short")
    assert mine() == 1


class Mine(gym.Wrapper):
    pass


def test_only_an_environment_that_is_hashed_whole_resumes_by_itself(reruns):
    heavy = gym.make("CartPole-v1")
    heavy.unwrapped._private = 2.0
    assert [reruns(), reruns(), reruns(gym.make("CartPole-v1")), reruns(heavy)] == [1, 0, 0, 1]
    mine = partial(reruns, Mine(gym.make("CartPole-v1")), force=True)
    assert [mine(), mine(), mine(resume=True)] == [1, 1, 0]


@pytest.mark.parametrize("env", ["statemetric/Noisy-v0", "MiniGrid-Empty-5x5-v0", "Taxi-v4"])
def test_known_environments_have_the_same_identity_each_time(env):
    first, again = (open_task(env, None, 0).identity for _ in range(2))
    assert is_hashed_whole(first)
    assert first == again


def test_a_folder_holds_one_task_and_one_run_at_a_time(tmp_path, reruns, cartpole):
    def clipped(most, **more):
        env = gym.wrappers.ClipReward(gym.make("CartPole-v1"), 0, most)
        return reruns(env, buffer=cartpole, **more)

    clipped(1)
    shutil.copytree(tmp_path / "encoders" / "it", tmp_path / "encoders" / "earlier")
    with pytest.raises(
        sm.InputError, match=r"another task.*max_reward=1\).*max_reward=0.5.*--force"
    ):
        clipped(0.5)
    with locked(tmp_path), pytest.raises(sm.InputError, match="Another run is writing"):
        clipped(1)
    assert clipped(0.5, force=True, resume=True) == 1
    assert [path.name for path in (tmp_path / "encoders").iterdir()] == ["it"]


def test_the_values_of_evaluate_in_a_trial_of_the_first_format_become_its_curves(tmp_path):
    arrays = dict(np.load(Path(__file__).parents[1] / "stored" / "v1" / "trial.npz"))
    facts = json.loads(arrays["facts"].tobytes()) | {"values": {"a digest": 7.5}}
    arrays |= {
        "facts": np.frombuffer(json.dumps(facts).encode(), np.uint8),
        "curves": np.empty((0, 0)),
    }
    np.savez(tmp_path / "trial.npz", **arrays)
    assert read_trial(tmp_path / "trial.npz").curves.tolist() == [[7.5]]


def test_an_environment_whose_attribute_was_changed_is_another_task(reruns):
    reruns(env := gym.make("CartPole-v1"))
    env.unwrapped.gravity = 1.6
    with pytest.raises(sm.InputError, match="another task: its configuration"):
        reruns(env, resume=True)
