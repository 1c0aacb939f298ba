"""The experiments that hold scores from a buffer against returns."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import spearmanr

import statemetric as sm
from statemetric.experiments.advice import agreement, predictors, tuning
from statemetric.experiments.advice.experts import EXPERTS
from statemetric.experiments.advice.truth import synthetic
from statemetric.experiments.advice.values import MODELS
from statemetric.experiments.base import Request, Runs
from statemetric.experiments.buffer_only.measures import against_states
from statemetric.experiments.control import returns as control
from statemetric.scores.episodes import Episodes
from statemetric.scores.evidence import RELIABILITY
from statemetric.scores.values import GAMMA, HORIZON, Values, value_by_episode


def test_correlations_are_spearmans_and_no_score_picks_by_chance():
    rng = np.random.default_rng(0)
    runs = Runs(
        {
            "world": "a",
            "seed": seed,
            "method": str(m),
            "return": m,
            "good": m,
            "other": rng.random(),
        }
        for seed, m in np.ndindex(3, 8)
    )
    wanted = runs.by_seed(lambda own: spearmanr(own.column("other"), own.column("return"))[0])
    assert agreement.correlations(runs, "other", "return") == pytest.approx(wanted)
    assert agreement.reliabilities(Runs(r | {"kind": "k"} for r in runs), "good", "return") == {
        "k": (1, 1, 3, 3)
    }
    assert agreement.picks(runs, "undefined", "return") == pytest.approx([1 / 8] * 3)


def test_the_advice_quotes_what_the_published_runs_give():
    published = runpy.run_path(Path(__file__).parents[2] / "docs" / "refresh.py")["published"]
    agents = predictors.joined(published("predictors"))
    assert {
        "policy": agreement.reliabilities(published("cloning"), "policy", "return"),
        "value": agreement.reliabilities(agents, tuning.CHOSEN, "learning"),
    } == RELIABILITY
    assert tuning.best(published("predictors-tuning")) == tuning.CHOSEN


def test_the_scripted_expert_swings_the_pendulum_up():
    expert = EXPERTS["pendulum"]
    demos = expert.demonstrations(expert.make_env(), 600, 0)
    assert demos.factors[demos.steps_left == 0, 0].min() > 0.99  # the angle's cosine


@pytest.mark.parametrize("model", MODELS)
def test_each_model_finds_the_values_of_a_corridor_and_gives_noise_nothing(model):
    """Each step pays 1 and moves on, whatever the action, until the episode terminates."""
    rng = np.random.default_rng(0)
    left = np.concatenate([np.arange(n, -1, -1) for n in rng.integers(1, HORIZON, 600)])
    starts, actions = np.roll(left, 1) == 0, rng.integers(2, size=len(left))
    buffer = sm.Buffer(np.eye(HORIZON)[left], starts, actions, np.ones(len(left)), left == 1)
    episodes = Episodes(buffer, first_tested=int(np.flatnonzero(starts)[400]))
    rows = buffer.observations
    values, [split] = Values(rows, episodes), episodes.splits
    exact = (1 - GAMMA ** left[episodes.tested]) / (1 - GAMMA)
    assert values.returns[episodes.tested] == pytest.approx(exact)
    assert MODELS[model](values, *split) == pytest.approx(exact, abs=0.25)
    state, noisy, noise = (
        np.mean(value_by_episode(synthetic(name, rows, 0)(rows), episodes, MODELS[model]))
        for name in ("state", "state+noise", "noise")
    )
    assert state > noisy > 0.15 > abs(noise)


def test_the_trials_of_control_are_reused_beside_the_others():
    def described(jobs):
        return {repr(job.arguments) for job in jobs if job.function is control.run}

    request = Request("standard")
    assert set() < described(predictors.jobs(request)) < described(control.jobs(request))
    key = {"method": "pca", "seed": 0}
    rows = [{"task": "cup", "return": 7, "value": 0.5}, {"world": "beacon", "learning": 2}]
    assert predictors.joined(Runs(key | row for row in rows)).column("learning").tolist() == [7, 2]


def test_the_true_position_is_perfect_and_the_episodes_noise_earns_nothing():
    env = sm.Noisy(sm.make_env("statemetric/XYSquares-v0"))
    mdp, fresh = sm.load_mdp(env), sm.collect(env, 600, exploring_starts=True)
    true = against_states(mdp.factors[fresh.states], fresh, mdp)
    assert true["nearest"] == 1
    assert true["steps_apart"] > 0.95
    assert against_states(fresh.episode_starts.cumsum()[:, None], fresh, mdp)["nearest"] < 0.1
