"""Three episodes, written as each library writes them, must come back as the same steps."""

import contextlib
import pickle
import re
import warnings

import h5py
import numpy as np
import pytest

import statemetric as sm
from statemetric.datasets.arrays import LAYOUTS
from statemetric.sources.buffers import READERS

pytestmark = [
    pytest.mark.usefixtures("_either_place"),
    pytest.mark.filterwarnings("ignore::statemetric.Notice"),
]


class Episode:
    def __init__(self, number, steps, terminated):
        self.seen = (10.0 * number + np.arange(1, steps + 2))[:, None] * [1, -1]
        self.now, self.then = self.seen[:-1], self.seen[1:]
        self.actions, self.rewards = self.now / 100, self.now[:, 0] * 2
        self.done = np.arange(steps) == steps - 1
        self.ended, self.cut = self.done & terminated, self.done & (not terminated)
        self.first = np.arange(steps + 1) == 0


EPISODES = [Episode(0, 3, True), Episode(1, 4, False), Episode(2, 2, True)]
STEPS = [
    (now, then, now / 100, 2 * now, ended)
    for e in EPISODES
    for now, then, ended in zip(e.now[:, 0], e.then[:, 0], e.ended, strict=True)
]
# With no next observations, an ending leads to a copy of its own, and a time-out is lost.
WITHOUT_OUTCOMES = [(s[0], s[0] if s[4] else s[1], *s[2:]) for s in STEPS if s[0] != 14]


def steps_in(buffer, part=None):
    seen = np.asarray(buffer.observations)
    seen = (seen[part] if part else seen)[:, 0]
    rewards = buffer.rewards
    return [
        (seen[i], seen[i + 1], buffer.actions[i, 0], rewards[i], buffer.terminations[i])
        for i in np.flatnonzero(buffer.steps_left)
    ]


def flat(**names):
    return {key: np.concatenate([getattr(e, n) for e in EPISODES]) for key, n in names.items()}


def late(column):
    return np.concatenate([np.zeros_like(column[:1]), column])


def padded(column):
    return np.roll(late(column), -1, 0)


def hdf5(path, arrays, **attributes):
    with h5py.File(path, "w") as file:
        file.update(arrays)
        file.attrs.update(attributes)
    return path


def folder_of(path, episodes, name="20300101T000000_{}_9.npz"):
    for number, arrays in enumerate(episodes, 9):  # 9 comes before 10
        np.savez_compressed(path / name.format(number), **arrays)
    return path


D4RL = flat(
    observations="now", actions="actions", rewards="rewards", terminals="ended", timeouts="cut"
)


@pytest.mark.parametrize(
    "names",
    [
        "observations actions rewards next_observations terminals timeouts",
        "obs act rew obs_next terminated truncated",
        "observation action reward next_observation terminal timeout",
    ],
)
def test_transitions_under_their_usual_names(tmp_path, names):
    columns = ("now", "actions", "rewards", "then", "ended", "cut")
    arrays = flat(**dict(zip(names.split(), columns, strict=True)))
    np.savez(tmp_path / "a.npz", **arrays)
    for source in (arrays, tmp_path / "a.npz", hdf5(tmp_path / "a.h5", arrays)):
        with warnings.catch_warnings(action="error"):
            assert steps_in(sm.load_buffer(source)) == STEPS


def test_done_is_no_ending_where_a_timeout_is_marked():
    arrays = flat(obs="now", action="actions", reward="rewards", done="done", timeouts="cut")
    assert steps_in(sm.load_buffer(arrays)) == WITHOUT_OUTCOMES


def test_a_reset_that_no_flag_marks_still_ends_an_episode_but_nan_does_not():
    arrays = flat(obs="now", next_obs="then")
    arrays["obs"][:, 1] = arrays["next_obs"][:, 1] = np.nan
    assert np.flatnonzero(sm.load_buffer(arrays).episode_starts).tolist() == [0, 4, 9]


def test_d4rl_keeps_its_endings_and_names_what_it_loses(tmp_path):
    extra = {"infos/qpos": np.zeros(9), "labels": np.arange(9), "lost": h5py.SoftLink("/none")}
    with pytest.warns(sm.Notice) as heard:
        buffer = sm.load_buffer(hdf5(tmp_path / "a.hdf5", D4RL | extra))
    said = " ".join(str(warning.message) for warning in heard)
    assert re.search(r"terminates \(2 in all.*truncated.*\(1 in all.*used: infos/qpos, lost", said)
    assert steps_in(buffer) == WITHOUT_OUTCOMES
    assert buffer.factors[:, 0].tolist() == [0, 1, 2, 2, 3, 4, 5, 6, 7, 8, 8]


def test_a_reward_paid_only_on_the_ending_step_gives_the_right_distance():
    cell = np.tile(np.arange(5), 30)
    arrays = {"obs": np.eye(5)[cell], "actions": cell * 0, "rewards": cell // 4, "dones": cell == 4}
    distances = sm.learn_metric(sm.load_buffer(arrays)).distances(np.eye(5))
    assert distances[3, 4] == pytest.approx(0.1 + 0.9 * 0.1, abs=1e-4)


def test_d3rlpy_in_each_of_its_formats(tmp_path):
    second = {"num_episodes": 3, "version": "2.1", "columns": ["observations"]}
    for i, e in enumerate(EPISODES):
        second |= {f"observations_{i}_0": e.now, f"observations_{i}_1": e.now[:, :1]}
        second |= {f"actions_{i}": e.actions, f"rewards_{i}": e.rewards[:, None]}
        second[f"terminated_{i}"] = e.ended.any()
    assert steps_in(sm.load_buffer(hdf5(tmp_path / "2.h5", second)), "0") == WITHOUT_OUTCOMES
    first = flat(observations="now", actions="actions", rewards="rewards", terminals="ended")
    first |= flat(episode_terminals="done") | {"discrete_action": False}
    with pytest.warns(sm.Notice, match="one row late"):
        assert steps_in(sm.load_buffer(hdf5(tmp_path / "x.h5", first))) == WITHOUT_OUTCOMES
    first["version"] = "1.0"
    assert steps_in(sm.load_buffer(hdf5(tmp_path / "1.h5", first))) == WITHOUT_OUTCOMES
    old = flat(observations="seen") | {"discrete_action": False, "create_mask": False}
    for key, name, shift in (
        ("actions", "actions", padded),
        ("rewards", "rewards", late),
        ("terminals", "ended", late),
        ("episode_terminals", "done", late),
    ):
        old[key] = np.concatenate([shift(getattr(e, name)) for e in EPISODES])
    assert steps_in(sm.load_buffer(hdf5(tmp_path / "0.h5", old))) == STEPS


def test_imitation_as_a_file_and_as_trajectories(tmp_path):
    arrays = flat(obs="seen", acts="actions", rews="rewards")
    arrays |= {"terminal": [True, False, True], "infos": np.array([{}] * 9)}
    np.savez(tmp_path / "a.npz", indices=[3, 7], **arrays)
    with pytest.warns(sm.Notice, match="Not used: infos"):
        assert steps_in(sm.load_buffer(tmp_path / "a.npz")) == STEPS
    with pytest.raises(sm.InputError, match="indices must rise"):
        sm.load_buffer(arrays | {"indices": [7, 3]})
    trajectories = [
        {"obs": e.seen, "acts": e.actions, "rews": e.rewards, "terminal": e.ended.any()}
        for e in EPISODES
    ]
    assert steps_in(sm.load_buffer(trajectories)) == STEPS


def test_robomimic_whose_demonstrations_go_on_after_a_success(tmp_path):
    arrays = {"mask/train": [b"demo_2"]}
    for i, e in zip((2, 10, 11), EPISODES, strict=True):
        demo = {"obs/hand": e.now, "next_obs/hand": e.then, "obs/cube": e.now[:, 0]}
        demo |= {"next_obs/cube": e.then[:, 0], "actions": e.actions, "rewards": e.rewards}
        demo |= {"dones": (e.ended | (e.now[:, 0] == 2)).astype(int), "states": e.now}
        arrays |= {f"data/demo_{i}/{key}": array for key, array in demo.items()}
    with pytest.warns(sm.Notice, match="Not used: mask/train, states"):
        buffer = sm.load_buffer(hdf5(tmp_path / "a.hdf5", arrays))
    assert steps_in(buffer, "hand") == [(*s[:4], s[4] or s[0] == 2) for s in STEPS]
    assert steps_in(pickle.loads(pickle.dumps(buffer)), "hand") == steps_in(buffer, "hand")


def test_tianshou_rings_that_wrapped_around_or_are_not_full(tmp_path):
    names = {"obs": "now", "obs_next": "then", "act": "actions", "rew": "rewards"}
    arrays = flat(**names, terminated="ended", truncated="cut", done="done")
    ring = {f"_meta/{key}": np.roll(a, 2, 0) for key, a in arrays.items()} | {"last_index": [1]}
    path = hdf5(tmp_path / "one.h5", ring, maxsize=9, _size=9, _insertion_idx=2)
    assert steps_in(sm.load_buffer(path)) == STEPS
    places = [6, 0, 1, 2, 3, 4, 5, 7, 8, *[0] * 5]
    rings = {f"_meta/{key}": a[places] for key, a in arrays.items()}
    rings |= {"_offset": [0, 7], "_lengths": [7, 2], "last_index": [0, 8]}
    assert steps_in(sm.load_buffer(hdf5(tmp_path / "two.h5", rings, maxsize=14, _size=0))) == STEPS


def stored_late(e, **observed):
    return observed | {"action": late(e.actions), "reward": late(e.rewards)}


def test_drq_and_exorl_folders(tmp_path):
    episodes = [
        stored_late(e, observation=e.seen, physics=e.seen, discount=1.0 - late(e.ended)[:, None])
        for e in EPISODES
    ]
    (tmp_path / "notes.txt").touch()
    with pytest.warns(sm.Notice) as heard:
        assert steps_in(sm.load_buffer(folder_of(tmp_path, episodes))) == STEPS
    assert all(name in str([str(w.message) for w in heard]) for name in ("physics", "notes.txt"))
    assert steps_in(sm.load_buffer(episodes[0])) == STEPS[:3]


@pytest.mark.parametrize("version", [1, 2])
def test_dreamer_folders(tmp_path, version):
    def flags(e):
        if version == 1:
            return {"discount": 1.0 - late(e.ended)}
        return {"is_first": e.first, "is_last": late(e.done), "is_terminal": late(e.ended)}

    episodes = [
        stored_late(e, image=e.seen, height=e.seen[:, 0], log_x=e.seen, **flags(e))
        for e in EPISODES
    ]
    buffer = sm.load_buffer(folder_of(tmp_path, episodes))
    assert steps_in(buffer, "image") == STEPS
    assert buffer.observations.dtype.names == ("height", "image")


def test_dreamer_3_chunks_whose_actions_are_on_time_and_rewards_late(tmp_path):
    stream = flat(image="seen", is_first="first")
    for key, name, shift in (
        ("action", "actions", padded),
        ("reward", "rewards", late),
        ("is_terminal", "ended", late),
    ):
        stream[key] = np.concatenate([shift(getattr(e, name)) for e in EPISODES])
    # The last chunk is not full, and the second was once saved before it was.
    for name, first in (("1-z-y-5", 0), ("2-y-0-2", 5), ("2-y-x-5", 5), ("3-x-0-2", 10)):
        chunk = {key: np.roll(a, -first, 0)[:5] for key, a in stream.items()}
        np.savez_compressed(tmp_path / f"20300101T000000F{name}.npz", **chunk)
    assert steps_in(sm.load_buffer(tmp_path)) == STEPS


def test_a_folder_of_saved_buffers_or_of_episodes_with_a_last_observation(tmp_path):
    episodes = [
        {"obs": e.seen, "actions": e.actions, "rewards": e.rewards, "terminated": e.ended}
        for e in EPISODES
    ]
    assert steps_in(sm.load_buffer(folder_of(tmp_path, episodes, "{}.npz"))) == STEPS
    for path in list(tmp_path.iterdir()):
        sm.load_buffer(path).save(path)
    assert steps_in(sm.load_buffer(tmp_path)) == STEPS


def test_where_rewards_could_be_off_by_a_row_nothing_is_guessed(tmp_path):
    unmarked = [stored_late(e, obs=e.seen) for e in EPISODES]
    marked = [stored_late(e, obs=e.seen, done=late(e.ended)) for e in EPISODES]
    for episodes in (unmarked, marked):
        with pytest.raises(sm.InputError, match=r'begins with an action of zeros.*"delayed"'):
            sm.load_buffer(episodes)
    assert steps_in(sm.load_buffer(marked, format="delayed")) == STEPS
    assert sm.load_buffer(unmarked, format="transitions").rewards[:2].tolist() == [0, 2]
    e = EPISODES[0]
    rlds = {"observation": e.seen, "action": padded(e.actions), "reward": padded(e.rewards)}
    with pytest.raises(sm.InputError, match="unclear which row"):
        sm.load_buffer(rlds := rlds | {"is_first": e.first, "discount": np.ones(4)})
    assert steps_in(sm.load_buffer(rlds | {"is_terminal": late(e.ended)}, "rlds")) == STEPS[:3]


def test_a_setting_that_bears_the_name_of_a_column_is_only_named():
    with pytest.warns(sm.Notice, match="Not used: reward, timeout"):
        sm.load_buffer({"observations": np.eye(3), "timeout": 1000, "reward": "sparse"})


def test_a_reward_that_only_last_rows_have_is_kept_as_a_termination():
    arrays = {"obs": np.eye(3), "episode_starts": [1, 0, 0], "rewards": [0, 0, 1]}
    with pytest.warns(sm.Notice, match="read as terminations"):
        buffer = sm.load_buffer(arrays)
    assert buffer.rewards.tolist() == buffer.terminations.tolist() == [0, 0, 1, 0]
    assert len(sm.load_buffer(arrays, format="buffer")) == 3


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"actions": np.zeros(4)}, r"b\.npz: actions has shape \(4,\), but there are 5"),
        ({"dones": np.zeros((5, 2))}, "one true or false value per row"),
        ({"rewards": np.zeros(4), "dones": [0, 1, 0, 1]}, "ends several episodes"),
        ({"next_obs": np.eye(5)[:, :2]}, "next_observations has shape"),
        ({"rewards": np.array([{}] * 5)}, "rewards holds pickled"),
        ({"observations": np.array([{}] * 5)}, "observations holds pickled"),
        ({"observations": np.float64(1)}, "one observation per row"),
        ({"observations": np.zeros((0, 3))}, "empty"),
        ({"observations": np.zeros((5, 0))}, "empty"),
        ({"observations": np.array(["a", "b"])}, "not numbers"),
        ({"format_version": 9}, "Upgrade"),
        ({"format_version": 1, "categories": "{bad"}, "categories is damaged"),
        ({"format_version": 1, "categories": "[1]"}, "categories is damaged"),
        ({"format_version": 1, "categories": '{"": "x"}'}, "whole number"),
        ({"observations": np.uint8(range(5)), "categories": '{"": 2}'}, "from 0 to 1"),
        ({"factors": np.zeros((5, 2)), "factor_names": ["a"]}, "each of the 2 factors"),
        ({"factors": np.zeros((5, 1)), "factor_words": "[3]"}, "factor_words"),
        ({"factors": np.full((5, 1), 2), "factor_words": '[["a"]]'}, "factor_words"),
    ],
)
def test_a_bad_array_is_named(tmp_path, arrays, cause):
    np.savez(tmp_path / "b.npz", **{"observations": np.eye(5)} | arrays)
    with pytest.raises(sm.InputError, match=cause):
        sm.load_buffer(tmp_path / "b.npz")


def test_an_episode_that_differs_from_the_first_is_named(tmp_path):
    folder_of(tmp_path, [{"obs": np.eye(3)}, {"obs": np.eye(4)}], "{}.npz")
    with pytest.raises(sm.InputError, match=r"10\.npz: the rows of observations are \(4,\)"):
        sm.load_buffer(tmp_path)


def test_a_file_cut_short_or_with_a_byte_changed_loads_or_is_refused(tmp_path):
    np.savez_compressed(tmp_path / "a.npz", **D4RL)
    whole, rng = (tmp_path / "a.npz").read_bytes(), np.random.default_rng(0)
    for at in rng.integers(len(whole), size=60):
        (tmp_path / "b.npz").write_bytes(whole[:at])
        with pytest.raises(sm.InputError, match=r"b\.npz"):
            sm.load_buffer(tmp_path / "b.npz")
        (tmp_path / "b.npz").write_bytes(whole[:at] + rng.bytes(1) + whole[at + 1 :])
        with contextlib.suppress(sm.InputError):
            sm.load_buffer(tmp_path / "b.npz")


def drq(episode):
    return {
        "observation": episode.seen,
        "action": late(episode.actions),
        "reward": late(episode.rewards),
        "discount": 1.0 - late(episode.ended),
    }


def test_drq_episodes_in_one_file_are_told_apart_or_refused():
    arrays = {key: np.concatenate([drq(e)[key] for e in EPISODES]) for key in drq(EPISODES[0])}
    kinds = np.concatenate([1 - e.first + late(e.done) for e in EPISODES])
    assert steps_in(sm.load_buffer(arrays | {"step_type": kinds})) == STEPS
    assert steps_in(sm.load_buffer(arrays)) == STEPS
    uneven = arrays | {"discount": np.ones(12)}  # no one time limit explains these lengths
    with pytest.raises(sm.InputError, match="row 4 has an action and a reward of zeros"):
        sm.load_buffer(uneven)
    assert sm.load_buffer(uneven, format="drq-v2").episode_starts.sum() == 1
    with pytest.raises(sm.InputError, match="unclear which row"):
        sm.load_buffer(drq(EPISODES[0]) | {"action": padded(EPISODES[0].actions)})


def test_crafter_whose_discount_tells_a_death_from_a_time_out():
    episodes = [drq(e) | {"done": late(e.done), "achievement_eat_cow": e.first} for e in EPISODES]
    for episode in episodes:
        episode["image"], episode["discount"][0] = episode.pop("observation"), 0
    assert steps_in(sm.load_buffer(episodes)) == STEPS


@pytest.mark.parametrize("rewards", [[1.0, 2, 3, 0], [0.0, 0, 1, 0]])
def test_rlds_is_refused_even_if_its_first_action_happens_to_be_0(rewards):
    e = EPISODES[0]
    arrays = {"observation": e.seen, "action": [0, 1, 1, 0], "is_first": e.first}
    with pytest.raises(sm.InputError, match="unclear which row"):
        sm.load_buffer(arrays | {"reward": rewards})
    assert sm.load_buffer(arrays | {"reward": [0, 0, 0, 1]}).rewards.tolist() == [0, 0, 1, 0]


def test_masks_and_plural_flags_tell_endings_from_time_outs():
    steps = flat(actions="actions", rewards="rewards")
    going = 1.0 - flat(ended="ended")["ended"]
    for arrays in (
        flat(observations="now", next_observations="then", dones="done") | {"masks": going},
        flat(state="now", next_state="then") | {"not_done": going[:, None]},
        flat(obs="now", new_obs="then", terminateds="ended", truncateds="cut"),
    ):
        assert steps_in(sm.load_buffer(arrays | steps)) == STEPS


def test_a_group_or_a_listed_file_for_each_episode(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        for number, e in zip((1, 2, 10), EPISODES, strict=True):
            arrays = {"obs": e.seen, "actions": e.actions, "rewards": e.rewards}
            file.update(
                {f"traj_{number}/{k}": a for k, a in (arrays | {"terminated": e.ended}).items()}
            )
            np.savez(tmp_path / f"{20 - number}.npz", **drq(e))
    assert steps_in(sm.load_buffer(tmp_path / "a.h5")) == STEPS
    assert steps_in(sm.load_buffer([tmp_path / f"{n}.npz" for n in (19, 18, 10)])) == STEPS


def test_rounding_ends_no_episode_and_shuffled_rows_are_named():
    arrays = {key: a + 0.1 for key, a in flat(obs="now", next_obs="then").items()}
    rounded = arrays | {"next_obs": arrays["next_obs"].astype(np.float32)}
    assert sm.load_buffer(rounded).episode_starts.sum() == len(EPISODES)
    with pytest.warns(sm.Notice, match="8 of 9 steps do not lead to the next row"):
        sm.load_buffer({key: a[::-1] for key, a in arrays.items()})


def test_rows_of_several_environments_are_not_taken_for_one():
    arrays = {"obs": np.ones((5, 3, 2)), "next_obs": np.ones((5, 3, 2)), "rewards": np.ones((5, 3))}
    with pytest.raises(sm.InputError, match="several environments"):
        sm.load_buffer(arrays)
    with pytest.raises(sm.InputError, match="several environments"):
        sm.load_buffer(arrays | {"dones": np.zeros((5, 3))})


def test_a_list_may_mix_files_and_dicts(tmp_path):
    np.savez(tmp_path / "a.npz", **drq(EPISODES[1]))
    assert (
        steps_in(sm.load_buffer([drq(EPISODES[0]), tmp_path / "a.npz", drq(EPISODES[2])])) == STEPS
    )


def test_each_format_has_a_name_of_its_own():
    names = [*(n for r in READERS[:-1] for n in r.FORMATS), *(layout.name for layout in LAYOUTS)]
    assert len(set(names)) == len(names)


def test_a_d3rlpy_file_that_lacks_episodes_is_refused():
    with pytest.raises(sm.InputError, match="num_episodes is 2, but 1"):
        sm.load_buffer({"num_episodes": 2, "observations_0": EPISODES[0].now})


WHOLE = flat(obs="now", actions="actions", rewards="rewards", terminals="ended")
IDS, TIME = np.repeat([7, 3, 5], [3, 4, 2]), np.array([0, 1, 2, 0, 1, 2, 3, 0, 1])


@pytest.mark.parametrize(
    "marker",
    [
        {"episode_id": IDS},
        {"traj_id": np.char.add("run ", IDS.astype(str))},
        {"timestep": TIME},
        {"episode_starts": TIME == 0},
        {"episode_starts": [0, 3, 7]},
        {"episode_lengths": [3, 4, 2]},
        {"episode_ends": [3, 7, 9]},
        {"episode_ends": [2, 6, 8]},
        {"episode_ends": np.roll(TIME == 0, -1)},
        {"episode_offsets": [0, 3, 7, 9], "episode": IDS, "t": TIME},
    ],
)
def test_whatever_marks_episodes_counts(marker):
    assert steps_in(sm.load_buffer(WHOLE | marker)) == WITHOUT_OUTCOMES
    assert steps_in(sm.load_buffer(WHOLE | marker | flat(next_obs="then"))) == STEPS


@pytest.mark.parametrize(
    ("markers", "cause"),
    [
        ({"episode_lengths": [3, 4, 3]}, "do not divide the 9 rows"),
        ({"episode_ends": [7, 3, 9]}, "do not divide the 9 rows"),
        ({"episode_id": IDS, "episode_lengths": [3, 3, 3]}, "disagree on whether row 6"),
        ({"episode_id": np.arange(9) // 5}, "a flag ends an episode at row 2"),
        ({"episode_starts": np.arange(9) == 0}, "a flag ends an episode at row 2"),
        ({"episode_id": np.where(IDS == 3, np.nan, IDS)}, "row 3 has no episode id"),
        ({"dones": np.zeros(9)}, "row 2 terminates an episode, but its dones"),
        ({"episode_id": IDS, "next_obs": WHOLE["obs"] + 7}, "next observation of row 0 is not"),
        ({"episode_id": IDS * 0, "t": np.arange(9) // 2}, "same episode id and step"),
    ],
)
def test_markers_that_contradict_each_other_are_refused(markers, cause):
    with pytest.raises(sm.InputError, match=cause):
        sm.load_buffer(WHOLE | markers)


@pytest.mark.parametrize("ids", [{"episode": IDS}, {"episode": IDS * 0, "env_id": IDS, "t": TIME}])
def test_environments_that_took_turns_are_untangled(ids):
    turns = TIME.argsort(kind="stable")
    arrays = {key: column[turns] for key, column in (WHOLE | ids).items()}
    buffer = sm.load_buffer(arrays | {"factors": {"x": arrays["obs"][:, 0]}})
    assert steps_in(buffer) == WITHOUT_OUTCOMES
    assert buffer.factors[:, 0].tolist() == buffer.observations[:][:, 0].tolist()


@pytest.mark.parametrize("shift", [padded, late])
def test_episode_starts_with_final_observations_whichever_row_has_the_flag(shift):
    arrays = flat(obs="seen", episode_starts="first")
    for key, name, move in (("act", "actions", padded), ("rew", "rewards", padded)):
        arrays[key] = np.concatenate([move(getattr(e, name)) for e in EPISODES])
    arrays["terminated"] = np.concatenate([shift(e.ended) for e in EPISODES])
    assert steps_in(sm.load_buffer(arrays)) == STEPS


def test_episode_files_without_flags_keep_their_steps():
    buffer = sm.load_buffer([{"obs": e.now, "act": e.actions, "rew": e.rewards} for e in EPISODES])
    assert buffer.rewards.tolist() == WHOLE["rewards"].tolist()
    assert buffer.steps_left.tolist() == [2, 1, 0, 3, 2, 1, 0, 1, 0]


def test_factors_beside_next_observations_belong_to_their_rows():
    arrays = WHOLE | flat(next_obs="then", factors="now")
    with pytest.warns(sm.Notice, match="3 final observations have no factors"):
        some = sm.load_buffer(arrays)
    whole = sm.load_buffer(arrays | flat(next_factors="then"))
    assert (steps_in(some), steps_in(whole)) == (WITHOUT_OUTCOMES, STEPS)
    for buffer in (some, whole):
        assert buffer.factors.tolist() == buffer.observations[:].tolist()
    cell = np.array([0, 1, 2, 1, 2, 0])  # on a ring, so each final observation was seen before
    ring = {"obs": np.eye(3)[cell], "next_obs": np.eye(3)[(cell + 1) % 3], "states": cell}
    assert sm.load_buffer(ring).states.tolist() == [0, 1, 2, 0, 1, 2, 0, 1]


def test_ogbench_as_stored_and_as_its_loader_gives_it(tmp_path):
    stored = flat(observations="seen")
    stored["actions"] = stored["observations"] / 100
    last = stored["terminals"] = np.roll(flat(first="first")["first"], -1)
    np.savez(tmp_path / "powderworld-easy-play-v0.npz", **stored)
    regular = flat(
        observations="now", actions="actions", next_observations="then", terminals="done"
    )
    compact = stored | {"valids": 1.0 - last, "terminals": last | np.roll(last, -1)}
    for buffer in (
        sm.load_buffer(tmp_path / "powderworld-easy-play-v0.npz"),
        sm.load_buffer(stored, format="OGBench"),
        sm.load_buffer(regular | {"qpos": regular["observations"]}),
        sm.load_buffer(compact),
        with_state := sm.load_buffer(stored | {"qpos": stored["observations"]}),
    ):
        assert buffer.observations[:].tolist() == stored["observations"].tolist()
        assert buffer.steps_left.tolist() == [3, 2, 1, 0, 4, 3, 2, 1, 0, 2, 1, 0]
        assert buffer.terminations is None
    assert with_state.factor_names == ("qpos[0]", "qpos[1]")
    task = flat(rewards="rewards") | {"masks": 1.0 - WHOLE["terminals"]}
    assert steps_in(sm.load_buffer(regular | task)) == STEPS


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("zip", "Choose from: .*lerobot"),
        ("torchrl", "not the format torchrl. Give another format"),
        ("sb3", "not of the format"),
    ],
)
def test_a_format_that_does_not_fit_is_refused(name, cause):
    with pytest.raises(sm.InputError, match=cause):
        sm.load_buffer(WHOLE, format=name)


def test_logs_that_were_joined_may_reuse_their_ids():
    buffer = sm.load_buffer({"obs": np.eye(9), "episode": np.where(IDS == 5, 7, IDS)})
    assert np.flatnonzero(buffer.episode_starts).tolist() == [0, 3, 7]


def test_diffusion_policys_ends_are_exclusive():
    store = {"data/state": np.eye(6), "meta/episode_ends": [2, 6]}
    assert np.flatnonzero(sm.load_buffer(store).episode_starts).tolist() == [0, 2]
    with pytest.raises(sm.InputError, match="do not divide the 6 rows"):
        sm.load_buffer(store | {"meta/episode_ends": [2, 5]})


def test_our_own_format_is_suggested_only_for_arrays_that_may_have_it():
    starts = {"episode_starts": np.arange(9) == 0}
    for more in (starts, starts | flat(next_obs="then"), {"episode_id": IDS * 0}):
        with pytest.raises(sm.InputError) as refusal:
            sm.load_buffer(WHOLE | more)
        assert ('format="buffer"' in str(refusal.value)) == (more is starts)
