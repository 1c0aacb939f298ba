"""Our own buffers, and arrays of transitions as D4RL, JaxRL and most scripts save them."""

from functools import partial

from statemetric.datasets.layout import NAMES, Layout, by_episode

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
PLAIN = Layout("transitions")
