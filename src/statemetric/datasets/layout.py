"""How a library names its arrays and aligns them in time. Each follows that library's loader."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping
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
    "terminations": "terminations terminals terminated terminal terminateds",
    "truncations": "truncations timeouts truncated timeout truncateds info/TimeLimit.truncated",
    "dones": "dones done episode_terminals dones_float",
    "factors": "factors labels latents_classes",
    "states": "states",
}


@dataclass(frozen=True)
class Layout:
    """Arrays have this layout if each pattern in `required` matches a name, and `unless` none."""

    name: str
    required: tuple[str, ...] = ()
    unless: str = ""
    names: Mapping[str, str] = field(default_factory=NAMES.copy)  # by column; the first found wins
    split: Callable[[Arrays], Segments] | None = None
    delayed: tuple[str, ...] = ()  # columns stored beside next_obs, and not beside obs
    has_final_obs: bool = False  # so an episode's last row is not a transition
    one_episode: bool = False  # a segment is one episode, whatever its flags say
    zero_first: bool = False  # only a first action of zeros tells this layout from another
    observed: str = ""  # a pattern for the parts of the observation, if `names` finds none
    private: str = ""  # a pattern for the library's bookkeeping, which is dropped without a notice
    note: str = ""

    def fits(self, arrays: Arrays) -> bool:
        def found(pattern: str) -> bool:
            return any(re.fullmatch(f"({pattern})(/.*)?", name) for name in arrays)

        return all(map(found, self.required)) and not (self.unless and found(self.unless))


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
    "buffer",
    ("episode_starts|format_version",),
    names=NAMES | {"next_observations": "", "episode_starts": "episode_starts"},
    has_final_obs=True,
)
JAXRL = Layout(
    "jaxrl",
    ("observations", "next_observations", "masks", "dones|dones_float"),
    names=NAMES | {"discounts": "masks"},
)
STATES = Layout(
    "states",
    ("states?", "next_states?"),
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
