import warnings

import numpy as np
import pytest

import statemetric as sm

LATENTS = np.random.default_rng(0).random((16, 3))


def lake(**arguments):
    return sm.load_mdp("FrozenLake-v1", env_args=arguments)


@pytest.fixture(scope="module")
def slippery():
    return sm.bisimulation_metric(lake())


def test_a_metric_of_another_mdp_is_refused(slippery):
    P, R = np.full((16, 4, 16), 1 / 16), np.eye(16, 4)
    for mdp, metric, cause in (
        (lake(is_slippery=False), slippery, "transitions differ"),
        (lake(map_name="8x8"), slippery, "64 states and the other 16"),
        (sm.MDP.from_arrays(P, 2 * R), sm.bisimulation_metric(sm.MDP.from_arrays(P, R)), "rewards"),
    ):
        with pytest.raises(sm.InputError, match=cause):
            sm.score(LATENTS, mdp, metric)
    assert sm.score(LATENTS, lake(), slippery) == sm.score(LATENTS, metric=slippery)


def test_a_buffer_of_another_environment_is_noticed(slippery):
    buffer = sm.collect("FrozenLake-v1", 100)
    with warnings.catch_warnings(action="error", category=sm.Notice):
        sm.score(LATENTS[buffer.states], metric=slippery, buffer=buffer)
    with pytest.warns(sm.Notice, match="of the buffer's 100 steps are impossible in the MDP"):
        sm.score(LATENTS[buffer.states], lake(is_slippery=False), buffer=buffer)


def test_an_estimate_that_knows_no_row_is_refused(cartpole):
    estimate = sm.learn_metric(sm.collect("statemetric/Gridworld-v0", 600), estimator="table")
    with pytest.raises(sm.InputError):
        sm.score(cartpole.observations, metric=estimate, buffer=cartpole)


def test_the_report_replaces_no_input(cli, tmp_path):
    np.save("z.npy", LATENTS)
    sm.Buffer(LATENTS).save("b.npz")
    before = (tmp_path / "b.npz").read_bytes()
    assert "input" in cli.error("score", "z.npy", "--buffer", "b.npz", "--report", "b.npz")
    assert (tmp_path / "b.npz").read_bytes() == before
