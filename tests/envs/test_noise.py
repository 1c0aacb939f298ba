import pickle

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from numpy.testing import assert_allclose, assert_array_equal

import statemetric as sm
from statemetric.comparison.environment import open_task

NOISY, SQUARES, BEACON = (f"statemetric/{name}-v0" for name in ("Noisy", "XYSquares", "Beacon"))
ENVS = [
    {"env": "FrozenLake-v1", "map_name": "8x8"},
    {"env": BEACON, "mixing": "nonlinear"},
    {"env": SQUARES, "strength": 0.5},
    {"env": "MiniGrid-Empty-5x5-v0"},
]


@pytest.mark.filterwarnings("ignore:.*(infinity|unwrapped)")
@pytest.mark.parametrize("arguments", ENVS)
def test_a_seed_decides_the_noise_which_never_repeats_and_leaves_the_model(arguments):
    env = sm.make_env(NOISY, env_args=arguments)
    if "MiniGrid" not in arguments["env"]:  # a level that is held to one layout ignores the seed
        check_env(env, skip_render_check=True, skip_close_check=True)
    first, again = (sm.collect(e, 150, 3) for e in (pickle.loads(pickle.dumps(env)), env))
    assert_array_equal(first.observations, again.observations)
    assert len(np.unique(first.first_alike)) == len(first)
    assert not np.array_equal(env.reset(seed=0)[0], env.reset()[0])
    mdp = sm.load_mdp(env)
    assert mdp.observations is None
    rows, o = np.flatnonzero(first.steps_left), mdp.outcomes
    taken = first.states[rows] * mdp.n_actions + first.actions[rows], first.states[rows + 1]
    assert {*zip(*taken, strict=True)} <= {*zip(o.choice, o.next_state, strict=True)}


def test_the_exact_metric_underneath_is_the_reference():
    env = sm.Noisy(gym.make("FrozenLake-v1", is_slippery=False))
    noisy = sm.collect(env, 500)
    exact, latents = sm.bisimulation_metric(sm.load_mdp(env)), np.eye(16).cumsum(0)[noisy.states]
    bare = sm.bisimulation_metric(sm.load_mdp(env.unwrapped))
    assert_array_equal(exact.distances, bare.distances)
    assert (
        sm.score(latents, buffer=noisy, metric=exact)["bisimulation"]
        == sm.score(latents, states=noisy.states, metric=bare)["bisimulation"]
    )
    assert open_task(env, None, 0).mdp.n_states == 16
    assert open_task(env, None, 0).table is None


def test_the_environment_underneath_is_as_it_was_and_can_be_read_back():
    clean = sm.collect("CartPole-v1", 3000)
    noisy = sm.collect(NOISY, 3000, env_args={"env": "CartPole-v1", "strength": 2})
    assert_array_equal(clean.episode_starts, noisy.episode_starts)
    unmixing = np.linalg.lstsq(noisy.observations.astype(float), clean.observations)[0]
    assert_allclose(noisy.observations @ unmixing, clean.observations, atol=1e-4)
    noise = noisy.observations - clean.observations @ unmixing.T
    assert np.square(noise).sum(1).mean() == pytest.approx(48 * 2**2, rel=0.05)
    rows = np.flatnonzero(noisy.steps_left)
    kept = (noise[rows] * noise[rows + 1]).sum() / np.square(noise[rows]).sum()
    assert kept == pytest.approx(np.exp(-1 / 50), abs=0.003)


@pytest.mark.parametrize("shape", [(16, 24), (16, 24, 3), (3, 16, 24), (2, 3, 16, 24)])
def test_an_image_keeps_its_space_and_without_strength_its_pixels(shape):
    space = gym.spaces.Box(-1, 1, shape, seed=0)
    image = space.sample()
    env = gym.wrappers.TransformObservation(gym.make("CartPole-v1"), lambda _: image, space)
    assert_array_equal(sm.Noisy(env, 0).reset()[0], image)
    assert (shown := sm.Noisy(env).reset()[0]) in space
    assert np.abs(shown - image).mean() > 0.1


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"strength": -1}, "strength"),
        ({"mixing": "nonlinear"}, "take no mixing"),
        ({"env": BEACON, "mixing": "shuffle"}, "mixing"),
        ({"env": BEACON, "size": 50}, "2,000 numbers"),
        ({"env": "Nowhere-v0"}, "Nowhere"),
        ({"strenght": 1}, "strenght"),
    ],
)
def test_refusals(arguments, words):
    with pytest.raises(sm.InputError, match=words):
        sm.make_env(NOISY, env_args=arguments)


def test_the_beacon_ignores_the_agent_and_decides_its_reward():
    still, moving = (sm.collect(BEACON, 2000, policy=p) for p in (lambda _: 0, lambda _: 1))
    assert_array_equal(still.factors[:, 2:], moving.factors[:, 2:])
    assert len(np.unique(still.factors[:, 2:], axis=0)) == 4
    there, taken = (still.factors[:, :2] == still.factors[:, 2:]).all(1), still.steps_left > 0
    assert_array_equal(still.rewards[taken], there[taken])


def test_a_level_that_is_held_to_one_layout_gets_fresh_noise_in_each_episode():
    buffer = sm.collect(NOISY, 300, env_args=ENVS[-1])
    firsts = buffer.episode_starts
    assert len({*buffer.states[firsts]}) == 1
    assert len({*buffer.first_alike[firsts]}) == firsts.sum() > 2


def test_exploring_starts_keep_the_noise_and_its_mixing():
    arguments = {"env": "FrozenLake-v1", "mixing_seed": 3}
    usual, anywhere = (
        sm.collect(NOISY, 1500, env_args=arguments, exploring_starts=e) for e in (False, True)
    )
    assert len({*anywhere.states[anywhere.episode_starts]}) == 11
    unmixing = np.linalg.lstsq(anywhere.observations, np.eye(16)[anywhere.states])[0]
    assert_array_equal((usual.observations @ unmixing).argmax(1), usual.states)
    assert len({*anywhere.first_alike}) == len(anywhere)
