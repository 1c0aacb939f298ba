import json
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.spatial.distance import pdist, squareform

import statemetric as sm
from statemetric.scores import disentanglement, scoring
from statemetric.scores.agreement import tied_ranks


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


@pytest.fixture(scope="module")
def cliff():
    return sm.bisimulation_metric(sm.load_mdp("CliffWalking-v1"))


@pytest.mark.parametrize(("norm", "name"), [("l2", "euclidean"), ("l1", "cityblock")])
def test_measures_agree_with_scipy(norm, name):
    latents, factors = normal(40, 3), normal(40, 3)[:, :2].round()
    found = sm.score(latents, factors=factors, norm=norm, dci=False)["factors"]
    x, y = pdist(latents, name), pdist(factors, "cityblock")
    assert found["pearson"] == pytest.approx(stats.pearsonr(x, y)[0])
    assert found["spearman"] == pytest.approx(stats.spearmanr(x, y)[0])
    assert found["stress"] == pytest.approx(np.sqrt(np.linalg.lstsq(x[:, None], y)[1][0] / (y @ y)))


def test_the_true_position_scores_as_the_definitions_say():
    mdp = sm.load_mdp("statemetric/XYSquares-v0")
    scores = sm.score(mdp.factors, mdp=mdp, factors=mdp.factors, dci=False)
    assert scores["factors"]["spearman"] == pytest.approx(0.98, abs=0.005)
    assert scores["bisimulation"]["spearman"] == pytest.approx(0.29, abs=0.005)
    assert scores["mig"] == pytest.approx(1)


def test_ties_cap_spearman_and_coverage_counts_reachable_states(cliff):
    assert sm.score(normal(48, 2), metric=cliff)["bisimulation"]["spearman_cap"] == pytest.approx(
        0.90, abs=0.005
    )
    states = np.arange(19).repeat(3)
    scores = sm.score(normal(19, 2)[states], metric=cliff, states=states)
    assert (scores["rows"], scores["bisimulation"]["pairs"]) == (19, 171)
    assert scores["coverage"] == {"states": 19, "reachable": 38, "share": 0.5}


def test_ties_do_not_chain():
    assert tied_ranks(np.arange(6.0), 1.5).tolist() == [1.5, 1.5, 3.5, 3.5, 5.5, 5.5]


def test_stress_sees_the_offset_that_pearson_misses():
    metric = sm.bisimulation_metric(sm.load_mdp("statemetric/Gridworld-v0"))
    shifted = squareform(squareform(metric.distances) + 1) ** 2
    centring = np.eye(36) - 1 / 36
    values, vectors = np.linalg.eigh(-centring @ shifted @ centring / 2)
    found = sm.score(vectors * np.sqrt(values.clip(0)), metric=metric)["bisimulation"]
    assert found["pearson"] == pytest.approx(1)
    assert found["stress"] > 0.3
    assert found["within_between"] > 0.8


def test_collapse_and_equal_distances_give_null_with_a_reason(cliff):
    collapsed = sm.score(np.full((48, 3), 0.3), metric=cliff, factors=np.arange(48))
    assert (collapsed["collapsed"], collapsed["mig"], collapsed["q_star"]["stress"]) == (
        True,
        None,
        None,
    )
    one_hot = sm.score(np.eye(48), metric=cliff)
    assert not one_hot["collapsed"]
    assert "one-hot" in one_hot["bisimulation"]["reason"]
    assert "NaN" not in json.dumps([collapsed, one_hot])


def test_a_buffer_of_frames_alone_gives_time_and_pixels():
    frames, time = normal(30, 4, 4), np.arange(30)
    buffer = sm.Buffer(frames, time % 10 == 0)
    scores = sm.score(time % 10, buffer=buffer, window=4)
    assert scores["temporal"]["pearson"] == pytest.approx(1)
    assert scores["temporal"]["pairs"] == 3 * (9 + 8 + 7 + 6)
    assert any("need an MDP" in note for note in scores["notes"])
    assert sm.score(frames, buffer=buffer)["pixels"]["spearman"] == pytest.approx(1)


def test_many_rows_are_sampled_in_little_memory():
    factors = normal(100_000, 2)
    tracemalloc.start()
    scores = sm.score(factors + normal(100_000, 2, seed=1) / 2, factors=factors, dci=False)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (scores["factors"]["sampled"], scores["factors"]["pairs"]) == (True, 1_000_000)
    assert peak < 300e6


def test_intervals_are_as_wide_as_fresh_samples_of_states_vary(monkeypatch):
    monkeypatch.setattr(scoring, "MEASURERS", {})

    def one(seed):
        factors = normal(60, 2, seed=seed)
        return sm.score(factors + normal(60, 2, seed=seed + 1000), factors=factors, dci=False)[
            "factors"
        ]

    samples = [one(seed) for seed in range(150)]
    for measure in ("pearson", "spearman", "stress"):
        width = np.mean([np.ptp(s["intervals"][measure]) for s in samples])
        assert width / 3.92 == pytest.approx(np.std([s[measure] for s in samples]), rel=0.25)


def test_the_worst_pair_is_the_one_that_was_folded_together():
    latents = np.arange(20.0)
    latents[19] = 0.01
    assert sm.score(latents, factors=np.arange(20), dci=False)["worst_pairs"][0]["rows"] == [0, 19]


def test_real_factors_are_binned_and_constant_latents_change_nothing():
    factors = normal(300, 2)
    scores, padded = (
        sm.score(z, factors=factors) for z in (factors, np.pad(factors, ((0, 0), (0, 3))))
    )
    assert any("20 bins" in note for note in scores["notes"])
    assert min(scores["dci"].values()) > 0.95
    assert (scores["mig"], scores["dci"]) == (padded["mig"], padded["dci"])


@pytest.mark.parametrize("kind", ["aligned", "rotated", "noisy"])
def test_mig_and_dci_agree_with_the_authors_library(shared, kind):
    reference = np.load(shared / "reference" / "disent.npz")
    latents, factors, importance = (
        reference[f"{kind}_latents"],
        reference["factors"],
        reference[f"{kind}_importance"],
    )
    assert_allclose(
        disentanglement.mutual_information(latents[:1000], factors[:1000]),
        reference[f"{kind}_mutual_info"],
        atol=1e-12,
    )
    assert disentanglement.mig(latents[:1000], factors[:1000]) == pytest.approx(
        reference[f"{kind}_mig"]
    )
    assert_allclose(
        [disentanglement.concentration(m) for m in (importance, importance.T)],
        reference[f"{kind}_dci"][:2],
    )
    if kind == "rotated":  # our 1,000 rows are another sample than theirs
        assert_allclose(
            disentanglement.dci(latents, factors, 0),
            reference["rotated_dci"][[0, 1, 3]],
            atol=0.03,
        )


@pytest.mark.parametrize(
    ("latents", "states", "cause"),
    [
        (normal(5, 2), None, "5 rows of latents, but the MDP has 48"),
        (normal(2, 2), [0, 48], 'state "48"'),
        (normal(2, 2), [0, -1], 'state "-1"'),
        ([[0, 1], [np.inf, 0]], [0, 1], "row 1, column 0"),
        ([["a"], ["b"]], [0, 1], "real numbers"),
    ],
)
def test_bad_input_is_named(cliff, latents, states, cause):
    with pytest.raises(sm.InputError, match=cause):
        sm.score(latents, metric=cliff, states=states)


@pytest.mark.parametrize(("scale", "kind"), [(1e160, float), (1e-200, float), (1e30, np.float32)])
def test_no_score_depends_on_the_scale_of_the_latents(scale, kind):
    x = normal(40, 2)
    usual, huge = (sm.score((x * s).astype(kind), factors=x[:, 0]) for s in (1, scale))
    json.dumps(huge, allow_nan=False)
    assert huge["factors"]["stress"] == pytest.approx(usual["factors"]["stress"], rel=1e-4)
    assert huge["health"] == pytest.approx(usual["health"], rel=1e-4)
    far, near = (s["worst_pairs"][0]["latent_distance"] for s in (huge, usual))
    assert far / scale == pytest.approx(near, rel=1e-3)


@pytest.mark.parametrize(
    ("rows", "norm", "name"), [(60, "l1", "cityblock"), (1200, "l2", "euclidean")]
)
def test_the_denoising_factor_compares_distances_within_and_between_states(rows, norm, name):
    states = np.random.default_rng(0).integers(5, size=rows)
    latents = normal(rows, 2) + states[:, None]
    distances, same = pdist(latents, name), pdist(states[:, None]) == 0
    near, far = distances[same].mean(), distances[~same].mean()
    found = sm.score(latents, states=states, norm=norm)["denoising_factor"]
    assert found == pytest.approx((far - near) / (far + near), abs=1e-9 if rows < 99 else 0.005)
    assert sm.score(states, buffer=sm.Buffer(latents, states=states))["denoising_factor"] == 1


def test_noise_that_lasts_an_episode_or_drifts_does_not_denoise():
    episode = np.arange(600) // 20
    states = np.random.default_rng(0).integers(10, size=30)[episode]
    buffer = sm.Buffer(episode, np.arange(600) % 20 == 0, states=states)
    for latents, known in (
        (normal(30, 16)[episode], {"buffer": buffer}),
        (normal(600, 16).cumsum(0), {"states": states}),
    ):
        assert sm.score(latents, **known)["denoising_factor"] == pytest.approx(0, abs=0.05)


def test_extreme_units_rewards_and_actions_give_numbers():
    x = normal(60, 3)
    buffer = sm.Buffer(x, np.arange(60) % 5 == 0, x[:, 1:] * 1e200, x[:, 0] * 1e200, factors=x)
    scores = sm.score(x * [1, 1, 1e-200], buffer=buffer)
    json.dumps(scores, allow_nan=False)
    assert scores["probes"]["reward"]["linear"] == pytest.approx(1)


def test_latents_too_large_for_memory_are_refused(monkeypatch):
    monkeypatch.setattr("statemetric.limits.available_memory", lambda: 1000)
    with pytest.raises(sm.InputError, match="60 rows and 3 units needs"):
        sm.score(normal(60, 3))


def test_an_undefined_denoising_factor_says_why():
    states = np.arange(12) % 3
    for latents, known, reason in (
        (states, {}, "needs true states"),
        (states, {"buffer": sm.Buffer(states, states=states)}, "different observations"),
        (states, {"states": 0 * states}, "all samples are of one state"),
        (0 * states, {"states": states}, "the encoder is collapsed"),
    ):
        scores = sm.score(latents, **known)
        assert scores["denoising_factor"] is None
        assert any("denoising_factor" in note and reason in note for note in scores["notes"])


@pytest.mark.parametrize("option", [{"c_t": 0.5}, {"gamma": 0.5}, {"horizon": 3}, {"window": 4}])
def test_an_option_without_its_reference_is_refused(option):
    with pytest.raises(sm.InputError, match=f"{next(iter(option))} does nothing without"):
        sm.score(normal(9, 2), **option)


def test_the_command_refuses_idle_flags_and_replaces_only_its_own_report(cli, tmp_path):
    np.save("z.npy", normal(9, 2))
    assert "describe --mdp" in cli.error("score", "z.npy", "--unseen", "end")
    np.savez("b.npz", observations=normal(9, 2))
    for command in ("score", "inspect"):
        assert "describes --buffer" in cli.error(command, "z.npy", "--format", "ogbench")
        assert "nonesuch" in cli.error(
            command, "z.npy", "--buffer", "b.npz", "--format", "nonesuch"
        )
    assert "gamma does nothing" in cli.error("score", "z.npy", "--gamma", "0.5")
    (tmp_path / "r.html").write_text("mine")
    assert "--force" in cli.error("score", "z.npy", "--report", "r.html")
    cli.text("score", "z.npy", "--report", "r.html", "--force")
    cli.text("score", "z.npy", "--report", "r.html")
    assert "--force" in cli.error("inspect", "z.npy", "--report", "r.html")
