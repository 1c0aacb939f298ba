import tracemalloc

import numpy as np
import pytest
from scipy import sparse

import statemetric as sm
from statemetric.metrics import solve
from statemetric.scores import bounded


@pytest.fixture
def _no_room(monkeypatch):
    def refuse(*_):
        raise sm.InputError("A metric needs more memory.")

    monkeypatch.setattr(solve, "all_distances", refuse)


def standing_still(n):
    """Each state pays its own reward for ever, so distances are the differences of rewards."""
    rewards = np.random.default_rng(0).random((n, 1))
    return sm.MDP.from_arrays([sparse.eye_array(n)], rewards), rewards


def test_an_mdp_whose_metric_does_not_fit_is_scored_in_linear_memory(monkeypatch):
    monkeypatch.setattr("statemetric.limits.available_memory", lambda: 10**9)
    monkeypatch.setattr("statemetric.scores.references.SAMPLED_PAIRS", 2000)
    monkeypatch.setattr(bounded, "MOST_PAIRS", 1500)
    mdp, rewards = standing_still(20_000)
    sm.pair_distances(mdp, 0, 1)  # compiles
    tracemalloc.start()
    scores = sm.score(rewards[::50], mdp=mdp, states=np.arange(0, 20_000, 50))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    own = scores["bisimulation"]
    assert peak < 20_000**2 / 4
    assert own["pearson"] > 0.9999
    assert (own["pairs"], own["sampled"]) == (1500, True)
    assert own["bounds"]["mean_width"] <= own["bounds"]["largest_width"] < 1e-3
    assert scores["q_star"]["pearson"] == pytest.approx(1)
    assert any("proven bounds on 1,500 pairs" in note for note in scores["notes"])


def test_scores_from_bounds_are_those_from_the_metric(request, cli):
    mdp, latents = sm.load_mdp("FrozenLake-v1"), np.random.default_rng(0).normal(size=(16, 3))
    exact = sm.score(latents, mdp=mdp)["bisimulation"]
    request.getfixturevalue("_no_room")
    np.save("latents.npy", latents)
    found = cli.json("score", "latents.npy", "--mdp", "FrozenLake-v1")["bisimulation"]
    assert (found["pairs"], found["sampled"]) == (120, False)
    for key in ("pearson", "spearman", "stress", "share_below_bound"):
        assert found[key] == pytest.approx(exact[key], abs=1e-3)
    assert "wide on average" in cli.text("score", "latents.npy", "--mdp", "FrozenLake-v1")
    inspected = sm.inspect({"z": latents}, mdp=mdp)
    assert "wide on average" in str(inspected)
    [layer] = inspected.scores["z"].values()
    assert layer["bisimulation"]["pearson"] == pytest.approx(exact["pearson"], abs=1e-3)


@pytest.mark.usefixtures("_no_room")
def test_bounds_too_wide_to_rank_by_are_called_so(monkeypatch):
    monkeypatch.setattr(bounded, "WORK_PER_PAIR", 10)
    monkeypatch.setattr("statemetric.metrics.pairs.search.MOST_DEFAULT_BYTES", 1e5)
    rng, n = np.random.default_rng(0), 200
    moves = [sum(np.eye(n)[rng.permutation(n)] for _ in range(3)) / 3 for _ in range(2)]
    mdp = sm.MDP.from_arrays(moves, rng.random((n, 2)))
    notes = sm.score(rng.normal(size=(10, 2)), mdp=mdp, states=np.arange(10))["notes"]
    assert any("too wide to rank" in note for note in notes)


@pytest.mark.usefixtures("_no_room")
def test_samples_of_one_state_have_no_score_and_other_faults_are_still_refused():
    mdp, latents = standing_still(5)[0], np.arange(5.0)
    assert "too few" in sm.score(latents, mdp=mdp, states=[2] * 5)["bisimulation"]["reason"]
    with pytest.raises(sm.InputError, match="c_t must be"):
        sm.score(latents, mdp=mdp, c_t=1)


@pytest.mark.usefixtures("_no_room")
def test_compare_scores_against_bounds():
    with pytest.warns(sm.Notice, match="without the whole metric"):
        result = sm.compare(
            "FrozenLake-v1", methods=["raw"], steps=100, seeds=1, workers=1, evaluate=lambda *_: 0.0
        )
    found = result.to_dict()
    assert found["methods"]["raw"]["bisimulation"]["bounds"]["largest_width"] < 1e-3
    assert "estimate" not in found["settings"]
