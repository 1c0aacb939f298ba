import threading

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3 import PPO
from stable_baselines3.common.logger import configure
from stable_baselines3.common.monitor import Monitor, load_results

import statemetric as sm
from statemetric.sb3 import ScoreCallback, agent_encoder

POLICY, VALUE = "mlp_extractor.policy_net", "mlp_extractor.value_net"


def small(env, seed=0):
    return PPO("MlpPolicy", env, n_steps=8, batch_size=8, n_epochs=1, seed=seed)


def test_every_seed_is_scored_on_the_same_steps_which_reach_no_log(tmp_path):
    steps = sm.collect("CartPole-v1", 500)
    for seed in (1, 2):
        agent = small(Monitor(gym.make("CartPole-v1"), str(tmp_path / str(seed))), seed)
        expected = sm.score(agent_encoder(agent)(steps), buffer=steps, dci=False)
        agent.learn(8, callback := ScoreCallback(every=8))
        assert callback.history == [(8, expected)]
    assert load_results(str(tmp_path))["l"].sum() <= 16


def test_layers_and_callbacks_keep_their_tags_apart(tmp_path, cartpole):
    rows, agent = cartpole.subset(slice(60)), small("CartPole-v1")
    agent.set_logger(configure(str(tmp_path), ["log", "csv"]))
    both = ScoreCallback([POLICY, VALUE], 8, buffer=rows)
    others = [ScoreCallback(name, 8, buffer=rows.subset(slice(30))) for name in (VALUE, None)]
    agent.learn(8, [both, *others])
    head, *lines = (line.split(",") for line in (tmp_path / "progress.csv").read_text().split())
    logged = {
        key: float(cell) for line in lines for key, cell in zip(head, line, strict=True) if cell
    }
    found = [*both.history[0][1].values(), *(other.history[0][1] for other in others)]
    assert len({scores["health"]["effective_rank"] for scores in found}) == 4
    for tag, scores in zip((POLICY, VALUE, f"{VALUE}-2", "last"), found, strict=True):
        assert logged[f"statemetric/{tag}/effective_rank"] == scores["health"]["effective_rank"]
        assert logged[f"statemetric/{tag}/probe_action"] == scores["probes"]["action"]["linear"]
        assert f"{tag}/effective_rank" in (tmp_path / "log.txt").read_text()


def test_an_environment_that_draws_global_numbers_leaves_the_agent_as_it_was():
    def trained(callback):
        noisy = lambda x: x + np.random.normal(size=4).astype(np.float32)  # noqa: E731, NPY002
        env = gym.wrappers.TransformObservation(gym.make("CartPole-v1"), noisy, None)
        return small(env).learn(8, callback).policy.parameters_to_vector()

    assert (trained(ScoreCallback(every=99)) == trained(None)).all()


def test_an_environment_that_cannot_be_copied_is_recorded():
    env = gym.make("CartPole-v1")
    env.lock = threading.Lock()
    with pytest.warns(sm.Notice, match="a copy of it does not run"):
        small(env).learn(8, callback := ScoreCallback(every=8))
    assert callback.history[0][1]["rows"] == 8
