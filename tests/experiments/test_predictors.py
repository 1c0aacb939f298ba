import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.stats import rankdata, spearmanr

import statemetric as sm
from statemetric.experiments.base import Runs
from statemetric.experiments.buffer_only import predictors, spoiled
from statemetric.experiments.buffer_only.environments import ENVS
from statemetric.experiments.buffer_only.measures import against_states
from statemetric.scores import rule
from statemetric.scores.rule import merits


def planted(predictor):
    """Twelve encoders each, where one score falls as learning rises and the rest are random."""
    rng, rows = np.random.default_rng(0), Runs()
    for world in ENVS:
        for seed, quality in np.ndindex(3, 12):
            row = {name: rng.random() for name in predictors.FROM_BUFFER}
            row |= {"world": world, "seed": seed, "method": str(quality), "unseen": None}
            row |= {"learning": quality + rng.normal(0, 0.1), "random_policy": 0}
            rows.append(row | {"best_possible": 12} | {predictor(world): -quality})
    return rows


def test_merits_are_ranks_and_what_is_undefined_comes_last():
    values = np.random.default_rng(0).integers(4, size=(9, 2))
    rivals = [{"a": a, "b": b} for a, b in values]
    wanted = rankdata(values[:, 0]) + rankdata(-values[:, 1]) - 2
    assert merits(rivals, {"a": 1, "b": -1}) == pytest.approx(wanted)
    assert merits([{"a": None}, {"a": 5}, {}], {"a": -1}).tolist() == [0.5, 2, 0.5]


def test_scores_that_differ_by_rounding_alone_tie():
    rivals = [{"a": 0.1 + 0.2}, {"a": 0.3}, {"a": 0.300001}]
    assert merits(rivals, {"a": 1}).tolist() == [0.5, 0.5, 2]


def test_a_planted_predictor_is_chosen_and_holds(monkeypatch):
    monkeypatch.setattr(predictors, "MOST_SCORES", 2)
    runs = planted(lambda world: "dormant")
    assert predictors.chosen_rule(runs) == {"dormant": -1}
    assert all(claim["holds"] for claim in predictors.claims(runs)[:-1])
    own = predictors.fields(runs, "beacon")
    wanted = [spearmanr(field.column("pixels"), field.column("learning"))[0] for field in own]
    assert predictors.correlations([own], {"pixels": 1}) == pytest.approx(wanted)


def test_a_rule_that_fits_only_the_environments_it_was_chosen_on_does_not_hold(monkeypatch):
    monkeypatch.setattr(predictors, "MOST_SCORES", 1)
    runs = planted(lambda world: "dormant" if world in predictors.CHOSEN_ON else "srank")
    assert not any(claim["holds"] for claim in predictors.claims(runs)[:5])


def test_the_advice_quotes_what_the_published_runs_give():
    runs = runpy.run_path(Path(__file__).parents[2] / "docs" / "refresh.py")["published"](
        "predictors"
    )
    assert predictors.chosen_rule(runs) == rule.RULE
    worlds = [predictors.fields(runs, world) for world in predictors.LEFT_OUT]
    best = predictors.among_best(runs, predictors.LEFT_OUT)
    for own in (rule.RULE, rule.WITHOUT_METRIC):
        found = (
            predictors.correlations(worlds, own).mean(),
            predictors.picks(runs, best, own).mean(),
        )
        assert found == pytest.approx(rule.RELIABILITY[tuple(own)], abs=0.005)
    assert predictors.picks(runs, best, {}).mean() == pytest.approx(rule.BLIND_PICKS, abs=0.005)


def test_the_true_position_is_perfect_and_the_episodes_noise_earns_nothing():
    env = sm.Noisy(sm.make_env("statemetric/XYSquares-v0"))
    mdp, fresh = sm.load_mdp(env), sm.collect(env, 600, exploring_starts=True)
    true = against_states(mdp.factors[fresh.states], fresh, mdp)
    assert true["nearest"] == 1
    assert true["steps_apart"] > 0.95
    assert against_states(fresh.episode_starts.cumsum()[:, None], fresh, mdp)["nearest"] < 0.1


def test_damage_leaves_the_original_alone(cartpole):
    encoder = sm.train_encoder(cartpole, "controllable", steps=2)
    before = encoder.encode(cartpole.observations)
    flat = spoiled.damaged(encoder, spoiled._collapse, 0).encode(cartpole.observations)
    assert torch.linalg.matrix_rank(torch.tensor(flat), rtol=1e-4) == 2
    assert np.array_equal(encoder.encode(cartpole.observations), before)
