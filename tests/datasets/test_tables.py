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
