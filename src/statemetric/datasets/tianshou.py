"""Tianshou's replay buffers, as `save_hdf5` writes them."""

import numpy as np

from statemetric.buffers.rows import Selected, random_access
from statemetric.datasets.layout import Arrays, Layout, Segments
from statemetric.errors import InputError, notice


def _split(arrays: Arrays) -> Segments:
    """There is a ring buffer for each environment, of which only a part may be filled."""
    if "_offset" in arrays:
        firsts, sizes, lasts = (np.ravel(arrays[k]) for k in ("_offset", "_lengths", "last_index"))
        rings = list(zip(firsts, sizes, lasts + 1 - firsts, strict=True))
    else:
        rings = [(0, arrays["@_size"], arrays.get("@_insertion_idx", arrays.get("@_index", 0)))]
    if (stacked := arrays.get("@stack_num", 1)) > 1:
        notice(f"Tianshou stacks {stacked} observations as it samples. They were read unstacked.")
    data = {key.removeprefix("_meta/"): a for key, a in arrays.items() if key.startswith("_meta/")}
    capacity = arrays["@maxsize"]
    for key in data.keys() & {"obs", "act"}:
        if len(data[key]) != capacity:
            raise InputError(f"{key} is a pickle, which is never loaded. Store plain arrays.")
    rows = {key: random_access(a) for key, a in data.items() if a.shape[:1] == (capacity,)}
    return {
        f"environment {i}": data
        | {key: Selected(a, first + np.roll(np.arange(size), -oldest)) for key, a in rows.items()}
        for i, (first, size, oldest) in enumerate(rings)
        if size
    }


LAYOUT = Layout("tianshou", ("_meta", "@maxsize", "@_size", "last_index"), split=_split)
