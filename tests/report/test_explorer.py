import numpy as np
import pytest

import statemetric as sm
from statemetric.report import explorer
from statemetric.report.frames import Frames, compressed
from statemetric.report.page import render
from statemetric.report.saliency import occlusion_saliency, shared_with
from statemetric.scores.truth import ground_truth


def two_dots():
    """One in the upper half, at one of three places, and one anywhere in the lower half."""
    rng, frames = np.random.default_rng(0), np.zeros((60, 24, 24), np.uint8)
    frames[np.arange(60), 3, 4 + 8 * (np.arange(60) % 3)] = 255
    frames[np.arange(60), *rng.integers((16, 0), 24, (60, 2)).T] = 255
    return frames


def test_saliency_is_where_the_encoder_looks():
    buffer = sm.Buffer({"camera": two_dots(), "speed": np.ones((60, 2))})
    frames = Frames.of(buffer)
    heat = occlusion_saliency(lambda rows: rows.observations["camera"][:, 3], frames, 1)
    assert heat[3, 12] == 1
    assert not heat[8:].any()
    shared = shared_with(frames, 1, np.arange(4, 19, 3))
    assert shared[3, 12] == 1
    assert shared[12:].max() < 0.5


@pytest.mark.parametrize("layout", ["SHWC", "CHW", "floats"])
def test_a_stack_shows_its_newest_frame_in_colour(layout):
    stacks = np.random.default_rng(0).integers(256, size=(4, 2, 16, 16, 3), dtype=np.uint8)
    planes = stacks.transpose(0, 1, 4, 2, 3).reshape(4, 6, 16, 16)
    given = {"SHWC": stacks, "CHW": planes, "floats": planes / 255}[layout]
    shown = Frames.of(sm.Buffer(given)).pictures([2])[0]
    np.testing.assert_allclose(shown, stacks[2, -1], atol=1)


def test_a_long_buffer_is_shown_as_runs_of_steps_whose_paths_do_not_bridge_gaps():
    n = 30_000
    buffer = sm.Buffer(np.zeros((n, 1)), np.arange(n) % 1000 == 0)
    own = explorer.Explorer(ground_truth(n, buffer=buffer))
    assert 1900 < len(own.rows) <= 2000
    paths = own.data()["paths"]
    assert sorted(i for path in paths.values() for i in path if i >= 0) == [*range(len(own.rows))]
    for episode, path in paths.items():
        steps = np.array([path[:-1], path[1:]], int)
        first, second = own.rows[steps[:, (steps >= 0).all(0)]]
        assert (second == first + 1).all()
        assert (first // 1000 == episode).all()


def test_the_largest_explorer_leaves_room_for_the_rest_of_a_page_of_ten_megabytes():
    rng = np.random.default_rng(0)
    noise = rng.integers(256, size=(300, 300, 3), dtype=np.uint8)
    assert len(compressed(noise, 5000)) <= 5000
    own = explorer.Explorer(ground_truth(2000, factors=rng.normal(size=(2000, 43))))
    own.add("noise", rng.normal(size=(2000, 8)))
    own.added[0].data["elsewhere"] = rng.integers(2000, size=(2000, 5)).tolist()
    own.added *= 100
    scores = {"health": sm.score(np.eye(3))["health"], "probes": {}, "notes": []}
    page = render(
        "score",
        explorer=own,
        scores=scores,
        **dict.fromkeys(["name", "verdict", "command", "pairs"]),
        figures={},
    )
    pictures = explorer.SHEET_BYTES + explorer.MOST_MAPS * explorer.STRIP_BYTES
    assert len(page) + pictures * 4 / 3 < 7e6
