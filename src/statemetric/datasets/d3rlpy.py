"""d3rlpy's HDF5 files, whose layout changed in its versions 1.1 and 2."""

from functools import partial

import numpy as np

from statemetric.datasets.layout import Arrays, Layout, Segments, by_episode
from statemetric.errors import InputError


def _split(arrays: Arrays) -> Segments:
    episodes = by_episode(r"(?P<key>[a-z_]+?)_(?P<episode>\d+)(_(?P<part>\d+))?", arrays)
    if (stated := np.asarray(arrays["num_episodes"]).tolist()) != len(episodes):
        raise InputError(
            f"num_episodes is {stated}, but {len(episodes)} are stored. Save the dataset again."
        )
    return episodes


_layout = partial(
    Layout, private="columns|num_episodes|version|discrete_action|create_mask|mask_size"
)
LAYOUTS = (
    _layout("d3rlpy-2", ("num_episodes", r"observations_0(_0)?"), split=_split),
    _layout("d3rlpy-1.1", ("discrete_action", "version")),
    _layout(
        "d3rlpy-1.0",
        ("discrete_action",),
        sign="create_mask",
        delayed=("rewards", "terminations"),
        has_final_obs=True,
    ),
    _layout(
        "d3rlpy",
        ("discrete_action",),
        note="It has no version, and was read as d3rlpy reads it today. If d3rlpy before 1.1 "
        'wrote it, its rewards are one row late: pass format="d3rlpy-1.0".',
    ),
)
