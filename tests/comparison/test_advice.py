"""Health and probes in a comparison, and the advice where no agent can run."""

import numpy as np
import pytest

import statemetric as sm
from statemetric.scores.scoring import MEASURERS

RNG = np.random.default_rng(0)
PLACES, STARTS = RNG.normal(size=(600, 4)), np.arange(600) % 20 == 0
BUFFER = sm.Buffer(PLACES, STARTS, factors={"x": PLACES[:, 0], "y": PLACES[:, 1]})
ENCODERS = {
    "half": lambda rows: rows[:, :1],
    "blind": lambda rows: rows[:, 2:],
    "whole": lambda rows: rows[:, :2],
    "flat": lambda rows: 0 * rows,
}


def compared(buffer, encoders, methods=(), seeds=1):
    return sm.compare(None, methods, encoders, buffer, seeds, workers=1, train_steps=2)


@pytest.fixture(autouse=True)
def _without_boosting(monkeypatch):
    monkeypatch.setattr("statemetric.comparison.trial.MOST_LATENTS_FOR_DCI", 0)


def test_the_advice_names_what_keeps_the_factors_and_says_what_it_rests_on():
    result = compared(BUFFER, ENCODERS)
    assert "Start with whole (1.00): linear probes predict the factors" in result.verdict
    assert "better than from half (0.50), blind (0.00)," in result.verdict
    assert "to one latent: flat." in result.verdict
    assert "has not been measured" in result.verdict
    assert "factor probes" in str(result)
    half = result.table()[0]
    assert (half["effective_rank"], half["probe_x"]) == pytest.approx((1, 1))
    assert result.methods["half"]["rank"] is None


def test_equals_are_not_told_apart_and_the_blind_get_no_advice():
    twice = {"a": ENCODERS["whole"], "b": lambda rows: 2 * rows[:, :3]}
    assert "about equally well" in compared(BUFFER, twice).verdict
    blind = {"a": ENCODERS["blind"], "b": lambda rows: rows[:, 3:]}
    assert "there is no advice" in compared(BUFFER, blind).verdict
    assert "needs something to probe" in compared(sm.Buffer(PLACES), twice).verdict


def test_with_actions_the_advice_is_the_measured_rule_and_inspect_gives_the_same():
    actions = (np.diff(PLACES[:, 3], append=0) > 0).astype(int)
    buffer = sm.Buffer(PLACES, STARTS, actions)
    for words in (compared(buffer, ENCODERS).verdict, sm.inspect(ENCODERS, buffer).advice):
        assert "Start with blind, then" in words
        assert "rank correlation of 0.52" in words
        assert "bisimulation" not in words
    assert sm.inspect(ENCODERS, BUFFER).advice is None


def test_with_a_learned_metric_the_whole_rule_is_used(cartpole):
    rows, metric = cartpole.subset(slice(300)), sm.learn_metric(cartpole, steps=5)
    own = {"itself": metric.geometry.points, "cart": lambda seen: seen[:, :1]}
    advice = sm.inspect(own, rows, metric=metric).advice
    assert "Start with itself, then cart" in advice
    assert "rank correlation of 0.73" in advice


def test_scores_are_means_over_seeds_and_a_new_one_needs_only_its_entry(monkeypatch):
    monkeypatch.setitem(MEASURERS, "size", lambda s: ({"units": s.latents.shape[1]}, []))
    own = {"mine": lambda _, seed: lambda rows: rows[:, : seed + 1]}
    found = compared(BUFFER, None, own, seeds=2).methods["mine"]
    assert found["size"] == {"units": 1.5}
    assert found["health"]["effective_rank"] == pytest.approx(1.5, abs=0.01)
    assert found["probes"]["factors"]["y"]["linear"] == pytest.approx(0.5, abs=0.05)
    assert sm.score(PLACES)["size"] == sm.inspect({"z": PLACES}).scores["z"][None]["size"]


def test_health_is_of_the_latents_themselves_where_distances_are_angles():
    mdp = sm.load_mdp("statemetric/Gridworld-v0")
    result = sm.compare(mdp, ["mico"], None, None, 1, lambda *_: 0.0, steps=150, workers=1)
    whole = sm.score(result.encoders["mico"].encode(mdp.observations))
    assert result.methods["mico"]["health"] == pytest.approx(whole["health"], rel=1e-4)
