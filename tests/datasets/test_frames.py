import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

import statemetric as sm

pytestmark = pytest.mark.usefixtures("_either_place")


def episode(folder, *images, suffix=".png"):
    (folder / "0").mkdir()
    for step, image in enumerate(images):
        image.save(folder / "0" / f"{step}{suffix}")
    return folder


@pytest.mark.filterwarnings("error")
def test_frames_come_in_natural_order(tmp_path):
    for number in (2, 10):
        (folder := tmp_path / f"ep{number}").mkdir()
        (folder / "._1.png").write_text("left by a Mac")
        (folder / "Thumbs.db").write_text("left by Windows")
        for step in (1, 2, 10):
            Image.new("L", (16, 14), 10 * number + step).save(folder / f"{step}.PNG")
    buffer = sm.load_buffer(tmp_path)
    assert buffer.observations[:][:, 0, 0].tolist() == [21, 22, 30, 101, 102, 110]
    assert buffer.steps_left.tolist() == [2, 1, 0, 2, 1, 0]
    Image.new("L", (3, 3)).save(tmp_path / "ep10" / "11.png")
    with pytest.raises(sm.InputError, match=r"11\.png has shape"):
        sm.load_buffer(tmp_path)


@pytest.mark.parametrize(("mode", "kind"), [("I;16B", ">u2"), ("I;16", "<u2"), ("F", "f4")])
def test_deep_grey_keeps_every_value_after_a_frame_of_bytes(tmp_path, mode, kind):
    depth = np.arange(300, 60000, 2000)[:20].reshape(4, 5).astype(kind)
    images = Image.new("L", (5, 4)), Image.frombytes(mode, (5, 4), depth.tobytes())
    assert_array_equal(
        sm.load_buffer(episode(tmp_path, *images, suffix=".tif")).observations[1], depth
    )


def test_a_grey_first_frame_does_not_take_the_colour_from_the_rest(tmp_path):
    episode(tmp_path, Image.new("L", (5, 4), 7), Image.new("RGB", (5, 4), (1, 2, 3)))
    assert sm.load_buffer(tmp_path).observations[:][:, 0, 0].tolist() == [[7, 7, 7], [1, 2, 3]]


@pytest.mark.parametrize("suffix", [".gif", ".tif", ".png"])
def test_each_animation_is_an_episode(tmp_path, suffix):
    for number in (1, 2):
        first, *rest = (Image.new("RGB", (5, 4), (number, 9 * t, 3)) for t in range(3))
        first.save(tmp_path / f"{number}{suffix}", save_all=True, append_images=rest)
    with pytest.warns(sm.Notice, match="several frames"):
        buffer, alone = sm.load_buffer(tmp_path), sm.load_buffer(tmp_path / f"2{suffix}")
    assert buffer.steps_left.tolist() == [2, 1, 0] * 2
    assert buffer.observations[np.array([5, 1])][:, 0, 0].tolist() == [[2, 18, 3], [1, 9, 3]]
    assert_array_equal(alone.observations[:], buffer.observations[3:])


def test_what_is_left_out_or_mixed_is_named(tmp_path):
    episode(tmp_path, *[Image.new("RGBA", (5, 4), (1, 2, 3, 100))] * 2)
    Image.new("RGB", (5, 4)).save(tmp_path / "0" / "depth_0.png")
    (tmp_path / "0" / "actions.csv").touch()
    (tmp_path / "metadata.json").write_text("{}")
    with pytest.warns(sm.Notice) as heard:
        buffer = sm.load_buffer(tmp_path)
    assert buffer.observations[:][:, 0, 0].tolist() == [*[[1, 2, 3, 100]] * 2, [0, 0, 0, 255]]
    assert buffer.steps_left.tolist() == [1, 0, 0]
    said = " ".join(str(warning.message) for warning in heard)
    assert all(words in said for words in ("actions.csv", "metadata.json", "depth_#"))


@pytest.mark.parametrize(
    "names", ["0.05 0.1 0.15 0.2 1.0 10.5", "1.2 1.9 1.10 1.11 2.1", "t0.050 t0.100 t1.000"]
)
@pytest.mark.filterwarnings("ignore::statemetric.Notice")
def test_frames_named_by_time_or_by_two_counters(tmp_path, names):
    for shade, name in enumerate(names.split()):
        Image.new("L", (2, 2), shade).save(tmp_path / f"{name}.png")
    shades = np.asarray(sm.load_buffer(tmp_path).observations)[:, 0, 0]
    assert shades.tolist() == list(range(len(names.split())))


def test_a_flat_folder_is_split_by_its_names_or_refused(tmp_path):
    for folder, name in (("named", "Ep{}_{}.png"), ("bare", "{}_{}.png")):
        (tmp_path / folder).mkdir()
        for number, step in np.ndindex(2, 3):
            Image.new("RGBA", (2, 2), "red").save(tmp_path / folder / name.format(number, step))
    buffer = sm.load_buffer(tmp_path / "named")
    assert (buffer.steps_left.tolist(), buffer.observations.shape) == ([2, 1, 0] * 2, (6, 2, 2, 3))
    with pytest.raises(sm.InputError, match="episode-frames"):
        sm.load_buffer(tmp_path / "bare")
    assert sm.load_buffer(tmp_path / "bare", "episode-frames").episode_starts.sum() == 2
    assert sm.load_buffer(tmp_path / "bare", "frames").episode_starts.sum() == 1
