import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import TransformObservation, TransformReward
from gymnasium.wrappers.vector import DictInfoToList
from numpy.testing import assert_array_equal

import statemetric as sm
from statemetric import limits


class Counter(gym.Env):
    """Shows its step count, in an array that it reuses."""

    observation_space, action_space = gym.spaces.Box(0, 9, (1,)), gym.spaces.Discrete(5)

    def __init__(self, length):
        self.length, self.count = length, np.zeros(1, np.float32)

    def reset(self, *, seed=None, options=None):
        self.count[:] = 0
        return self.count, {"factors": self.count.copy()}

    def step(self, action):
        self.count += 1
        ended = bool(self.count[0] == self.length)
        return (
            self.count,
            1.0,
            ended and self.length == 3,
            ended and self.length == 5,
            {"factors": self.count.copy()},
        )


class Copying(gym.ObservationWrapper):
    def observation(self, observation):
        return observation.copy()


def test_every_autoreset_mode_gives_the_same_whole_episodes():
    makers = [lambda: Copying(Counter(3)), lambda: Copying(Counter(5))]
    buffers = [sm.collect(SyncVectorEnv(makers, autoreset_mode=mode), 14) for mode in AutoresetMode]
    for buffer in buffers:
        assert buffer.observations[:, 0].tolist() == [
            0,
            1,
            2,
            3,
            0,
            1,
            2,
            3,
            0,
            1,
            0,
            1,
            2,
            3,
            4,
            5,
            0,
            1,
            2,
        ]
        assert_array_equal(buffer.factors, buffer.observations)
        assert_array_equal(buffer.episode_starts, buffer.observations[:, 0] == 0)
        assert np.flatnonzero(buffer.terminations).tolist() == [2, 6]
        assert_array_equal(buffer.actions, buffers[0].actions)


def test_a_policy_is_followed_and_reused_arrays_are_copied():
    buffer = sm.collect(Counter(3), 4, policy=lambda observation: int(observation[0]) + 1)
    assert buffer.observations[:, 0].tolist() == [0, 1, 2, 3, 0, 1]
    assert buffer.actions.tolist() == [1, 2, 3, 0, 1, 0]


def test_the_seed_decides_the_buffer():
    first, again, other = (sm.collect("CartPole-v1", 50, seed).observations for seed in (1, 1, 2))
    assert_array_equal(first, again)
    assert not np.array_equal(first[:10], other[:10])


def test_tuple_observations_survive_the_file(tmp_path):
    buffer = sm.collect("Blackjack-v1", 60)
    buffer.save(tmp_path / "b.npz")
    loaded = sm.load_buffer(tmp_path / "b.npz")
    assert_array_equal(loaded.observations, buffer.observations)
    assert loaded.categories == {"0": 32, "1": 11, "2": 2}


def test_a_collection_that_cannot_fit_is_refused_at_once():
    with pytest.raises(sm.InputError, match="GB"):
        sm.collect("statemetric/XYSquares-v0", 10**10)


def test_numpy_integers_are_seeds():
    for env in ("CartPole-v1", "MiniGrid-Empty-5x5-v0"):
        first, second = (sm.collect(env, kind(9), kind(1)) for kind in (int, np.int64))
        assert_array_equal(first.observations, second.observations)


def test_the_mode_is_the_instances_even_where_metadata_is_shared():
    env = SyncVectorEnv([lambda: Copying(Counter(3))], autoreset_mode=AutoresetMode.SAME_STEP)
    env.metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP}
    assert sm.collect(env, 5).observations[:, 0].tolist() == [0, 1, 2, 3, 0, 1, 2]


class Telling(gym.Wrapper):
    def __init__(self, tell):
        super().__init__(Copying(Counter(3)))
        self.tell = tell

    def reset(self, **arguments):
        return self.env.reset(**arguments)[0], self.tell(0)

    def step(self, action):
        observation, *rest, _ = self.env.step(action)
        return observation, *rest, self.tell(int(observation[0]))


def alone_and_in_vectors(make, modes=AutoresetMode):
    vectors = [SyncVectorEnv([make] * 2, autoreset_mode=mode) for mode in modes]
    return [make(), *vectors, DictInfoToList(SyncVectorEnv([make] * 2))]


def test_named_factors_are_kept_and_a_state_that_is_no_row_is_not():
    def tell(time):
        return {
            "state": {"x": 1.0},
            "factors": {"time": time, "phase": "late" if time else "early"},
        }

    for env in alone_and_in_vectors(lambda: Telling(tell)):
        buffer = sm.collect(env, 12)
        assert (buffer.states, buffer.factor_names) == (None, ("time", "phase"))
        assert_array_equal(buffer.factors, np.c_[buffer.observations, buffer.observations > 0])


def test_a_state_that_is_told_only_at_times_is_never_made_up():
    makers = [lambda: Telling(lambda time: {"state": 7}), lambda: Telling(lambda time: {})]
    with pytest.warns(sm.Notice, match="states in 4 of 8 rows"):
        assert sm.collect(SyncVectorEnv(makers), 6).states is None


def test_toy_text_states_are_found_behind_an_observation_wrapper():
    def make():
        return gym.wrappers.FlattenObservation(gym.make("FrozenLake-v1"))

    for env in alone_and_in_vectors(make, [AutoresetMode.NEXT_STEP, AutoresetMode.DISABLED]):
        buffer = sm.collect(env, 40)
        assert_array_equal(buffer.states, buffer.observations.argmax(1))

    def halved():  # the first observation is still the state
        return TransformObservation(gym.make("FrozenLake-v1"), lambda state: state // 2, None)

    buffer = sm.collect(SyncVectorEnv([halved] * 2), 40)
    assert_array_equal(buffer.states // 2, buffer.observations)
    for env in alone_and_in_vectors(lambda: gym.make("FrozenLake-v1")):
        buffer = sm.collect(env, 40)
        assert_array_equal(buffer.states, buffer.observations)


@pytest.mark.parametrize(
    ("wrap", "cause"),
    [
        (lambda e: TransformReward(e, lambda r: np.nan), "reward nan after 1 steps of episode 1"),
        (lambda e: TransformReward(e, lambda r: -np.inf), "reward -inf"),
        (
            lambda e: TransformObservation(e, lambda o: np.where(o == 2, np.nan, o), None),
            "holds NaN after 2 steps",
        ),
        (
            lambda e: TransformObservation(e, tuple, gym.spaces.Sequence(gym.spaces.Discrete(2))),
            "not numbers in a fixed shape",
        ),
    ],
)
def test_what_cannot_be_stored_is_one_error(wrap, cause):
    for env in alone_and_in_vectors(lambda: wrap(Counter(3))):
        with pytest.raises(sm.InputError, match=cause):
            sm.collect(env, 20)


def test_a_policy_that_gives_no_action_is_named():
    with pytest.raises(sm.InputError, match="one action for each"):
        sm.collect(gym.make_vec("CartPole-v1", 2), 5, policy=lambda batch: 0)
    with pytest.raises(sm.InputError, match="not in Box"):
        sm.collect("Pendulum-v1", 5, policy=lambda observation: np.array([np.nan]))


def test_xysquares_starts_anywhere_unless_its_own_starts_are_asked_for():
    def starts(**options):
        env = gym.make("statemetric/XYSquares-v0", max_episode_steps=2)
        buffer = sm.collect(env, 20, **options)
        return set(buffer.states[buffer.episode_starts].tolist())

    assert len(starts()) > 5
    assert starts(own_starts=True) == {63}
    with pytest.raises(sm.InputError, match="not both"):
        starts(own_starts=True, exploring_starts=True)


def test_a_container_limits_the_collection(monkeypatch):
    monkeypatch.setattr(limits, "_room_in_cgroups", lambda: [10**6])
    with pytest.raises(sm.InputError, match="1 MB is free"):
        sm.collect("statemetric/XYSquares-v0", 1000)


def test_atari_by_its_old_ids_and_in_its_own_vector():
    assert sm.collect("Pong-v4", 2).observations.shape == (3, 210, 160, 3)

    def make(mode):
        options = {"num_threads": 1, "max_num_frames_per_episode": 40, "noop_max": 0}
        return gym.make_vec("ALE/Breakout-v5", 1, autoreset_mode=mode, **options)

    def rows(frames):
        return frames[:, -1].sum(1)

    same, following = make("SameStep"), make("NextStep")
    buffer = sm.collect(following, 25)
    assert buffer.episode_starts.sum() > 1
    encoded = sm.collect(sm.encode_observations(same, rows), 25)
    assert_array_equal(encoded.observations, rows(buffer.observations))


def test_a_box_takes_an_action_of_any_shape_that_fits_and_no_other():
    plain = sm.collect("Pendulum-v1", 3, policy=lambda _: np.array([0.5]))
    for action in (0.5, [[0.5]]):
        buffer = sm.collect("Pendulum-v1", 3, policy=lambda _, action=action: action)
        assert_array_equal(buffer.observations, plain.observations)
    for action in ([0.5, 0.5], (np.array([0.5]), None), None):
        with pytest.raises(sm.InputError, match="the action alone"):
            sm.collect("Pendulum-v1", 3, policy=lambda _, action=action: action)


def test_a_bare_torch_module_and_the_old_interface_are_explained():
    import torch

    with pytest.raises(sm.InputError, match="torch module"):
        sm.collect("CartPole-v1", 3, policy=torch.nn.Linear(4, 2))
    old = Counter(3)
    old.step = lambda _: (old.count, 1.0, False, {})
    with pytest.raises(sm.InputError, match=r"step of .* old Gym"):
        sm.collect(old, 3)
    old.reset = lambda **_: old.count
    with pytest.raises(sm.InputError, match=r"reset of .* old Gym"):
        sm.collect(old, 3)


def test_parts_that_would_share_a_name_are_refused():
    with pytest.raises(sm.InputError, match="share a path"):
        sm.Buffer({"a/b": np.zeros(3), "a": {"b": np.ones(3)}})


def test_an_asynchronous_atari_vector_is_refused():
    from ale_py.vector_env import AtariVectorEnv

    with pytest.raises(sm.InputError, match="without batch_size"):
        sm.collect(AtariVectorEnv("pong", 2, batch_size=1, num_threads=1), 5)
