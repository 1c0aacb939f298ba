import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from numpy.testing import assert_allclose, assert_array_equal

import statemetric as sm
from statemetric.envs.xysquares import draw_squares

ENVS = [
    ("XYSquares", {}),
    ("XYSquares", {"agents": 3, "step_size": 2, "positions": 4}),
    ("Gridworld", {}),
    ("Gridworld", {"size": 5, "modified": True, "encoding": "O"}),
    ("Hallway", {}),
]


@pytest.mark.parametrize(("name", "arguments"), ENVS)
def test_gymnasium_accepts_the_world(name, arguments):
    env = gym.make(f"statemetric/{name}-v0", **arguments)
    check_env(env.unwrapped)
    assert env.reset(seed=0)[0] in env.observation_space


@pytest.mark.parametrize(
    "make",
    [
        lambda: gym.make("statemetric/XYSquares-v0", positions=3),
        lambda: gym.make("statemetric/Gridworld-v0", modified=True),
        lambda: sm.SuperfluousFeature(gym.make("FrozenLake-v1", is_slippery=False), "N", 2),
    ],
)
def test_the_model_predicts_what_the_environment_does(make):
    mdp, buffer = sm.load_mdp(make()), sm.collect(make(), 4000)
    assert_array_equal(buffer.observations, mdp.observations[buffer.states])
    rows = np.flatnonzero(buffer.steps_left)
    choices = buffer.states[rows] * mdp.n_actions + buffer.actions[rows]
    counts = np.zeros(mdp.transitions.shape)
    np.add.at(
        counts, (choices, np.where(buffer.terminations[rows], -1, buffer.states[rows + 1])), 1
    )
    often = counts.sum(1) >= 40
    assert often.any()
    assert_allclose(
        counts[often] / counts[often].sum(1, keepdims=True),
        mdp.transitions.toarray()[often],
        atol=0.25,
    )
    assert_array_equal(buffer.rewards[rows], mdp.rewards.ravel()[choices])


def test_agents_start_bottom_right_and_need_fourteen_moves():
    env = gym.make("statemetric/XYSquares-v0")
    assert env.reset()[1]["factors"].tolist() == [7, 7]
    assert [env.step(action)[2] for action in [0] * 7 + [3] * 7] == [False] * 13 + [True]


def test_squares_are_drawn_as_the_authors_draw_them(shared):
    reference = np.load(shared / "reference" / "disent.npz")
    for spacing, (factors, image) in enumerate(
        zip(reference["squares_factors"], reference["squares_images"], strict=True), 1
    ):
        assert_array_equal(draw_squares(factors[None], spacing)[0], image)


def test_the_modified_gridworld_slips_where_the_authors_does():
    table = gym.make("statemetric/Gridworld-v0", modified=True).unwrapped.P
    assert {s: table[s][1][1][1] for s in table if len(table[s][1]) > 1} == {
        5: 8,
        12: 3,
        22: 33,
        31: 26,
    }


def test_hallway_is_littmans_with_the_goal_merged(shared):
    ours, theirs = (
        sm.load_mdp("statemetric/Hallway-v0"),
        sm.load_mdp(shared / "models" / "hallway.POMDP"),
    )
    rows, original = slice(56 * 5), theirs.transitions.toarray()[: 56 * 5]
    assert_allclose(ours.transitions.toarray()[rows, :56], original[:, :56], atol=1e-9)
    assert_allclose(ours.transitions.toarray()[rows, -1], original[:, 56:].sum(1), atol=1e-9)
    assert_allclose(ours.rewards[:56], theirs.rewards[:56], atol=1e-9)
    assert_allclose(ours.emissions.toarray(), theirs.emissions.toarray()[: 57 * 5], atol=3e-5)


def test_a_distractor_changes_what_is_seen_and_nothing_else():
    env = gym.make("statemetric/XYSquares-v0", distractor=0, positions=3)
    check_env(env.unwrapped, skip_render_check=True)
    mdp, buffer = sm.load_mdp(env), sm.collect(env, 200)
    plain = sm.load_mdp("statemetric/XYSquares-v0", env_args={"positions": 3})
    other = sm.load_mdp("statemetric/XYSquares-v0", env_args={"positions": 3, "distractor": 1})
    assert np.array_equal(buffer.observations, mdp.observations[buffer.states])
    assert not np.array_equal(mdp.observations, other.observations)
    same = np.tile(sm.bisimulation_metric(plain).distances, (16, 16))
    assert sm.bisimulation_metric(mdp).distances == pytest.approx(same, abs=2e-6)
