from pathlib import Path

import numpy as np
import oracles
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import statemetric as sm
from statemetric.sources import load_observations

P, R = oracles.random_arrays(0, 5, 3, 3)
BRIDGE = {
    "transitions": np.array([[1, 2], [-1, 0], [2, -1]]),
    "rewards": np.array([[0, 0], [1, 0], [0, 0.5]], np.float32),
    "screens": np.arange(4, dtype=np.uint8)[:, None, None, None] * np.ones((16, 16, 3), np.uint8),
    "screen_mapping": np.array([3, 1, 1]),
}


@pytest.fixture
def saved(tmp_path):
    def save(**arrays):
        np.savez_compressed(tmp_path / "model.npz", **arrays)
        return tmp_path / "model.npz"

    return save


def test_arrays_under_other_names_and_in_rs_order(saved):
    start = np.eye(5)[2]
    path = saved(tx=P.swapaxes(1, 2), pay=R, d_0=start, centres=np.eye(5), notes=[1])
    with pytest.raises(sm.InputError, match=r"holds: tx, pay.*--env-arg P=NAME"):
        sm.load_mdp(path)
    names = {"P": "tx", "R": "pay", "start": "d_0", "observations": "centres", "layout": "SSA"}
    with pytest.warns(sm.Notice, match="does not use notes"):
        env = sm.make_env(path, env_args=names)
    assert_allclose(env.mdp.transitions.toarray()[:, :-1], P.reshape(15, 5))
    assert_allclose(env.mdp.rewards, R)
    assert_array_equal(env.reset(seed=0)[0], start)
    for wrong, cause in (({"start": "pay"}, "sum to 1"), ({"Q": "tx"}, "Choose from: P, R")):
        with pytest.raises(sm.InputError, match=cause):
            sm.load_mdp(path, env_args=names | wrong)


def test_a_bridge_file_runs_with_its_screens_and_endings(saved):
    env = sm.make_env(saved(**BRIDGE))
    assert env.reset(seed=0)[0].max() == 3
    frame, reward, ended, *_ = env.step(0)
    assert (frame.shape, frame.max(), reward, ended) == ((16, 16, 3), 1, 0, False)
    assert env.step(0)[1:3] == (1, True)


def test_encode_takes_a_bridge_file_and_gives_each_state_its_row(saved):
    assert load_observations(str(saved(**BRIDGE)))[:, 0, 0, 0].tolist() == [3, 1, 1]
    with pytest.raises(sm.InputError, match="no screens"):
        load_observations(str(saved(**BRIDGE | {"screens": []})))


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        ({"screen_mapping": [0, 1, 4]}, "screens 0 to 3"),
        ({"transitions": BRIDGE["transitions"] - 1}, "leads to state -2"),
        ({"transitions": BRIDGE["transitions"] / 2}, "next states' numbers"),
        ({"rewards": np.zeros(3)}, "both must be"),
    ],
)
def test_a_wrong_bridge_file_is_named(saved, edit, cause):
    with pytest.raises(sm.InputError, match=cause):
        sm.load_mdp(saved(**BRIDGE | edit))


def test_freeway_against_numpy_and_as_a_reference_for_its_frames(shared):
    path = shared / "models" / "bridge-freeway.npz"
    mdp, arrays = sm.load_mdp(path), np.load(path)
    ahead, rewards = np.vstack([arrays["transitions"], [-1] * 3]), np.zeros((198, 3))
    rewards[:-1], d = arrays["rewards"], np.zeros((198, 198))
    for _ in range(30):
        d = (0.1 * np.abs(rewards[:, None] - rewards) + 0.9 * d[ahead[:, None], ahead]).max(2)
    metric = sm.bisimulation_metric(mdp)
    assert_allclose(metric.distances, d[:-1, :-1], atol=1e-6)
    assert_array_equal(mdp.observations, arrays["screens"][arrays["screen_mapping"]])
    assert sm.score(metric.embed(16).coordinates, mdp=mdp)["bisimulation"]["pearson"] > 0.99


def test_a_stored_model():
    stored = sm.load_mdp(Path(__file__).parents[1] / "stored" / "v1" / "model.npz")
    small = sm.bisimulation_metric(sm.load_mdp("FrozenLake-v1")).aggregate(0).mdp
    assert stored.states == small.states
    assert_allclose(stored.transitions.toarray(), small.transitions.toarray())
    assert_allclose(stored.rewards, small.rewards)
    assert_allclose(stored.start, small.start)
