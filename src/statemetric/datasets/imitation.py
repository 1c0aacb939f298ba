"""The `.npz` files of the imitation library."""

import numpy as np

from statemetric.buffers.rows import as_array
from statemetric.datasets.layout import Arrays, Layout, Segments
from statemetric.errors import InputError


def _split(arrays: Arrays) -> Segments:
    """`indices` splits the steps, and each episode has one more observation than steps."""
    cuts, terminal = (np.ravel(arrays[name]) for name in ("indices", "terminal"))
    steps = len(arrays["acts"])
    rising = cuts.dtype.kind in "iuf" and (np.diff([0, *cuts, steps]) > 0).all()
    if not rising or not len(terminal) == len(cuts) + 1 == len(arrays["obs"]) - steps:
        raise InputError(
            "indices must rise, and each episode needs a terminal and one more obs than acts."
        )
    cuts = cuts.astype(np.int64)
    at = {"obs": cuts + np.arange(len(cuts)) + 1, "acts": cuts, "rews": cuts}
    pieces = {key: np.split(as_array(arrays[key]), at[key]) for key in at if key in arrays}
    return {
        f"episode {i}": {**arrays, "terminal": flag} | {key: p[i] for key, p in pieces.items()}
        for i, flag in enumerate(terminal)
    }


LAYOUT = Layout(
    "imitation",
    ("obs", "acts", "indices", "terminal"),
    split=_split,
    private="indices",
    note="imitation calls an episode terminal even if a time limit ended it.",
)
