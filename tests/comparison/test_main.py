import json

import gymnasium as gym
import numpy as np
import pytest

import statemetric as sm
from statemetric.methods.registry import DEFAULTS

TINY = {"steps": 150, "seeds": 1, "workers": 1, "agent_steps": 120, "train_steps": 3, "agents": 2}
SCORED = TINY | {"agent_steps": None, "agents": None}


def test_a_users_encoders_are_ranked_by_exact_return():
    encoders = {
        "cell": lambda s: np.column_stack([s % 4, s // 4]),
        "blind": lambda s: np.zeros((len(s), 2)),
    }
    options = {
        "env_args": {"is_slippery": False},
        "steps": 300,
        "seeds": 3,
        "agent_steps": 40_000,
        "agents": 2,
        "workers": 1,
    }
    result = sm.compare("FrozenLake-v1", ["raw"], encoders, **options)
    assert [(name, s["rank"]) for name, s in result.methods.items()][-1] == ("blind", 3)
    assert [result.methods[name]["return"] for name in ("raw", "blind")] == [1, 0]
    assert "blind (collapsed)" in str(result)
    assert result.verdict.startswith("Use raw")
    assert all(0 <= end <= 1 for m in result.methods.values() for end in m["learning_interval"])
    assert {"bisimulation", "reward", "q_star", "temporal"} < set(result.methods["cell"])


def test_processes_give_the_numbers_that_one_process_gives():
    here, away = (sm.compare("CartPole-v1", **TINY | {"workers": n}) for n in (1, 2))
    assert json.dumps(here.to_dict()) == json.dumps(away.to_dict())
    assert set(here.methods) == {*DEFAULTS, "raw-replay"} - {"dqn-bisim"}
    assert "no tabular MDP" in here.skipped["dqn-bisim"]


@pytest.mark.parametrize(
    ("env", "arguments", "methods", "reference"),
    [
        ("MiniGrid-DoorKey-5x5-v0", {}, ["ada-tvae", "dqn-bisim"], "bisimulation"),
        ("ALE/Pong-v5", {"max_episode_steps": 30}, ["ada-tvae", "dqn"], "pixels"),
        ("Pendulum-v1", {"max_episode_steps": 20}, ["beta-vae"], "temporal"),
        (
            "statemetric/XYSquares-v0",
            {"agents": 2, "positions": 2, "max_episode_steps": 10},
            ["factors"],
            "mig",
        ),
        ("statemetric/Hallway-v0", {"max_episode_steps": 10}, ["dqn-bisim"], "q_star"),
    ],
)
def test_every_kind_of_environment(tmp_path, env, arguments, methods, reference):
    result = sm.compare(env, methods, env_args=arguments, out=tmp_path, seed=4, **TINY)
    assert set(result.methods) == set(methods)
    assert all(reference in s and s["return"] is not None for s in result.methods.values())
    assert result.settings["environment"] == env
    assert result.settings.get("layout_seed") == (4 if "MiniGrid" in env else None)
    assert json.loads((tmp_path / "results.json").read_text())["verdict"] == result.verdict


def test_evaluate_replaces_the_agent(cartpole):
    def evaluate(encoder, seed):
        return encoder(cartpole.observations).shape[1] + seed

    result = sm.compare(
        gym.make("CartPole-v1"),
        ["raw", "random"],
        buffer=cartpole,
        seeds=3,
        evaluate=evaluate,
        train_steps=1,
        workers=1,
    )
    assert {name: s["returns"] for name, s in result.methods.items()} == {
        "random": [80, 81, 82],
        "raw": [4, 5, 6],
    }


def test_a_buffer_alone_is_scored_but_not_ranked(cartpole):
    result = sm.compare(
        buffer=sm.Buffer(cartpole.observations), methods=["beta-vae", "ada-tvae"], **SCORED
    )
    assert result.methods["beta-vae"]["return"] is None
    assert "no episode boundaries" in result.skipped["ada-tvae"]
    assert "not ranked" in result.verdict


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"methods": ["vae"]}, "beta-vae"),
        ({"encoders": {"mine": lambda x: x[0]}}, '"mine".*need \\d+ rows'),
        ({"encoders": {"raw": abs}}, "Rename"),
        ({"seeds": 0}, "seeds"),
        ({"seeds": 10**6}, "limit"),
        ({"methods": ["mico", sm.method("mico", latents=2)]}, "Give a dict"),
        ({"buffer": {"observations": np.eye(40)}}, "have shape"),
        ({"evaluate": max}, "agents has no effect with evaluate"),
        ({"evaluate": max, "agents": None, "methods": ["raw"]}, "agent_steps has no effect"),
        ({"methods": [sm.method("dqn", weight_decay=0.5)]}, "weight_decay has no effect"),
        ({"resume": True}, "no effect without out"),
    ],
)
def test_bad_input_is_refused_before_training(arguments, cause, monkeypatch):
    monkeypatch.setattr("statemetric.comparison.main.run_trials", None)
    with pytest.raises(sm.InputError, match=cause):
        sm.compare("CartPole-v1", **TINY | arguments)


def test_the_result_names_the_environment_with_its_wrappers_and_arguments():
    env = sm.Noisy(gym.make("FrozenLake-v1", is_slippery=False), 0.5)
    result = sm.compare(env, ["raw"], evaluate=lambda encode, seed: 1.0, **SCORED)
    assert result.settings["environment"].startswith(
        "Noisy(FrozenLake-v1(map_name='4x4', is_slippery=False), strength=0.5,"
    )
    assert result.methods["raw"]["return_interval"] is None  # one value has no interval
