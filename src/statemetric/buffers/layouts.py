"""How other libraries lay out their episodes. Each entry follows that library's own loader."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from statemetric.buffers.rows import Joined, Selected, as_array, settled
from statemetric.errors import InputError, notice

Arrays = Mapping[str, Any]  # by name, with "/" between a group and its members
Stretches = dict[str, Arrays]  # runs of rows in time order, by where they are; each ends an episode


@dataclass(frozen=True)
class Layout:
    """A file has the layout if each of its `marks` matches a name in it, and `unless` none."""

    name: str
    marks: tuple[str, ...]
    names: Mapping[str, tuple[str, ...]]  # by role; the first that is there counts
    unless: str = ""
    split: Callable[[Arrays], Stretches] | None = None
    late: tuple[str, ...] = ()  # roles stored in the row of the observation that the step led to
    whole: bool = False  # episodes hold their last observation, so their last row is no step
    one_episode: bool = False  # a stretch is one episode, whatever its flags say
    zero_first: bool = False  # only a first action of zeros tells this layout from another
    others_observed: bool = False  # the observation is all that has no role and is not `private`
    private: str = ""  # the library's bookkeeping, whose loss needs no word
    note: str = ""

    def fits(self, arrays: Arrays) -> bool:
        def found(pattern: str) -> bool:
            return any(re.fullmatch(f"({pattern})(/.*)?", name) for name in arrays)

        return all(map(found, self.marks)) and not (self.unless and found(self.unless))


def _numbered(pattern: str) -> Callable[[Arrays], Stretches]:
    """Split by names that hold an `episode` number, a `key`, and perhaps the `part` of a tuple."""

    def split(arrays: Arrays) -> Stretches:
        episodes: defaultdict[int, dict[str, Any]] = defaultdict(dict)
        outside = {}
        for name, array in arrays.items():
            if match := re.fullmatch(pattern, name):
                key = "/".join(filter(None, (match["key"], match.groupdict().get("part"))))
                episodes[int(match["episode"])][key] = array
            else:
                outside[name] = array
        if (stated := np.asarray(outside.get("num_episodes", 0)).tolist()) not in (
            0,
            len(episodes),
        ):
            raise InputError(
                f"num_episodes is {stated}, but {len(episodes)} are stored. Save the dataset again."
            )
        episodes[min(episodes)] |= outside
        return {f"episode {number}": episodes[number] for number in sorted(episodes)}

    return split


def _at_indices(arrays: Arrays) -> Stretches:
    """imitation's `indices` split the steps, and each episode has one more observation."""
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
        f"episode {i}": {**arrays, "terminal": ended} | {key: p[i] for key, p in pieces.items()}
        for i, ended in enumerate(terminal)
    }


def _unrolled(arrays: Arrays) -> Stretches:
    """Tianshou keeps a ring for each environment, of which only a part may be filled."""
    if "_offset" in arrays:
        firsts, sizes, lasts = (np.ravel(arrays[k]) for k in ("_offset", "_lengths", "last_index"))
        rings = list(zip(firsts, sizes, lasts + 1 - firsts, strict=True))
    else:
        rings = [(0, arrays["@_size"], arrays.get("@_insertion_idx", arrays.get("@_index", 0)))]
    if (stacked := arrays.get("@stack_num", 1)) > 1:
        notice(f"Tianshou stacks {stacked} observations as it samples. They were read singly.")
    held = {key.removeprefix("_meta/"): a for key, a in arrays.items() if key.startswith("_meta/")}
    for key in held.keys() & {"obs", "act"}:
        if len(held[key]) != arrays["@maxsize"]:
            raise InputError(f"{key} is a pickle, which is never loaded. Store plain arrays.")
    rows = {key: settled(a) for key, a in held.items() if a.shape[:1] == (arrays["@maxsize"],)}
    return {
        f"environment {i}": held
        | {key: Selected(a, first + np.roll(np.arange(size), -oldest)) for key, a in rows.items()}
        for i, (first, size, oldest) in enumerate(rings)
        if size
    }


def chained(files: Stretches) -> Stretches:
    """DreamerV3 cuts each environment's steps into files named time-id-successor-length."""
    pattern = r"\d{8}T\d{6}F\d+-(?P<id>\w+)-(?P<next>\w+)-(?P<length>\d+)\.npz"
    named = [match for name in files if (match := re.fullmatch(f"(?:.*/)?{pattern}.*", name))]
    if len(named) < len(files):
        return files
    # A chunk may have been saved before it was full, and again later.
    chunks = {m["id"]: m for m in sorted(named, key=lambda m: (int(m["length"]), m["next"]))}
    followers = {m["next"] for m in chunks.values()}
    chains: Stretches = {}
    for first in sorted(
        (m for m in chunks.values() if m["id"] not in followers), key=lambda m: m[0]
    ):
        pieces, link = defaultdict(list), first["id"]
        while chunk := chunks.pop(link, None):
            for key, array in files[chunk[0]].items():
                size = min(int(chunk["length"]), len(array))
                pieces[key].append(replace(array, shape=(size, *array.shape[1:])))
            link = chunk["next"]
        chains[first[0]] = {key: Joined(p) for key, p in pieces.items()} | {"@chunked": True}
    return chains


# `dones` ends an episode for any reason. It terminates one unless `truncations` says otherwise.
PLAIN = Layout(
    "transitions",
    (),
    {
        "observations": ("observations", "obs", "images", "imgs", "frames", "observation"),
        "next_observations": (
            *("next_observations", "next_obs", "obs_next", "next_observation", "new_obs"),
        ),
        "actions": ("actions", "action", "acts", "act"),
        "rewards": ("rewards", "reward", "rews", "rew"),
        "terminations": ("terminations", "terminals", "terminated", "terminal", "terminateds"),
        "truncations": (
            *("truncations", "timeouts", "truncated", "timeout", "truncateds"),
            "info/TimeLimit.truncated",
        ),
        "dones": ("dones", "done", "episode_terminals", "dones_float"),
        "factors": ("factors", "labels", "latents_classes"),
        "states": ("states",),
    },
)
OURS = replace(
    PLAIN,
    name="a buffer",
    marks=("episode_starts|format_version",),
    names={**PLAIN.names, "next_observations": (), "episode_starts": ("episode_starts",)},
    whole=True,
)
_D3RLPY = replace(
    PLAIN,
    name="d3rlpy",
    marks=("discrete_action", "version"),
    private="columns|num_episodes|version|discrete_action|create_mask|mask_size",
)
_DREAMER = Layout(
    "Dreamer",
    ("action", "reward", "discount"),
    {
        "actions": ("action",),
        "rewards": ("reward",),
        "terminations": ("is_terminal",),
        "discounts": ("discount",),
        "episode_starts": ("is_first",),
        "step_types": ("step_type",),
    },
    unless="next_.*|.*_next|dones?|terminals?|terminat.*|timeouts?|truncat.*",
    late=("actions", "rewards", "terminations", "discounts"),
    whole=True,
    others_observed=True,
    private="is_last|reset|id|stepid|consec",
)
_OBSERVATIONS = "|".join(PLAIN.names["observations"])
_OUTCOMES = "|".join(
    name for role in ("next_observations", "terminations", "dones") for name in PLAIN.names[role]
)
_EPISODE = r"(?:episode|ep|trajectory|traj|demo)_?"
NOT_OBSERVED = r"log[_/].*|logprob|(enc|dyn|dec)/.*|deter|stoch|physics"  # beside Dreamer's
LAYOUTS = (
    OURS,
    Layout(
        "robomimic",
        (r"data/demo_\d+",),
        {role: PLAIN.names[role] for role in list(PLAIN.names)[:4]} | {"terminations": ("dones",)},
        split=_numbered(r"data/demo_(?P<episode>\d+)/(?P<key>.+)"),
        one_episode=True,
    ),
    replace(
        PLAIN, name="Tianshou", marks=("_meta", "@maxsize", "@_size", "last_index"), split=_unrolled
    ),
    replace(
        PLAIN,
        name="imitation",
        marks=("obs", "acts", "indices", "terminal"),
        split=_at_indices,
        private="indices",
        note="imitation calls an episode terminal even if a time limit ended it.",
    ),
    replace(
        _D3RLPY,
        marks=("num_episodes", r"observations_0(_0)?"),
        split=_numbered(r"(?P<key>[a-z_]+?)_(?P<episode>\d+)(_(?P<part>\d+))?"),
    ),
    _D3RLPY,
    replace(
        _D3RLPY,
        marks=("discrete_action", "create_mask"),
        late=("rewards", "terminations"),
        whole=True,
        note="d3rlpy before 1.1 wrote it, so each reward was read as the previous row's.",
    ),
    replace(
        _D3RLPY,
        marks=("discrete_action",),
        note="It has no version, and was read as d3rlpy reads it today. If d3rlpy before 1.1 "
        "wrote it, its rewards are one row late: add a dataset named create_mask to say so.",
    ),
    replace(
        _DREAMER,
        name="DreamerV3",
        marks=("is_first", "action", "reward", "id|stepid|reset|@chunked"),
        late=("rewards", "terminations", "discounts"),
    ),
    replace(_DREAMER, name="DreamerV2", marks=("is_first", "action", "reward"), zero_first=True),
    replace(
        _DREAMER,
        name="DrQ-v2 and ExORL",
        marks=("observation", *_DREAMER.marks),
        names={**_DREAMER.names, "observations": ("observation",)},
        others_observed=False,
    ),
    replace(_DREAMER, zero_first=True),
    replace(
        _DREAMER,
        name="Crafter",
        marks=("image", "action", "reward", "done", "achievement_.+"),
        names={**_DREAMER.names, "observations": ("image",), "dones": ("done",)},
        unless="",
        others_observed=False,
    ),
    replace(
        PLAIN,
        name="JaxRL",
        marks=("observations", "next_observations", "masks", "dones|dones_float"),
        names={**PLAIN.names, "discounts": ("masks",)},
    ),
    replace(
        PLAIN,
        marks=("states?", "next_states?"),
        unless=_OBSERVATIONS,
        names={
            **PLAIN.names,
            "observations": ("states", "state"),
            "next_observations": ("next_states", "next_state"),
            "discounts": ("not_done", "not_dones"),
        },
    ),
    replace(
        PLAIN,
        marks=(rf"{_EPISODE}\d+/({_OBSERVATIONS})", rf"{_EPISODE}\d+/({_OUTCOMES})"),
        unless=_OBSERVATIONS,
        split=_numbered(rf"{_EPISODE}(?P<episode>\d+)/(?P<key>.+)"),
        one_episode=True,
    ),
    PLAIN,
)
