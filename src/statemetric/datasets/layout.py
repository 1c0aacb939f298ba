"""How a library names its arrays and aligns them in time. Each follows that library's loader."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

Arrays = Mapping[str, Any]  # by name, with "/" between a group and its members
Segments = dict[str, Arrays]  # consecutive steps that end an episode, by where they are stored

# `dones` ends an episode for any reason. It terminates one unless `truncations` says otherwise.
NAMES = {
    "observations": "observations obs images imgs frames observation",
    "next_observations": "next_observations next_obs obs_next next_observation new_obs",
    "actions": "actions action acts act",
    "rewards": "rewards reward rews rew",
    "terminations": "terminations terminals terminated terminal terminateds is_terminal",
    "truncations": "truncations timeouts truncated timeout truncateds is_last "
    "TimeLimit.truncated info/TimeLimit.truncated infos/TimeLimit.truncated",
    "dones": "dones done episode_terminals dones_float",
    "factors": "factors labels latents_classes",
    "states": "states",
    "next_factors": "next_factors",
    "next_states": "next_states",
    "episode_starts": "episode_starts episode_start is_first",
}


@dataclass(frozen=True)
class Layout:
    """Each pattern in `required` must match a name. The others only serve to tell the layout."""

    name: str
    required: tuple[str, ...] = ()
    sign: str = ""  # must match a name, or "@" and the file's name
    unless: str = ""  # must match no name
    names: Mapping[str, str] = field(default_factory=NAMES.copy)  # by column; the first found wins
    split: Callable[[Arrays], Segments] | None = None
    delayed: tuple[str, ...] = ()  # columns stored beside next_obs, and not beside obs
    has_final_obs: bool = False  # so an episode's last row is not a transition
    one_episode: bool = False  # flags do not end an episode; only segments, ids and offsets do
    like_rlds: bool = False  # only a first step of zeros tells this layout from RLDS
    certain: bool = False  # the names, or the user, leave no doubt which row an action is in
    observed: str = ""  # a pattern for the parts of the observation, if `names` finds none
    private: str = ""  # a pattern for the library's bookkeeping, which is dropped without a notice
    note: str = ""

    def fits(self, names: Collection[str]) -> bool:
        return all(_has(names, pattern) for pattern in self.required)

    def is_told_by(self, names: Collection[str]) -> bool:
        signed = not self.sign or _has(names, self.sign)
        return self.fits(names) and signed and not (self.unless and _has(names, self.unless))


def _has(names: Collection[str], pattern: str) -> bool:
    return any(re.fullmatch(f"({pattern})(/.*)?", name) for name in names)


def by_episode(pattern: str, arrays: Arrays) -> Segments:
    """Split by names that hold an `episode` number, a `key`, and perhaps the `part` of a tuple."""
    episodes: defaultdict[int, dict[str, Any]] = defaultdict(dict)
    others = {}
    for name, array in arrays.items():
        if match := re.fullmatch(pattern, name):
            key = "/".join(filter(None, (match["key"], match.groupdict().get("part"))))
            episodes[int(match["episode"])][key] = array
        else:
            others[name] = array
    episodes[min(episodes)] |= others
    return {f"episode {number}": episodes[number] for number in sorted(episodes)}


_EPISODE = r"(?:episode|ep|trajectory|traj|demo)_?"
_OBS = NAMES["observations"].replace(" ", "|")
_OUTCOMES = "{next_observations} {terminations} {dones}".format_map(NAMES).replace(" ", "|")

BUFFER = Layout(
    "buffer", sign="format_version", names=NAMES | {"next_observations": ""}, has_final_obs=True
)
STARTS = Layout("episode-starts", ("episode_starts",), certain=True)
JAXRL = Layout(
    "jaxrl",
    ("observations", "next_observations", "masks", "dones|dones_float"),
    names=NAMES | {"discounts": "masks"},
)
STATES = Layout(
    "states",
    ("states?",),
    sign="next_states?",
    unless=_OBS,
    names=NAMES
    | {"observations": "states state", "next_observations": "next_states next_state"}
    | {"discounts": "not_done not_dones"},
)
GROUPS = Layout(
    "episodes",
    (rf"{_EPISODE}\d+/({_OBS})", rf"{_EPISODE}\d+/({_OUTCOMES})"),
    unless=_OBS,
    split=partial(by_episode, rf"{_EPISODE}(?P<episode>\d+)/(?P<key>.+)"),
    one_episode=True,
)
ROBOMIMIC = Layout(  # a demonstration may go on after a success
    "robomimic",
    (r"data/demo_\d+",),
    names={
        name: NAMES[name] for name in ("observations", "next_observations", "actions", "rewards")
    }
    | {"terminations": "dones"},
    split=partial(by_episode, r"data/demo_(?P<episode>\d+)/(?P<key>.+)"),
    one_episode=True,
)
PLAIN = Layout("transitions")
DELAYED = Layout(
    "delayed",
    (NAMES["actions"].replace(" ", "|"),),
    delayed=("actions", "rewards", "terminations"),
    has_final_obs=True,
)
