"""Health and probes in a comparison, and the advice where no agent can run."""

import re
from dataclasses import replace

import numpy as np
import pytest

import statemetric as sm
from statemetric.comparison.offline import by_episodes
from statemetric.report.advice import advise
from statemetric.scores.episodes import Episodes
from statemetric.scores.evidence import RELIABILITY, Evidence, Reliability
from statemetric.scores.scoring import MEASURERS
from statemetric.scores.values import value_by_episode

RNG = np.random.default_rng(0)
PLACES, STARTS = RNG.normal(size=(600, 4)), np.arange(600) % 20 == 0
BUFFER = sm.Buffer(PLACES, STARTS, factors={"x": PLACES[:, 0], "y": PLACES[:, 1]})
DEMOS, KINDS = sm.Buffer(PLACES, STARTS, PLACES[:, :2]), ("linear", "mlp")
STILL = np.repeat(np.random.default_rng(1).normal(size=(150, 4)), 20, 0)  # within each episode
TWITCHES = np.random.default_rng(2).normal(size=(3000, 1))
RANDOM = sm.Buffer(STILL, np.arange(3000) % 20 == 0, TWITCHES, STILL[:, :2].sum(1))
ENCODERS = {
    "half": lambda rows: rows[:, :1],
    "blind": lambda rows: rows[:, 2:],
    "whole": lambda rows: rows[:, :2],
    "flat": lambda rows: 0 * rows,
}


def compared(buffer, encoders, methods=(), seeds=1):
    return sm.compare(None, methods, encoders, buffer, seeds, workers=1, train_steps=2)


@pytest.fixture(autouse=True)
def _with_cheap_probes(monkeypatch):
    monkeypatch.setattr("statemetric.scores.probing.MOST_ROUNDS", 3)  # the targets here are linear
    monkeypatch.setattr("statemetric.comparison.trial.MOST_LATENTS_FOR_DCI", 0)


@pytest.fixture
def measured(monkeypatch):
    """Only vectors with continuous actions count as tested."""
    table = {"vectors and continuous actions": Reliability(2, 0.87, 3, 4)}
    monkeypatch.setitem(RELIABILITY, "policy", table)
    monkeypatch.setitem(RELIABILITY, "value", dict.fromkeys(table, Reliability(3, 0.66, 3, 6)))


def test_demonstrations_are_ranked_by_cloning_with_the_reliability_of_their_kind(measured):
    result = compared(DEMOS, ENCODERS)
    ranks = {name: own["rank"] for name, own in result.methods.items()}
    assert [*ranks.items()] == [("whole", 1), ("half", 2), ("blind", 3), ("flat", None)]
    half = result.methods["half"]
    assert half["policy_interval"][0] < 0.5 < half["policy_interval"][1]
    assert half["policy"] == pytest.approx(max(half["probes"]["policy"][k] for k in KINDS))
    assert (half["ahead_of"], half["learning"]) == (["blind"], None)
    assert result.verdict.startswith("Start with whole, then half, by the policy probe")
    assert "2 environments, it had a rank correlation of 0.87" in result.verdict
    assert "in 3 of 4 cases" in result.verdict
    assert "to one latent: flat." in result.verdict
    assert "metric" not in result.verdict
    assert "95% t interval" in str(result).splitlines()[0]
    assert result.table()[1]["policy_low"] == half["policy_interval"][0]


def test_a_random_policys_buffer_is_ranked_by_how_well_returns_are_predicted(measured):
    result = compared(RANDOM, ENCODERS)
    assert [*result.methods] == ["whole", "half", "blind", "flat"]
    low, high = result.methods["half"]["value_interval"]
    assert low < 0.5**0.5 < high < result.methods["whole"]["value"]
    assert "3 environments, it had a rank correlation of 0.66" in result.verdict
    assert "value" in str(result).splitlines()[0]
    for advice in (result.verdict, sm.inspect(ENCODERS, RANDOM).advice):
        assert advice.startswith("Start with whole, then half, by fitted Q evaluation")


def test_a_constant_added_to_the_rewards_changes_no_value():
    plain, shifted = (
        value_by_episode(STILL, Episodes(replace(RANDOM, rewards=RANDOM.rewards + offset)))
        for offset in (0, 100)
    )
    assert shifted == pytest.approx(plain, abs=1e-3)


@pytest.mark.parametrize(("weight", "start"), [(0.4, "half, by fitted Q"), (3, "blind, by the")])
def test_only_actions_that_the_state_largely_explains_outweigh_returns(measured, weight, start):
    buffer = replace(RANDOM, actions=RANDOM.actions + weight * STILL[:, 2:3])
    assert start in sm.inspect({"half": STILL[:, :1], "blind": STILL[:, 2:]}, buffer).advice


def test_demonstrations_with_unusable_rewards_still_get_advice(measured):
    buffer = replace(DEMOS, rewards=np.where(np.arange(600) == 7, np.nan, 0))
    seen = sm.inspect({"whole": PLACES[:, :2], "blind": PLACES[:, 2:]}, buffer)
    assert seen.advice.startswith("Start with whole")
    assert "Fix row 7" in str(seen)


def test_equals_are_not_told_apart(measured):
    twice = {"a": ENCODERS["half"], "b": lambda rows: rows[:, 1:2]}
    assert "cannot be told apart" in sm.inspect(twice, DEMOS).advice


@pytest.mark.parametrize(
    ("buffer", "cause"),
    [
        (BUFFER, "lacks actions or episode boundaries"),
        (
            replace(DEMOS, actions=RNG.normal(size=(600, 1))),
            "in shuffled order.*Returns were not tested",
        ),
        (replace(RANDOM.subset(slice(600)), rewards=[np.nan, *STILL[1:600, 0]]), "not all finite"),
        (
            replace(RANDOM.subset(slice(600)), rewards=np.ones(600)),
            "rewards that depend on.*the largest lead, 0",
        ),
        (replace(RANDOM.subset(slice(600)), episode_starts=np.arange(600) % 5 == 0), "of 10 steps"),
        (
            replace(DEMOS, actions=1 * (PLACES[:, 0] > PLACES[:, 1])),
            "tested on vectors and discrete",
        ),
    ],
)
def test_it_abstains_and_says_why(measured, buffer, cause):
    rivals = {name: ENCODERS[name] for name in ("half", "blind")}
    result, seen = compared(buffer, rivals), sm.inspect(rivals, buffer)
    assert re.search(cause, result.verdict)
    assert {own["rank"] for own in result.methods.values()} == {None}
    assert seen.advice is None
    assert re.search(cause, seen.notes[-1])


def test_it_abstains_where_its_first_choices_were_mostly_wrong(measured):
    RELIABILITY["value"]["vectors and continuous actions"] = Reliability(3, 0.66, 2, 6)
    seen = sm.inspect({name: ENCODERS[name] for name in ("half", "blind")}, RANDOM)
    assert seen.advice is None
    assert "only 2 of our 6 tests" in seen.notes[-1]


def test_the_joints_alone_are_advised_where_no_encoder_clones_better(monkeypatch):
    monkeypatch.setitem(RELIABILITY["policy"], "images", Reliability(1, 1, 1, 1))
    scores = {"policy": 0.5, "policy control": 0, "vectors": 0.7}
    by_episode = {key: RNG.normal(mean, 0.01, 9) for key, mean in scores.items()}
    probe = {"measure": "r2", "previous_action": 0.9}
    text = advise({"vae": [Evidence(kind="images", policy=probe, by_episode=by_episode)]}).text
    assert text.startswith("Start with the observation's vectors alone, then vae")
    assert "Repeating the previous action scores 0.90" in text


def test_whole_episodes_from_all_over_the_buffer_are_held_out():
    numbered = sm.Buffer(np.arange(600.0) // 20, STARTS, PLACES)
    training, held = (own.observations for own in by_episodes(numbered))
    assert (len(training), len(held), np.intersect1d(training, held).size) == (480, 120, 0)
    assert held.min() < 15 < held.max()
    assert by_episodes(replace(numbered, episode_starts=np.arange(600) == 0)) is None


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
