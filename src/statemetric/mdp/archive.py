"""MDPs in `.npz` files: arrays P and R under any names, BRIDGE's tables, and our own."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from statemetric.errors import InputError, check_choice, listed, notice
from statemetric.files.archives import (
    MAP_ABOVE_BYTES,
    check_version,
    list_npz,
    read_npz,
    require_keys,
    spool,
)
from statemetric.files.atomic import PathLike
from statemetric.mdp import stored
from statemetric.mdp.model import MDP, Names, checked_start
from statemetric.mdp.outcomes import Outcomes, checked

ROLES = ("P", "R", "start", "observations")
BRIDGE = {"transitions", "rewards", "screens", "screen_mapping"}
EMULATOR = {"states", "state_lengths"}  # BRIDGE's snapshots, which only the emulator can read


def holds_mdp(names: Collection[str]) -> bool:
    return any(name in names for name in ("P", "transitions", stored.OUTCOME_KEYS[0]))


def read_archive(
    path: PathLike, named: Mapping[str, Any], layout: str | None, unseen: str | None
) -> MDP:
    """`named` gives the array for each of `ROLES`, and may give the layout."""
    members = list_npz(path)
    tables = "transitions" in members and len(members["transitions"].shape) == 2
    ours, bridge = stored.OUTCOME_KEYS[0] in members, tables and "P" not in members
    if layout and ("layout" in named or (not named and (ours or bridge))):
        raise InputError(f"{path}: the order of its axes is already known. Leave out layout.")
    if not named and ours:
        arrays = read_npz(path, stored.KEYS)
        require_keys(path, arrays, "format_version")
        check_version(path, arrays["format_version"].tolist(), stored.FORMAT_VERSION)
        return stored.from_stored(arrays, path, unseen)
    if not named and bridge:
        mdp, used = _bridge(path), BRIDGE | EMULATOR
    else:
        for role in named:
            check_choice("argument of an .npz MDP", role, (*ROLES, "layout"))
        names = {"P": "P", "R": "R"} | {role: str(name) for role, name in named.items()}
        layout = names.pop("layout", layout)
        mdp, used = _from_named(path, names, layout, unseen), set(names.values())
    if unused := [name for name in members if name not in used]:
        notice(f"{path}: the MDP does not use {', '.join(unused)}.")
    return mdp


def _from_named(
    path: PathLike, names: Mapping[str, str], layout: str | None, unseen: str | None
) -> MDP:
    arrays = read_npz(path, set(names.values()))
    if missing := [name for name in names.values() if name not in arrays]:
        raise InputError(
            f"{path} has no array named {' or '.join(missing)}. It holds: {listed(arrays)}. Name "
            "the MDP's arrays with --env-arg P=NAME --env-arg R=NAME "
            "(--against-arg for a second MDP; env_args in Python)."
        )
    given = {role: arrays[name] for role, name in names.items()}
    try:
        mdp = MDP.from_arrays(given["P"], given["R"], layout=layout, unseen=unseen)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    if (start := given.get("start")) is not None:
        mdp = replace(mdp, start=checked_start(start, mdp.n_states, f"{path}: {names['start']}"))
    seen = given.get("observations")
    if seen is not None and (seen.shape[:1] != (mdp.n_states,) or seen.dtype.kind not in "biuf"):
        raise InputError(
            f"{path}: {names['observations']} is {seen.dtype} of shape {seen.shape}. "
            f"Observations are numbers, with one row for each of the {mdp.n_states} states."
        )
    return replace(mdp, observations=seen)


def _bridge(path: PathLike) -> MDP:
    """Laidlaw et al. 2023: each choice's next state, -1 to terminate, and state 0 to start in."""
    arrays = read_npz(path, BRIDGE)
    require_keys(path, arrays, "transitions", "rewards")
    targets, rewards = arrays["transitions"], arrays["rewards"]
    tables = targets.size and targets.shape == rewards.shape
    if not (tables and targets.dtype.kind in "iu" and rewards.dtype.kind in "biuf"):
        raise InputError(
            f"{path}: transitions is {targets.dtype} {targets.shape} and rewards "
            f"{rewards.dtype} {rewards.shape}. As in BRIDGE, both must be (states, actions), and "
            "transitions the next states' numbers. "
            "Name other arrays with --env-arg P=NAME --env-arg R=NAME."
        )
    names, ends = Names.numbered(*targets.shape), targets == -1
    state, action = np.indices(targets.shape)
    choice = state * targets.shape[1] + action
    outcomes = Outcomes.of(choice, np.where(ends, state, targets), 1, rewards, ends)
    start = (np.arange(len(targets)) == 0).astype(np.float64)
    frames = _frames(path, arrays, len(targets)) if "screens" in arrays else None
    return MDP(*names, checked(outcomes, *names, path), start, frames)


def _frames(path: PathLike, arrays: Mapping[str, Any], n_states: int) -> NDArray[Any] | None:
    require_keys(path, arrays, "screen_mapping")
    screens, mapping = np.atleast_1d(arrays["screens"]), arrays["screen_mapping"]
    if not screens.size:
        return None
    whole = mapping.shape == (n_states,) and mapping.dtype.kind in "iu"
    if not (whole and 0 <= mapping.min() <= mapping.max() < len(screens)):
        raise InputError(
            f"{path}: screen_mapping must give each of the {n_states:,} states "
            f"one of the screens 0 to {len(screens) - 1}."
        )
    if n_states * screens[0].nbytes <= MAP_ABOVE_BYTES:
        return np.asarray(screens[mapping])
    shape = (n_states, *screens.shape[1:])
    return spool((screens[i].tobytes() for i in mapping), (shape, False, screens.dtype))
