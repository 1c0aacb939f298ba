"""OGBench's files, and the dicts that its loader returns. `terminals` is never a termination."""

from dataclasses import replace

import numpy as np

from statemetric.datasets.layout import Arrays, Layout, Segments


def _split(arrays: Arrays) -> Segments:
    arrays = dict(arrays)
    if "valids" in arrays:  # a compact dataset, whose `terminals` marks the last two rows
        arrays["terminals"] = np.asarray(arrays.pop("valids")) == 0
    if "next_observations" not in arrays:
        state = [name for name in ("qpos", "qvel", "button_states") if name in arrays]
        arrays |= {f"factors/{name}": arrays.pop(name) for name in state}
    return {"": arrays}


_NAMES = ("observations", "next_observations", "actions", "rewards", "factors")
LAYOUT = Layout(
    "ogbench",
    ("observations", "actions", "terminals"),
    sign=r"qpos|valids|@.*-(navigate|stitch|explore|play|noisy)(-\w+)?-v\d+(-\d+)?(-val)?\.npz.*",
    unless="rewards?|timeouts|truncat.*|dones.*",
    names={name: name for name in _NAMES} | {"truncations": "terminals", "discounts": "masks"},
    split=_split,
    has_final_obs=True,
)
SINGLE_TASK = replace(
    LAYOUT,
    name="ogbench-singletask",
    required=(*LAYOUT.required, "rewards", "masks"),
    sign="valids|next_observations",
    unless="timeouts|truncat.*|dones.*",
)
