"""Dreamer's episodes, and those of DrQ-v2, ExORL, V-D4RL and Crafter, which are stored alike.

A row holds an observation, with the action and the reward that led to it.
"""

import re
from collections import defaultdict
from dataclasses import replace
from functools import partial

from statemetric.buffers.rows import Joined
from statemetric.datasets.layout import Layout, Segments


def join_chunks(files: Segments) -> Segments:
    """DreamerV3 cuts each environment's steps into files named time-id-successor-length."""
    pattern = r"\d{8}T\d{6}F\d+-(?P<id>\w+)-(?P<next>\w+)-(?P<length>\d+)\.npz"
    named = [match for name in files if (match := re.fullmatch(f"(?:.*/)?{pattern}.*", name))]
    if len(named) < len(files):
        return files
    # A chunk may have been saved before it was full, and again later.
    chunks = {m["id"]: m for m in sorted(named, key=lambda m: (int(m["length"]), m["next"]))}
    successors = {m["next"] for m in chunks.values()}
    chains: Segments = {}
    for name, link in sorted((m[0], key) for key, m in chunks.items() if key not in successors):
        pieces = defaultdict(list)
        while chunk := chunks.pop(link, None):
            for key, array in files[chunk[0]].items():
                size = min(int(chunk["length"]), len(array))
                pieces[key].append(replace(array, shape=(size, *array.shape[1:])))
            link = chunk["next"]
        chains[name] = {key: Joined(p) for key, p in pieces.items()} | {"@chunked": True}
    return chains


_NAMES = {"actions": "action", "rewards": "reward", "terminations": "is_terminal"}
_NAMES |= {"discounts": "discount", "episode_starts": "is_first", "step_types": "step_type"}
_PRIVATE = "is_last|reset|id|stepid|consec"
_layout = partial(
    Layout,
    unless="next_.*|.*_next|dones?|terminals?|terminat.*|timeouts?|truncat.*",
    names=_NAMES,
    delayed=("actions", "rewards", "terminations", "discounts"),
    has_final_obs=True,
    observed=rf"(?!(@.*|{_PRIVATE}|log[_/].*|logprob|(enc|dyn|dec)/.*|deter|stoch|physics)$).*",
    private=_PRIVATE,
)
LAYOUTS = (
    _layout(
        "dreamer-v3",
        ("is_first", "action", "reward"),
        sign="id|stepid|reset|@chunked",
        delayed=("rewards", "terminations", "discounts"),
    ),
    _layout("dreamer-v2", ("is_first", "action", "reward"), like_rlds=True),
    _layout(
        "drq-v2",
        ("observation", "action", "reward", "discount"),
        names=_NAMES | {"observations": "observation"},
    ),
    _layout("dreamer", ("action", "reward"), sign="discount", like_rlds=True),
    _layout(
        "crafter",
        ("image", "action", "reward", "done", "achievement_.+"),
        unless="",
        names=_NAMES | {"observations": "image", "dones": "done"},
    ),
)
RLDS = _layout(
    "rlds",
    ("action", "reward"),
    names=_NAMES | {"observations": "observation", "discounts": ""},
    delayed=("terminations",),
)
