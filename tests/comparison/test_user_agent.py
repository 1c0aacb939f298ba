"""`agent=`: the user's generator gets curves, a ranking and the page."""

import multiprocessing
import random

import gymnasium as gym
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import statemetric as sm

pytestmark = pytest.mark.filterwarnings("ignore::statemetric.Notice")
TINY = {"steps": 150, "seeds": 1, "workers": 1, "agent_steps": 200, "train_steps": 1}


def test_policies_are_evaluated_when_they_are_yielded_and_ranked_by_area(tmp_path):
    """On CliffWalking, five steps up return -5, and five into the cliff -500."""

    def agent(trial):
        learned = {"early": 2, "late": 8}[trial.method]
        policy = {"action": np.array(1)}
        for point, _ in enumerate(trial.eval_steps):
            if point == learned:
                policy["action"] = np.array(0)
            yield lambda latent: policy["action"]

    arguments = TINY | {"seeds": 2, "env_args": {"max_episode_steps": 5}, "out": tmp_path}
    result = sm.compare(
        "CliffWalking-v1", {"late": "raw", "early": "raw"}, agent=agent, **arguments
    )
    assert [(name, m["rank"]) for name, m in result.methods.items()] == [("early", 1), ("late", 2)]
    assert result.methods["early"]["curves"] == [[-500] * 2 + [-5] * 8] * 2
    assert (result.methods["late"]["learning"], result.methods["late"]["return"]) == (-401, -5)
    assert result.verdict.startswith("Use early: its agents average a return of -104")
    assert result.yardsticks["optimal_policy"] == -5
    assert result.figure().axes[0].lines[0].get_xdata()[[0, -1]].tolist() == [10, 200]
    assert "Learning curves: the mean of 2 runs" in result.report.read_text()


def test_the_environment_shows_the_latents_and_own_scores_need_no_baseline():
    seeds = []

    def agent(trial):
        seeds.append(trial.seed)
        env, bare = trial.make_env(), gym.make("CartPole-v1")
        for act in (lambda e: e.reset(seed=1), lambda e: e.step(0)):
            latent = act(env)[0]
            assert latent in env.observation_space
            assert_allclose(latent, trial.encode([act(bare)[0]])[0])
        assert (trial.make_env().reset()[0] != trial.make_env().reset()[0]).all()
        yield from (step / 1000 for step in trial.eval_steps)

    result = sm.compare("CartPole-v1", ["random"], agent=agent, agents=2, seed=3, **TINY)
    assert seeds[0] == 3 != seeds[1]
    assert (result.methods["random"]["return"], result.yardsticks) == (0.2, {})
    assert result.verdict.startswith("Use random")


def test_evaluation_in_the_one_instance_truncates_the_training_episode():
    def agent(trial):
        env = trial.make_env()
        for _ in trial.eval_steps:
            latent = env.reset()[0]
            yield lambda latent: 0
            again, *outcome, _ = env.step(0)
            assert_allclose(again, latent)
            assert outcome == [0, False, True]
        trial.make_env()

    env = gym.make("CartPole-v1")
    env.unwrapped.simulator = multiprocessing.Queue()
    with pytest.raises(sm.InputError, match="called only once"):
        sm.compare(env, ["raw"], agent=agent, **TINY)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"agent": "ppo"}, "generator function of one argument"),
        ({"agent": lambda encode, seed: 1}, "generator function of one argument"),
        ({"agent": lambda trial: 1.0}, "must be a generator, but it returned 1.0"),
        ({"agent": lambda trial: iter([1, 2])}, 'yielded 2 of 10 times for "raw"'),
        ({"agent": lambda trial: iter(int, 1)}, "more than 10 times"),
        ({"agent": lambda trial: iter([1, np.nan])}, "yielded nan at step 14"),
        ({"agent": lambda trial: iter([None])}, "yielded None"),
        ({"agent": lambda trial: iter([lambda obs: (np.array(0), None)])}, "not an action"),
        ({"agent": lambda trial: iter([lambda obs: 4])}, "not an action in Discrete"),
        ({"agent": iter, "evaluate": max}, "Give one of them"),
    ],
)
def test_each_mistake_gets_one_message(arguments, cause):
    with pytest.raises(sm.InputError, match=cause):
        sm.compare("FrozenLake-v1", ["raw"], **TINY | arguments)


class Global(gym.Env):
    """It ignores its seed, and draws from NumPy's global generator."""

    observation_space, action_space = gym.spaces.Box(0, 9, (2,)), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return self.step(0)[0], {}

    def step(self, action):
        return np.float32([drawn(), drawn()]), drawn(), False, False, {}


def drawn():
    return random.random() + np.random.rand() + torch.rand(()).item()  # noqa: NPY002


@pytest.mark.parametrize("agent", [{"agent_steps": 100}, {"evaluate": lambda *_: drawn()}])
def test_the_seed_fixes_what_users_code_draws_from_the_global_generators(agent):
    def fit(buffer, seed):
        weights = np.float32([[drawn(), 0], [0, 1]])
        return lambda obs: obs @ weights

    def result():
        drawn()
        state, env = random.getstate(), gym.wrappers.TimeLimit(Global(), 5)
        found = sm.compare(env, [fit], **TINY | {"seeds": 2, "agent_steps": None} | agent)
        assert random.getstate() == state
        return found

    assert (first := result()).to_dict() == result().to_dict()
    assert len(set(first.methods["fit"]["returns"])) == 2


def test_scores_and_policies_are_not_ranked_together():
    def agent(trial):
        return iter([100.0 if trial.method == "raw" else lambda latent: 0] * len(trial.eval_steps))

    with pytest.raises(sm.InputError, match='numbers for "raw" and policies for "random"'):
        sm.compare("FrozenLake-v1", ["raw", "random"], agent=agent, seeds=1, steps=100, workers=1)
