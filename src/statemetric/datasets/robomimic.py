"""robomimic's HDF5 files: a group for each demonstration, which may go on after a success."""

from functools import partial

from statemetric.datasets.layout import NAMES, Layout, by_episode

_USUAL = ("observations", "next_observations", "actions", "rewards")
LAYOUT = Layout(
    "robomimic",
    (r"data/demo_\d+",),
    names={name: NAMES[name] for name in _USUAL} | {"terminations": "dones"},
    split=partial(by_episode, r"data/demo_(?P<episode>\d+)/(?P<key>.+)"),
    one_episode=True,
)
