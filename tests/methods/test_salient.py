from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.spatial.distance import pdist
from sklearn.decomposition import PCA
from sklearn.linear_model import Ridge, RidgeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import statemetric as sm
from statemetric.buffers.blocks import held_out, selected, thinned
from statemetric.encoders.points import SalientPoints
from statemetric.encoders.quick import quick_encode
from statemetric.learn.augmentation import random_shifts

pytestmark = pytest.mark.filterwarnings("ignore::statemetric.Notice")
SIDE, EPISODE = 24, 40


def probe_r2(latents, truth):
    cut = 4 * len(truth) // 5
    probe = make_pipeline(StandardScaler(), Ridge()).fit(latents[:cut], truth[:cut])
    return 1 - (probe.predict(latents[cut:]) - truth[cut:]).var(0) / truth[cut:].var(0)


@pytest.fixture(scope="module")
def game():
    """A bat that actions move, and a ball of one pixel that nothing controls, on a fixed scene."""
    rng, n = np.random.default_rng(0), 1600
    frames = np.tile(rng.integers(60, size=(SIDE, SIDE), dtype=np.uint8), (n, 1, 1))
    actions, truth, starts = rng.integers(3, size=n), np.zeros((n, 4)), np.arange(n) % EPISODE == 0
    for t in range(n):
        if starts[t]:
            ball, speed, bat = rng.uniform(3, 18, 2), rng.uniform(-2, 2, 2), rng.integers(3, 17)
        frames[t, round(ball[0]), round(ball[1])] += 190
        frames[t, bat : bat + 4, 21:23] += 120
        truth[t] = *ball, bat, speed[0]
        speed = np.where(abs(ball + speed - 10.5) > 7.5, -speed, speed)
        ball, bat = ball + speed, np.clip(bat + actions[t] - 1, 2, 17)
    rows = np.arange(n)[:, None]
    stacks = frames[np.maximum(rows + np.arange(-2, 1), rows // EPISODE * EPISODE)]
    return sm.Buffer(stacks, starts, actions, np.zeros(n)), truth


@pytest.fixture(scope="module")
def encoder(game):
    return sm.train_encoder(game[0], steps=30, batch=32)


def test_the_default_keeps_a_tiny_uncontrolled_ball_and_its_speed_where_pca_does_not(game, encoder):
    buffer, truth = game
    ours = probe_r2(encoder.encode(buffer.observations), truth)
    pca = probe_r2(sm.train_encoder(buffer, "pca").encode(buffer.observations), truth)
    assert (encoder.info["method"], encoder.architecture.frames) == ("salient", (3,))
    assert ours[:3].min() > 0.95
    assert ours[3] > 0.4
    assert (ours[:2] > pca[:2] + 0.15).all()


def test_the_linear_latents_alone_keep_the_ball_and_survive_saving(game, tmp_path):
    buffer, truth = game
    (linear := sm.train_encoder(buffer, "salient-linear")).save(tmp_path / "e")
    latents = linear.encode(buffer)
    assert probe_r2(latents, truth)[:3].min() > 0.95
    assert (sm.load_encoder(tmp_path / "e").encode(buffer) == latents).all()
    assert quick_encode(linear)(buffer.observations[:3]) == pytest.approx(latents[:3], abs=1e-3)


def test_no_two_symbols_of_a_large_discrete_space_come_close():
    buffer = sm.collect("Taxi-v4", 500)  # which leaves most symbols unseen
    latents = sm.train_encoder(buffer, steps=2).encode(np.arange(500))
    assert pdist(latents).min() > 0.3 * pdist(latents[np.unique(buffer.observations)]).mean()


def test_a_latent_depends_on_its_own_observation_alone_and_survives_saving(game, encoder, tmp_path):
    some = game[0].observations[35:60]
    encoder.save(tmp_path / "e")
    loaded, latents = sm.load_encoder(tmp_path / "e"), encoder.encode(some)
    assert np.array_equal(loaded.encode(some), latents)
    assert np.allclose(np.concatenate([loaded.encode(x[None]) for x in some]), latents, atol=1e-3)
    assert np.allclose(quick_encode(loaded)(some), latents, atol=1e-3)


def test_an_acting_agent_describes_each_frame_once(game, encoder, monkeypatch):
    some, described = game[0].observations[35:60], []  # an episode ends among them
    latents, encode, points = encoder.encode(some), quick_encode(encoder), SalientPoints.points
    monkeypatch.setattr(SalientPoints, "points", lambda s, x: described.extend(x) or points(s, x))
    assert np.allclose(np.concatenate([encode(x[None]) for x in some]), latents, atol=1e-3)
    assert len(some) // 2 < len(described) < 1.5 * len(some)


def test_a_wide_encoder_lets_a_linear_map_pick_out_single_positions(game, encoder, tmp_path):
    buffer, truth = game
    sm.train_encoder(buffer, steps=2, batch=16, latents=256).save(tmp_path / "wide")

    def accuracy(own):
        z, column = own.encode(buffer.observations), truth[:, 1].round()
        probe = make_pipeline(StandardScaler(), RidgeClassifier()).fit(z[:1200], column[:1200])
        return probe.score(z[1200:], column[1200:])

    assert accuracy(sm.load_encoder(tmp_path / "wide")) > max(0.95, accuracy(encoder) + 0.2)


def test_joints_beside_a_camera_reach_the_latents(game):
    rng, frames = np.random.default_rng(1), game[0].observations[:400, -1]
    joints = rng.normal(size=(400, 5)).astype(np.float32)
    observations = {"left": frames, "right": frames[:, ::-1], "joints": joints}
    buffer = sm.Buffer(observations, game[0].episode_starts[:400], game[0].actions[:400])
    encoder = sm.train_encoder(buffer, steps=2, batch=16)
    assert {*encoder.trunks} == {"image:left", "image:right", "vectors"}
    assert probe_r2(encoder.encode(observations), joints).min() > 0.99


def walk(controlled):
    """Two coordinates that actions move, or do not, beside ten that drift."""
    rng, n = np.random.default_rng(2), 3000
    actions, starts = rng.integers(4, size=n), np.arange(n) % 20 == 0
    moves = np.array([[1, 0], [-1, 0], [0, 1], [0, -1]])
    x = np.zeros((n, 12), np.float32)
    for t in range(n):
        move = moves[actions[t - 1] if controlled else rng.integers(4)]
        step = np.r_[(x[t - 1, :2] + move).clip(0, 3), x[t - 1, 2:] + rng.normal(0, 0.3, 10)]
        x[t] = np.r_[rng.integers(4, size=2), rng.normal(size=10)] if starts[t] else step
    return sm.Buffer(x, starts, actions, np.zeros(n))


def test_distractors_are_shrunk_and_not_dropped():
    x = (buffer := walk(controlled=True)).observations
    latents = (encoder := sm.train_encoder(buffer, steps=250, batch=64)).encode(x)

    def nearest_is_right(z):
        nearest = torch.cdist(*torch.from_numpy(z).chunk(2)).argmin(1)
        return (x[:1500, :2] == x[1500:, :2][nearest]).all(1).mean()

    assert nearest_is_right(latents) > nearest_is_right(latents[:, :-12]) - 0.02
    assert nearest_is_right(latents) > nearest_is_right(latents[:, -12:]) + 0.25
    assert probe_r2(latents, x).min() > 0.99
    assert np.allclose(quick_encode(encoder)(x[:9]), latents[:9], atol=1e-4)


def test_inspect_does_not_take_shrunk_latents_for_dormant_units():
    encoder = sm.train_encoder(buffer := walk(controlled=False), steps=2, shrink=0.001)
    few = selected(buffer, np.arange(len(buffer)) < 100)
    found = sm.inspect({"ours": encoder, "copy": encoder.encode(few.observations)}, few).findings
    assert [text for text in found if "dormant" in text] == [
        "Many units are dormant in copy (85%)."
    ]


def test_learned_latents_that_fail_on_held_out_episodes_give_way():
    buffer = walk(controlled=False)
    with pytest.warns(sm.Notice, match="held-out"):
        latents = sm.train_encoder(buffer, steps=60, batch=64).encode(buffer.observations)
    assert latents[:, -12:].var(0).sum() > 5 * latents[:, :-12].var(0).sum()


def test_a_constant_reward_is_no_reason_to_distrust_the_learned_latents():
    buffer = replace(walk(controlled=True), actions=None, rewards=-np.ones(3000))
    latents = sm.train_encoder(buffer, steps=2).encode(buffer.observations)
    assert latents[:, :-12].var(0).sum() > 5 * latents[:, -12:].var(0).sum()


def test_without_actions_it_keeps_what_only_the_next_step_shows():
    x = np.random.default_rng(5).normal(size=(4000, 150)).astype(np.float32)
    x[:, 0] += np.roll(x[:, 0], 1)  # correlated with its neighbours, and with nothing further off
    encoder = sm.train_encoder(sm.Buffer(x, np.arange(4000) % 50 == 0), steps=2, linear=20)
    assert probe_r2(encoder.encode(x), x[:, 0]) > 0.8


def test_actions_that_the_default_cannot_use_are_noticed():
    buffer = walk(controlled=True)
    with pytest.warns(sm.Notice, match="no episode boundaries, so the default is pca"):
        sm.train_encoder(sm.Buffer(buffer.observations, actions=buffer.actions))


def test_a_vector_that_fits_loses_no_direction_however_faint():
    rng, buffer = np.random.default_rng(4), walk(controlled=True)
    sources = rng.normal(size=(len(buffer), 60)) * np.r_[0.01, np.ones(59)]
    x = (sources @ np.linalg.qr(rng.normal(size=(60, 60)))[0]).astype(np.float32)
    mixed = sm.Buffer(x, buffer.episode_starts, buffer.actions)
    latents = sm.train_encoder(mixed, steps=2).encode(x)
    assert probe_r2(latents, sources).min() > 0.99
    assert latents.shape[1] == 60 + 32  # the learned ones are not crowded out
    assert sm.train_encoder(mixed, steps=2, latents=80).n_latents == 80


def test_without_episodes_the_default_is_scikit_learns_pca():
    rng = np.random.default_rng(3)
    x = (rng.normal(size=(500, 5)) @ rng.normal(size=(5, 40))).astype(np.float32)
    ours = sm.train_encoder(sm.Buffer(x), latents=4).encode(x)
    theirs = PCA(4).fit_transform(StandardScaler().fit_transform(x))
    assert np.allclose(abs(ours), abs(theirs), atol=2e-3)


@pytest.mark.parametrize("rows", [2, 7])
def test_tiny_and_constant_buffers_give_finite_latents(rows):
    frames = np.full((rows, 12, 16, 3), 9, np.uint8)
    buffer = sm.Buffer(frames, np.arange(rows) == 0, np.arange(rows) % 2)
    assert np.isfinite(sm.train_encoder(buffer, steps=2, batch=4).encode(frames + 1)).all()


@pytest.mark.parametrize("episode", [7, 300, 10_000])
def test_blocks_keep_only_true_transitions(episode):
    rows = np.arange(10_000)
    buffer = sm.Buffer(rows[:, None], rows % episode == 0, factors=rows)
    few, rest = thinned(buffer, 2500), selected(buffer, ~held_out(buffer))
    assert len(few) == pytest.approx(2500, rel=0.15)
    assert len(rest) == pytest.approx(9000, rel=0.05)
    for own in (few, rest):
        kept = own.observations[:][:, 0]
        assert np.array_equal(kept, own.factors[:, 0])
        assert np.array_equal(
            own.steps_left[:-1] > 0, (np.diff(kept) == 1) & (kept[1:] % episode > 0)
        )


def test_a_shift_moves_a_whole_stack_and_repeats_the_border():
    images = torch.rand(2, 20, 3, 12, 14, generator=(generator := torch.Generator().manual_seed(0)))
    shifted, seen = random_shifts(2, images, generator).flatten(0, 1), set()
    for before, after in zip(images.flatten(0, 1).numpy(), shifted.numpy(), strict=True):
        padded = np.pad(before, ((0, 0), (2, 2), (2, 2)), "edge")
        [at] = [
            (y, x)
            for y, x in np.ndindex(5, 5)
            if (padded[:, y : y + 12, x : x + 14] == after).all()
        ]
        seen.add(at)
    assert len(seen) > 12


@pytest.mark.parametrize("method", ["dbc", "mico", "simsr"])
def test_methods_that_go_by_rewards_refuse_a_buffer_without_any(game, method):
    with pytest.raises(sm.InputError, match="no reward in the buffer differs"):
        sm.train_encoder(game[0], method)


def test_a_stored_encoder_gives_the_latents_that_it_gave():
    folder = Path(__file__).parents[1] / "stored" / "v3"
    with np.load(folder / "salient.npz") as stored:
        latents = sm.load_encoder(folder / "salient").encode(stored["observations"])
        assert np.allclose(latents, stored["latents"], atol=0.02 * abs(stored["latents"]).max())


def test_demonstrations_get_slow_features_and_a_policy_finds_the_goal(reaching):
    encoder = sm.train_encoder(reaching, steps=2)
    assert (encoder.info["settings"]["slow"], encoder.n_latents) == (True, 80)
    latents = encoder.encode(reaching.observations)
    assert probe_r2(latents, reaching.factors).min() > 0.9
    # Even when each latent is standardised, the joints and the goal hold most of the variance.
    standard = StandardScaler().fit_transform(latents)
    known = np.c_[reaching.observations["joints"], reaching.factors]
    assert Ridge().fit(known, standard).score(known, standard) > 0.4


def test_a_random_policy_or_vectors_that_actions_do_not_move_are_no_demonstrations(reaching):
    rng, resolved = np.random.default_rng(0), sm.method("salient").resolved
    assert not resolved(replace(reaching, actions=rng.permutation(reaching.actions))).slow
    other = {"camera": reaching.observations["camera"], "weather": rng.random((len(reaching), 2))}
    assert not resolved(replace(reaching, observations=other)).slow
    assert sm.method("salient", slow=False).resolved(reaching).linear == 48
    with pytest.raises(sm.InputError, match="there is none"):
        sm.train_encoder(replace(reaching, observations=reaching.factors), slow=True)
