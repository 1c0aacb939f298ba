import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import ortho_group
from sklearn.linear_model import Ridge, RidgeCV
from sklearn.metrics import f1_score, r2_score
from sklearn.model_selection import cross_val_predict

import statemetric as sm
from statemetric.mdp.values import optimal_q
from statemetric.scores import probes, probing
from statemetric.scores.splits import Groups
from statemetric.scores.truth import Sample, ground_truth


def probed(latents, factors=None, buffer=None):
    truth = ground_truth(len(latents), factors=factors, buffer=buffer)
    return probes.measure(Sample(latents, latents, truth))[0]


@pytest.mark.parametrize("width", [5, 90])
def test_the_ridge_path_is_scikit_learns_ridge(width):
    rng = np.random.default_rng(0)
    x, y = rng.normal(1, size=(70, width)), rng.normal(1, size=(60, 2))
    path = probing._ridge_path(x[:60], y, x[60:])
    for penalty, found in zip(probing.PENALTIES[3::4], path[3::4], strict=True):
        assert_allclose(found, Ridge(60 * penalty).fit(x[:60], y).predict(x[60:]), atol=1e-6)


@pytest.mark.parametrize(("rows", "width"), [(400, 8), (200, 90)])
def test_a_probe_matches_a_tuned_ridge_where_directions_differ_in_scale(rows, width):
    rng = np.random.default_rng(0)
    causes = rng.normal(size=(rows, width))
    latents = causes * np.logspace(-4, 0, width) @ ortho_group.rvs(width, random_state=0)
    faint = causes[:, 0] + 0.3 * rng.normal(size=rows)
    tuned = cross_val_predict(RidgeCV(np.logspace(-12, 3, 31)), latents, faint, cv=4)
    found = probed(latents * np.logspace(-9, 9, width), faint)["factors"]["0"]
    assert found["linear"] == pytest.approx(r2_score(faint, tuned), abs=0.05)


def test_probes_reach_their_closed_forms():
    rng = np.random.default_rng(0)
    z, noise = rng.normal(size=(2, 8000, 2))
    factors = {"half": z[:, 0] + noise[:, 0], "round": (z**2).sum(1), "none": noise[:, 1]}
    factors |= {"side": np.where(z[:, 1] > 1, "far", "near"), "word": rng.choice([*"abcd"], 8000)}
    found = probed(z, factors)["factors"]
    linear, nearest = ([own[key] for own in found.values()] for key in ("linear", "nearest"))
    assert linear == pytest.approx([0.5, 0, 0, 1, 0.25], abs=0.05)
    # The mean of five neighbours adds a fifth to the noise.
    assert nearest == pytest.approx([1 - 0.5 * 1.2, 1, -0.2, 1, 0.25], abs=0.06)
    assert [own["chance"] for own in found.values()] == [0, 0, 0, 0.5, 0.25]
    stretched = probed(z * [1e-6, 1e3], factors)["factors"]["half"]
    assert stretched["linear"] == pytest.approx(found["half"]["linear"])
    assert stretched["nearest"] < 0


def test_remembering_an_episode_earns_nothing():
    rng = np.random.default_rng(0)
    episode = np.arange(600) // 10
    latents = rng.normal(size=(60, 100))[episode] + 0.01 * rng.normal(size=(600, 100))
    factors = {"luck": rng.normal(size=60)[episode]}
    shuffled = rng.permutation(600)  # nothing then shows which samples belong together
    leaky = probed(latents[shuffled], {"luck": factors["luck"][shuffled]})
    assert leaky["factors"]["luck"]["linear"] > 0.9
    buffer = sm.Buffer(np.zeros(600), np.arange(600) % 10 == 0)
    for given in (buffer, None):
        found = probed(latents, factors, given)["factors"]["luck"]
        assert max(found["linear"], found["nearest"]) < 0.2


@pytest.mark.parametrize(("seed", "rows"), list(enumerate([150, 150, 300, 600, 2000, 2000])))
def test_an_unrelated_random_walk_predicts_nothing(seed, rows):
    walks = np.random.default_rng(seed).normal(size=(rows, 9)).cumsum(0)
    found = probed(walks[:, 1:], {"x": walks[:, 0]})["factors"]["x"]
    assert max(found["linear"], found["nearest"]) < 0.2
    assert probed(walks, {"x": walks[:, 0]})["factors"]["x"]["linear"] > 0.99


def test_noise_scores_nothing_in_dci():
    rng = np.random.default_rng(0)
    walks = rng.normal(size=(150, 5)).cumsum(0)
    drifting = sm.score(walks[:, 2:], factors=walks[:, :2])
    assert list(drifting["dci"].values()) == [0, 0, 0]
    assert any("time series" in note for note in drifting["notes"])
    coin = sm.score(rng.normal(size=(300, 1)), factors=rng.integers(2, size=300))["dci"]
    assert list(coin.values()) == pytest.approx([0, 0, 0.5], abs=0.12)


def test_one_latent_of_noise_scores_nothing_in_mig():
    noise, factor = np.random.default_rng(0).normal(size=(2, 100))
    for latent, x in ((noise, factor), (noise.cumsum(), factor.cumsum())):
        assert sm.score(latent, factors=x, dci=False)["mig"] == 0
        assert sm.score(x, factors=x, dci=False)["mig"] == pytest.approx(1)


def test_a_label_of_a_few_long_episodes_is_not_scored():
    episode = np.arange(300) // 100
    buffer = sm.Buffer(episode, np.arange(300) % 100 == 0, factors=np.array([*"aba"])[episode])
    scores = sm.score(np.random.default_rng(0).normal(size=(3, 4))[episode], buffer=buffer)
    assert "constant in each held-out block" in scores["probes"]["factors"]["0"]["reason"]
    assert (scores["mig"], scores["dci"]["informativeness"]) == (None, None)


def test_the_chance_level_of_classes_is_a_guess_within_each_block():
    rng, blocks = np.random.default_rng(0), np.arange(30_000) // 10_000
    truth = (rng.random(30_000) < np.array([0.05, 0.5, 0.9])[blocks]).astype(int)
    guess = rng.permuted(truth.reshape(3, -1), axis=1).ravel()
    right = f1_score(truth, guess, average="macro")
    assert Groups(blocks, blocks).chance_f1(truth) == pytest.approx(right, abs=0.01)


def test_a_drift_that_runs_on_across_episodes_predicts_nothing():
    walks = np.random.default_rng(0).normal(size=(600, 10)).cumsum(0)
    buffer = sm.Buffer(walks, np.arange(600) % 10 == 0, walks[:, 0], walks[:, 1])
    found = probes.by_name(probed(walks[:, 3:], walks[:, 2], buffer))
    assert [probes.at_chance(own) for own in found.values()] == [True] * 4
    assert probed(walks, walks[:, 2], buffer)["reward"]["linear"] > 0.99


def test_a_grid_or_classes_listed_in_order_are_no_time_series():
    rng, grid = np.random.default_rng(0), np.indices((4, 5, 6)).reshape(3, -1).T
    classes = {"kind": np.repeat([*"bac"], 40), "size": rng.normal(size=120)}
    for factors in (grid, grid.repeat(2, 0), classes):
        rows = 120 if factors is classes else len(factors)
        assert ground_truth(rows, factors=factors).episode_starts is None


@pytest.mark.parametrize("discrete", [True, False])
def test_the_reward_probes_chance_level_is_the_action_alone(discrete):
    rng = np.random.default_rng(0)
    actions = rng.choice([-1, 1], 3000) if discrete else rng.normal(size=3000)
    state, noise = rng.normal(size=(2, 3000, 1))
    rewards = 3 * actions + state[:, 0]  # the action explains nine tenths of the variance
    buffer = sm.Buffer(state, np.arange(3000) % 30 == 0, actions, rewards)
    blind, seeing = (probed(z, buffer=buffer)["reward"] for z in (noise, state))
    assert [blind["linear"], blind["chance"], seeing["chance"]] == pytest.approx(
        [0.9] * 3, abs=0.02
    )
    assert blind["nearest"] < blind["chance"]
    assert probes.skill(seeing, "linear") == pytest.approx(1)


@pytest.mark.parametrize("discrete", [True, False])
def test_reward_and_action_are_predicted_from_real_steps_only(discrete):
    rng = np.random.default_rng(0)
    moves = rng.choice([-1, 1], (40, 10)) if discrete else rng.normal(size=(40, 10))
    places = (rng.normal(size=(40, 1)) * 9 + np.cumsum(moves, 1) - moves).reshape(-1, 1)
    rewards = places[:, 0] + 9 * moves.ravel()
    rewards[9::10], moves[:, -1] = 1e6, 7  # padding
    buffer = sm.Buffer(places, np.arange(400) % 10 == 0, moves.ravel(), rewards)
    found = probed(places, buffer=buffer)
    assert [found["reward"]["linear"], found["action"]["linear"]] == pytest.approx([1, 1])
    assert found["action"]["measure"] == ("f1" if discrete else "r2")
    blind = probed(rng.normal(size=(400, 3)), buffer=buffer)["action"]
    assert blind["linear"] == pytest.approx(blind["chance"], abs=0.1)


@pytest.mark.parametrize("sizes", [[3, 3], [7, 7, 7], [2] * 9])
@pytest.mark.parametrize("as_dict", [False, True])
def test_each_entry_of_a_discrete_action_is_a_category(sizes, as_dict):
    rng = np.random.default_rng(0)
    actions = rng.integers(sizes, size=(900, len(sizes)))
    moves = np.eye(max(sizes))[actions].reshape(900, -1)
    rewards = (actions == 1).sum(1)  # which no line through the actions' numbers predicts
    given, categories = actions.astype(float), {"": sizes}
    if as_dict:
        given = np.zeros(900, [("a", int), ("b", int, (len(sizes) - 1,))])
        given["a"], given["b"] = actions[:, 0], actions[:, 1:]
        categories = {"a": sizes[0], "b": sizes[1:]}
    buffer = sm.Buffer(
        moves, np.arange(900) % 30 == 0, given, rewards, action_categories=categories
    )
    found = probed(moves.cumsum(0) - moves, buffer=buffer)
    assert found["action"]["measure"] == "f1"
    assert [found["action"]["linear"], found["reward"]["chance"]] == pytest.approx([1, 1])
    assert found["action"]["chance"] == pytest.approx(1 / sizes[0], abs=0.01)


def test_q_star_is_predicted_in_states_that_were_held_out():
    mdp = sm.load_mdp("FrozenLake8x8-v1")
    assert sm.score(optimal_q(mdp, 0.9), mdp)["probes"]["q_star"]["linear"] > 0.99
    assert sm.score(np.eye(64), mdp)["probes"]["q_star"]["linear"] < 0.01


def test_a_probe_that_is_undefined_says_why(cartpole):
    notes = sm.score(cartpole.observations[:99], buffer=cartpole.subset(slice(99)))["notes"]
    assert "No probe of reward: it is constant in the held-out samples." in notes
    rows = np.arange(120.0)
    for latents, values, reason in (
        (rows[:5], rows[:5], "needs 12 samples"),
        (0 * rows, rows, "collapsed"),
        (rows, [f"w{i // 2}" for i in range(120)], "over 50 categories"),
    ):
        own = probed(latents[:, None], {"x": values})["factors"]["x"]
        assert own["linear"] is None
        assert reason in own["reason"]


def test_dci_finds_the_few_latents_that_matter_among_many():
    latents = np.random.default_rng(0).uniform(size=(240, 300))
    scores = sm.score(latents, factors=latents[:, [17, 280]])
    assert min(scores["dci"].values()) > 0.95
    assert any("64 with the most" in note for note in scores["notes"])
