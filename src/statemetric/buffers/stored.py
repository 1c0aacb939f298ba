"""Buffers from `.npz` and HDF5 files: ours, D4RL's, and datasets of images with labels."""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from statemetric.buffers.buffer import COLUMNS, FORMAT_VERSION, LABELS, Buffer
from statemetric.buffers.transitions import from_transitions
from statemetric.errors import InputError, notice
from statemetric.files.archives import check_version, require_keys

SPELLINGS = {
    "observations": ("obs", "images", "imgs", "frames"),
    "next_observations": ("next_obs",),
    "terminations": ("terminals", "terminated", "dones"),
    "truncations": ("timeouts", "truncated"),
    "factors": ("labels", "latents_classes"),
}
KEYS = {"format_version", "categories", *COLUMNS, *LABELS, *SPELLINGS}.union(*SPELLINGS.values())


def from_arrays(source: str, given: Mapping[str, Any]) -> Buffer:
    arrays = dict(given)
    for name, others in SPELLINGS.items():
        if name not in arrays and (found := [other for other in others if other in arrays]):
            arrays[name] = arrays.pop(found[0])
    require_keys(source, arrays, "observations")
    categories = {}
    if "format_version" in arrays:  # a file that the user wrote needs none
        check_version(source, np.asarray(arrays["format_version"]).tolist(), FORMAT_VERSION)
        categories = json.loads(str(arrays.get("categories", "{}")))
    columns: dict[str, Any] = {name: np.asarray(arrays[name]) for name in COLUMNS if name in arrays}
    try:
        labels = {name: json.loads(str(arrays[name])) for name in LABELS if name in arrays}
        buffer = Buffer(arrays["observations"], categories=categories, **labels, **columns)
        flags = [
            np.asarray(arrays[k]).ravel() for k in ("terminations", "truncations") if k in arrays
        ]
        if "episode_starts" in arrays or not (flags or "next_observations" in arrays):
            return buffer
        if any(len(flag) != len(buffer) for flag in flags):
            raise InputError(f"timeouts must have one value for each of the {len(buffer)} rows.")
        ends = np.any([np.zeros(len(buffer)), *flags], axis=0)
        following = arrays.get("next_observations")
        if following is None:
            notice(
                f"{source} has no episode_starts, so its rows were read as transitions. Without "
                "next_observations, each episode's last step has no outcome and was left out."
            )
        steps: dict[str, Any] = {
            name: getattr(buffer, name)
            for name in ("actions", "rewards", "terminations")
            if name in columns
        }
        joined = from_transitions(buffer.observations, following, steps, ends, categories)
        if following is None:
            return replace(joined, factors=buffer.factors, states=buffer.states)
        if "factors" in columns or "states" in columns:
            notice(f"{source}: factors and states were left out, as last observations have none.")
        return joined
    except InputError as error:
        raise InputError(f"{source}: {error}") from error
