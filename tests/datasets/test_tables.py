"""One table of steps, as pandas and people save it, must come back as the same buffer."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

import statemetric as sm

pytestmark = [
    pytest.mark.usefixtures("_either_place"),
    pytest.mark.filterwarnings("ignore::statemetric.Notice"),
]
OBS = np.arange(60).reshape(5, 12) / 4
STEPS = pd.DataFrame(
    {
        "episode": ["b", "b", "b", "a", "a"],
        "t": [0, 1, 2, 0, 1],
        "action": [1, 2, 0, 1, 1],
        "reward": [0.5, 1, 1.5, 2, 2.5],
        "terminated": [False, False, True, False, False],
        "factor_shape": ["heart"] * 3 + ["square"] * 2,
        **{"action_logp": -1.0, "image_id": 7, "state_value": 0.5, "ep_len": [3, 3, 3, 2, 2]},
    }
)
WIDE = STEPS.assign(**{f"obs_{i}": OBS[:, i] for i in sorted(range(12), key=str)})
NESTED = STEPS.assign(observation=list(OBS))


def check(buffer):
    assert_array_equal(buffer.observations[:], OBS[[0, 1, 2, 2, 3, 4]])
    assert buffer.steps_left.tolist() == [3, 2, 1, 0, 1, 0]
    assert (buffer.actions.tolist(), buffer.actions.dtype.kind) == ([1, 2, 0, 0, 1, 1], "i")
    assert buffer.rewards.tolist() == [0.5, 1, 1.5, 0, 2, 2.5]
    assert buffer.terminations.tolist() == [0, 0, 1, 0, 0, 0]
    assert buffer.states is None
    assert (buffer.factor_names, buffer.factor_words) == (("shape",), (("heart", "square"),))


@pytest.mark.parametrize("frame", [WIDE, NESTED])
def test_a_frame_as_an_object_parquet_or_csv(tmp_path, frame):
    frame.to_parquet(tmp_path / "a.parquet", row_group_size=2)
    frame.to_csv(tmp_path / "a.csv")
    for source in (
        *(frame, frame.set_index(["episode", "t"]), frame.iloc[[2, 4, 0, 3, 1]]),
        *(pa.table(frame), tmp_path / "a.parquet", tmp_path / "a.csv"),
    ):
        check(sm.load_buffer(source))


def test_a_csv_as_a_spreadsheet_saves_it(tmp_path):
    titled = WIDE.rename(columns=lambda name: name.replace("_", " ").upper())
    text = titled.rename(columns={"FACTOR SHAPE": "Factor shape"}).to_csv(sep=";", decimal=",")
    (tmp_path / "a.csv").write_text(f"Observations of run 3\n\n{text}", "utf-8-sig", newline="\r\n")
    check(sm.load_buffer(tmp_path / "a.csv"))


def test_a_folder_with_a_table_for_each_episode(tmp_path):
    for number, (_, rows) in enumerate(NESTED.groupby("episode", sort=False), 9):
        rows.drop(columns=["episode", "t"]).to_parquet(tmp_path / f"{number}.parquet")
    check(sm.load_buffer(tmp_path))


def test_final_observations_have_empty_cells(tmp_path):
    (tmp_path / "a.csv").write_text(
        "ep,state,action,reward,done\n0,4,1,0,no\n0,5,0,1,yes\n0,6,,,\n1,4,1,2,no\n1,5,,,\n"
    )
    for source in (
        tmp_path / "a.csv",
        pd.read_csv(tmp_path / "a.csv", true_values=["yes"], false_values=["no"]),
    ):
        buffer = sm.load_buffer(source)
        assert buffer.observations[:].tolist() == [4, 5, 6, 4, 5]
        assert buffer.rewards[buffer.steps_left > 0].tolist() == [0, 1, 2]
        assert buffer.terminations.tolist() == [0, 1, 0, 0, 0]


def test_cells_that_hold_images_or_dicts(tmp_path):
    images = np.arange(60, dtype=np.uint8).reshape(5, 2, 2, 3)
    cells = [{"image": image.tolist(), "x": 1.5} for image in images]
    (frame := STEPS[["episode"]].assign(obs=cells)).to_parquet(tmp_path / "a.parquet")
    flat = pd.DataFrame({"obs/image": images.tolist(), "obs/x": 1.5})
    flat.to_parquet(tmp_path / "b.parquet")
    for source in (frame, flat, tmp_path / "a.parquet", tmp_path / "b.parquet"):
        assert_array_equal(sm.load_buffer(source).observations[:]["image"], images)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("episode,x,y\n0,1,2\n", "no column of observations"),
        ("episode,obs_0,obs_1\n0,1,2\n0,3,\n", "line 3, column obs_1: the cell is empty"),
        ("episode,obs\n0,[1 2]\n0,[3]\n", "line 3: obs lacks some of its 2 numbers"),
        ("episode,obs\n0,[1 ... 2]\n", "line 2, column obs: '...' is not a number"),
        ("episode,obs,reward,Reward\n0,1,2,3\n", "Both reward and Reward mean rewards"),
        ("episode,obs\n0,1\n,2\n", "row 1 has no episode id"),
    ],
)
def test_a_bad_table_is_refused(tmp_path, text, cause):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(sm.InputError, match=cause):
        sm.load_buffer(tmp_path / "a.csv")


@pytest.mark.parametrize("cells", [[[1.0, 2], [3.0]], ["a.png", "b.png"]])
def test_observations_that_are_ragged_or_text_are_refused(tmp_path, cells):
    (frame := pd.DataFrame({"episode": 0, "obs": cells})).to_parquet(tmp_path / "a.parquet")
    for source in (frame, tmp_path / "a.parquet"):
        with pytest.raises(sm.InputError, match="observations"):
            sm.load_buffer(source)


LINE = pd.DataFrame({"episode": 0, "obs_0": [0.1, 1.1, 2.1], "obs_1": 0.5, "action": 1})
LINE = LINE.assign(next_obs_0=[1.1, 2.1, 3.1], next_obs_1=0.5, reward=[1, 2, 3])


@pytest.mark.parametrize(
    "frame",
    [
        LINE.rename(columns={"next_obs_0": "obs_0_next", "next_obs_1": "Obs 1 Next"}),
        LINE.astype({"obs_0": np.float32}),
        LINE.assign(done=[0, 0, 1], **{"TimeLimit.truncated": [None, None, True]}),
    ],
)
def test_three_steps_and_no_termination(frame):
    buffer = sm.load_buffer(frame)
    assert buffer.observations[:] == pytest.approx(np.c_[np.arange(4) + 0.1, [0.5] * 4])
    assert buffer.terminations is None or not buffer.terminations.any()


def test_a_step_after_a_termination_is_not_taken_for_padding():
    with pytest.raises(sm.InputError, match="a flag ends an episode at row 1"):
        sm.load_buffer(LINE.assign(terminated=[0, 1, 0]))
    assert sm.load_buffer(LINE.assign(terminated=[0, 1, 1])).steps_left[0] == 3


@pytest.mark.parametrize("name", ["time", "Timestamp"])
def test_a_clock_orders_an_episodes_rows(tmp_path, name):
    for clock in (WIDE.t / 20, pd.to_datetime(WIDE.t, unit="s", utc=True)):
        frame = WIDE.drop(columns="t").assign(**{name: clock})
        frame.iloc[[2, 0, 1, 4, 3]].to_csv(tmp_path / "a.csv")
        check(sm.load_buffer(tmp_path / "a.csv"))
        check(sm.load_buffer(frame.iloc[[2, 4, 0, 3, 1]]))
    check(sm.load_buffer(frame.assign(**{name: 7})))  # too coarse to tell rows apart
    for clock in ([0, 0.5] * 3, range(6)):
        logs = pd.DataFrame({"episode": [0, 0, 1, 1, 0, 0], name: clock, "obs": range(6)})
        assert sm.load_buffer(logs).steps_left.tolist() == [1, 0] * 3


@pytest.mark.parametrize("shards", [([0, 1], [2, 3, 4]), ([2, 4], [0], [3, 1])])
def test_an_episode_goes_on_across_shards_but_not_across_logs(tmp_path, shards):
    for log in "ab":
        for number, rows in enumerate(shards):
            NESTED.iloc[rows].to_parquet(tmp_path / f"{log}{number}.parquet", index=False)
    check(sm.load_buffer(sorted(tmp_path.glob("a*"))))
    assert sm.load_buffer(tmp_path).steps_left.tolist() == [3, 2, 1, 0, 1, 0] * 2


def test_a_folder_partitioned_by_episode(tmp_path):
    NESTED.assign(episode=[0, 0, 0, 1, 1]).to_parquet(tmp_path, partition_cols=["episode"])
    check(sm.load_buffer(tmp_path))


def test_a_named_action_has_one_code_in_all_tables():
    tables = [pd.DataFrame({"obs": [0, 1], "action": list(names)}) for names in ("rr", "lr")]
    assert sm.load_buffer(tables).actions.tolist() == [1, 1, 0, 1]


def test_a_categorical_of_integers_is_a_categorical_factor():
    room = pd.Categorical([7, 3, 7])
    for buffer in (
        sm.load_buffer(pd.DataFrame({"obs": [0, 1, 2], "factor_room": room})),
        sm.Buffer(np.eye(3), factors=pd.DataFrame({"room": room})),
        sm.Buffer(np.eye(3), factors=room),
    ):
        assert (buffer.factors[:, 0].tolist(), buffer.factor_words) == ([1, 0, 1], (("3", "7"),))
