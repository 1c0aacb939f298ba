"""Where episodes begin, from ids, step counters and offsets, and whether the flags agree."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from statemetric.buffers.observations import as_column
from statemetric.errors import InputError
from statemetric.files.archives import Member

Mask = NDArray[np.bool_]
MARKERS = {
    "environment": "env_id env_ids env_index env_idx",
    "episode": "episode_index episode_id episode_ids episode_idx episode_number episode ep_id "
    "ep_idx ep eps_id traj_id traj_ids traj_idx traj trajectory_id trajectory_index trajectory",
    "step": "frame_index step_index step_idx step_count timestep timesteps time_step step t",
    "clock": "time timestamp timestamps",
    "lengths": "episode_lengths ep_lengths ep_len traj_lengths trajectory_lengths path_lengths",
    "ends": "episode_ends traj_ends",
    "boundaries": "meta/episode_ends",  # Diffusion Policy's, which are never inclusive
    "offsets": "episode_offsets episode_start_indices traj_offsets ep_offset",
}
IDS, PER_EPISODE = ("episode", "environment"), ("lengths", "ends", "boundaries", "offsets")


def pop_markers(arrays: dict[str, Any], size: int) -> dict[str, NDArray[Any]]:
    """Take out the arrays that mark episodes: one entry for each row, or for each episode."""
    markers = {}
    for kind, spellings in MARKERS.items():
        if kind == "clock" and ("episode" not in markers or "step" in markers):
            continue  # it only orders an episode's rows, which a step counter does better
        for name in filter(arrays.__contains__, spellings.split()):
            given = (
                arrays[name] if hasattr(arrays[name], "dtype") else as_column(name, arrays[name])
            )
            rows = math.prod(given.shape) if kind in PER_EPISODE else size
            pickled = isinstance(given, Member) and given.dtype.hasobject
            usable = given.dtype.kind in "biufmM" or (kind in IDS and not pickled)
            usable &= not (kind == "lengths" and rows == size)  # a statistic beside each step
            if usable and given.shape in ((rows,), (rows, 1)):
                markers[kind] = as_column(name, arrays.pop(name)).ravel()
                break
    return markers


def _changes(ids: NDArray[Any]) -> Mask:
    return np.append(True, ids[1:] != ids[:-1])


def _rewinds(clock: NDArray[Any]) -> Mask:
    return np.append(False, clock[1:] < clock[:-1])


def _numbered(ids: NDArray[Any]) -> NDArray[np.int64]:
    """In the order of their first rows."""
    import pandas as pd

    numbers = pd.factorize(pd.Series(ids).replace("", None))[0]
    if numbers.min() < 0:
        raise InputError(f"row {numbers.argmin():,} has no episode id. Give every row one.")
    return numbers


def time_order(markers: dict[str, NDArray[Any]], flagged: Mask) -> NDArray[np.int64]:
    """The order that brings each episode's rows together, as when environments took turns."""
    size = len(flagged)
    keys = [_numbered(markers[kind]) for kind in IDS if kind in markers]
    if "episode" not in markers:
        return np.lexsort(keys) if keys else np.arange(size)
    ids = _numbered(keys[0] * size + keys[-1])
    if (step := markers.get("step")) is None:
        # An id that returns after a flag, or after long runs, may be that of another log's episode.
        changes = _changes(ids)
        in_turns = changes.mean() > 0.5 and not flagged[:-1][changes[1:]].all()
        step = markers.get("clock", np.arange(size))
        if (changes | ~_rewinds(step)).all():
            return np.lexsort([step, ids]) if in_turns else np.arange(size)
    order = np.lexsort([step, ids])
    if (_changes(ids[order]) | _changes(step[order])).all():
        return order
    if (step[np.append(True, step[1:] <= step[:-1])] != step.min()).any():
        raise InputError(
            "several rows have the same episode id and step or time. Remove the duplicates, or "
            "add an env_id if environments ran side by side."
        )
    return np.arange(size)


def _from_offsets(kind: str, given: NDArray[Any], flagged: Mask) -> Mask:
    size = len(flagged)
    if kind == "ends" and len(given) == size and np.isin(given, (0, 1)).all():  # flags
        return np.append(True, given[:-1] > 0)
    given = given.astype(np.int64)
    if kind == "offsets":
        edges = np.append(given[given != size], size)
    else:
        edges = np.append(0, given.cumsum() if kind == "lengths" else given)
        if 0 < edges[-1] < size and flagged[edges[-1] - 1]:  # one more episode was under way
            edges = np.append(edges, size)
        elif kind == "ends" and edges[-1] == size - 1:  # each is an episode's last row
            edges[1:] += 1
    if edges[0] or edges[-1] != size or (np.diff(edges) < 0).any():
        raise InputError(
            f"the episode {kind} do not divide the {size:,} rows into episodes. Correct them."
        )
    return np.isin(np.arange(size), edges)


def find_starts(markers: dict[str, NDArray[Any]], flagged: Mask) -> tuple[list[Mask], Mask]:
    """What each marker says of all first rows, and the rows that do not follow the one before."""
    size = len(flagged)
    starts = [_from_offsets(k, markers[k], flagged) for k in PER_EPISODE if k in markers]
    breaks = _changes(markers.get("environment", np.zeros(size)))
    breaks |= _rewinds(markers.get("clock", np.zeros(size)))
    step = markers.get("step", np.arange(size)).astype(np.float64)
    if "episode" in markers:
        starts.append(_changes(markers["episode"]) | breaks | np.append(True, np.diff(step) <= 0))
    if 2 * (np.diff(step) == 1).sum() >= size - 1:  # it counts steps, and is no clock
        breaks[1:] |= np.diff(step) != 1
    return starts, breaks


def flags_precede_ends(flagged: Mask, ends: Mask, may_pad: bool, advice: str) -> bool:
    """Whether a final observation follows the flagged steps. Flags may stay set until the end.

    Unless `may_pad`, the last rows are known to hold steps.
    """
    early = flagged & ~ends & ~np.roll(flagged, -1)
    late = flagged & ends & ~np.roll(flagged & ~ends, 1)
    if (stray := early & (~np.roll(ends, -1) | late.any() | (not may_pad))).any():
        raise InputError(
            f"a flag ends an episode at row {stray.argmax():,}, but its episode_starts, ids or "
            f"offsets say that it goes on. Correct them, or leave one of the two out.{advice}"
        )
    return may_pad and bool((flagged & ~ends).any())
