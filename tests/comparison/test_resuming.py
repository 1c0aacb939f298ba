from dataclasses import dataclass

import gymnasium as gym
import pytest

import statemetric as sm
from statemetric.comparison import trial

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
        log.append(arguments[3])
        return real(*arguments)

    monkeypatch.setattr(trial, "_trial", counted)
    monkeypatch.setattr("statemetric.comparison.main.comparison_page", lambda *_: "")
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


def test_the_values_of_evaluate_are_kept_and_a_new_one_trains_nothing_again(
    tmp_path, ran, cartpole
):
    asked, fits = [], []

    def agent(bonus):
        return lambda encode, seed: asked.append(seed) or bonus + seed

    def fit(buffer, seed):
        fits.append(seed)
        return lambda observations: observations[:, :2]

    def values(bonus):
        methods, frames = {"vae": "beta-vae", "theirs": fit}, sm.Buffer(cartpole.observations)
        result = sm.compare(
            None, methods, None, frames, 2, agent(bonus), train_steps=2, workers=1, out=tmp_path
        )
        return result.methods["theirs"]["returns"]

    assert values(10) == values(10) == [10, 11]
    assert (len(asked), fits) == (4, [0, 1])
    assert values(20) == [20, 21]
    assert (len(asked), len(ran)) == (8, 4)


def shrinking(weight):
    @dataclass(frozen=True)
    class Mine(sm.Method):
        def loss(self, latents, batch):
            return {"size": weight * latents.square().mean()}

    return Mine()


def test_nothing_stale_is_used(tmp_path, ran):
    def reruns(env="CartPole-v1", method=None, **changes):
        before = len(ran)
        sm.compare(env, {"row": method or shrinking(1)}, seeds=1, out=tmp_path, **TINY | changes)
        return len(ran) - before

    heavy = gym.make("CartPole-v1")
    heavy.unwrapped.x_threshold = 2.0  # no short random episode gets this far
    assert [reruns(), reruns()] == [1, 0]
    assert reruns(method=shrinking(2)) == reruns(heavy) == reruns(agents=3) == 1
    assert reruns(method=sm.method(shrinking(1), latents=2)) == reruns(c_t=0.5) == 1
    assert [reruns(encoders={"mine": lambda x, k=k: x[:, :k]}) for k in (1, 1, 2)] == [1, 0, 1]
    for path in (tmp_path / "trials").glob("trial-*"):
        path.write_bytes(b"cut short")
    assert reruns() == 1
