import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import statemetric as sm
from statemetric.buffers import sampling
from statemetric.buffers.window import choose_window

GRID = np.indices((4, 5, 3)).reshape(3, -1).T


@given(st.lists(st.integers(1, 12), max_size=6), st.integers(2, 20), st.booleans())
def test_triplets_are_ordered_and_never_cross_an_episode(lengths, window, both_ways):
    episode = np.repeat(np.arange(len(lengths) + 1), [*lengths, 3])
    buffer = sm.Buffer(episode, np.diff(episode, prepend=-1) > 0)
    a, p, n = sampling.temporal_triplets(buffer, window, both_ways)(np.random.default_rng(0), 200)
    assert (episode[a] == episode[n]).all()
    assert ((p - a) * (n - p) > 0).all()
    assert np.abs(n - a).max() <= window
    assert (n < a).sum() == 100 * both_ways


@given(st.lists(st.integers(1, 12), max_size=6), st.integers(2, 8))
def test_subsequences_are_consecutive_and_masked_past_the_episodes_end(lengths, length):
    episode = np.repeat(np.arange(len(lengths) + 1), [*lengths, 3])
    buffer = sm.Buffer(episode, np.diff(episode, prepend=-1) > 0)
    rows = sampling.subsequences(buffer, length)(np.random.default_rng(0), 50)
    wanted = rows.data[0] + np.arange(length)[:, None]
    inside = np.pad(episode, (0, length), constant_values=-1)[wanted] == episode[wanted[0]]
    assert np.array_equal(~rows.mask, inside)
    assert np.array_equal(rows.data[inside], wanted[inside])
    assert (episode[rows.data] == episode[wanted[0]]).all()


def test_missing_boundaries_and_short_episodes_are_named():
    with pytest.raises(sm.InputError, match="no episode boundaries"):
        sm.train_encoder(sm.Buffer(np.eye(10)), "beta-tvae")
    with pytest.raises(sm.InputError, match="too short for a triplet"):
        sm.train_encoder(sm.Buffer(np.eye(10), np.arange(10) % 2 == 0), "beta-tvae")


def test_supervised_samplers_follow_the_factors():
    buffer, rng = sm.Buffer(GRID, factors=GRID), np.random.default_rng(0)
    a, p, n = (GRID / GRID.max(0))[sampling.factor_triplets(buffer)(rng, 500)]
    assert (np.abs(a - p).sum(1) <= np.abs(a - n).sum(1)).all()
    first, second = GRID[sampling.factor_pairs(buffer)(rng, 500)]
    assert set((first != second).sum(1)) == {0, 1, 2}


@pytest.mark.parametrize("size", [8, 20])
def test_the_window_is_half_the_relaxation_time_of_a_walk_on_a_ring(size):
    walk = np.random.default_rng(0).integers(-1, 2, 20_000).cumsum() % size
    buffer = sm.Buffer(walk, np.arange(len(walk)) == 0)
    relaxation = -1 / np.log((1 + 2 * np.cos(2 * np.pi / size)) / 3)
    assert choose_window(buffer) == pytest.approx(max(4, relaxation / 2), rel=0.15)


@pytest.mark.parametrize(
    ("step_size", "agents", "verdict"),
    [(1, 1, "growing"), (8, 1, "flat"), (1, 3, "growing"), (8, 3, "flat")],
)
def test_the_overlap_verdict(step_size, agents, verdict):
    buffer = sm.collect(
        "statemetric/XYSquares-v0", 600, env_args={"step_size": step_size, "agents": agents}
    )
    result = sm.overlap(buffer)
    assert result["verdict"] == verdict
    assert result["distances"][0] == pytest.approx(2 * 8 * step_size / 64**2)


@pytest.mark.parametrize(("size", "width"), [(20, 4), (240, 0)])
def test_the_window_sees_through_arbitrary_codes_and_wide_one_hots(size, width):
    rng, stride = np.random.default_rng(0), size // 20
    walk = rng.integers(-stride, stride + 1, 20_000).cumsum() % size
    codes = rng.normal(size=(size, width)) if width else np.eye(size, dtype=np.float32)
    kept = np.cos(2 * np.pi / size * np.arange(-stride, stride + 1)).mean()
    window = choose_window(sm.Buffer(codes[walk], np.arange(len(walk)) == 0))
    assert window == pytest.approx(-1 / np.log(kept) / 2, rel=0.15)


@pytest.mark.parametrize("with_actions", [True, False])
@pytest.mark.parametrize(
    ("arguments", "method"),
    [
        ({"env": "CartPole-v1"}, "controllable"),
        ({"env": "CartPole-v1", "strength": 0.01}, "beta-vae"),
        ({"env": "Pendulum-v1", "strength": 0}, "beta-vae"),
        ({"strength": 0.5}, "controllable"),
    ],
)
def test_overlap_advises_no_vae_where_noise_makes_the_distance_grow(
    arguments, method, with_actions
):
    full = sm.collect("statemetric/Noisy-v0", 800, env_args=arguments)
    buffer = full if with_actions else sm.Buffer(full.observations, full.episode_starts)
    assert sm.overlap(buffer)["method"] == method
