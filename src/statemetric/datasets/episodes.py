"""From named arrays in a layout to a buffer: find where episodes end, and align the steps."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from statemetric.buffers.buffer import FORMAT_VERSION, LABELS, Buffer
from statemetric.buffers.observations import check_categories
from statemetric.buffers.transitions import find_resets, with_final_rows
from statemetric.datasets import segments
from statemetric.datasets.layout import Layout, Segments
from statemetric.datasets.segments import FLAGS, GROUND_TRUTH, SPLIT_THEM, STEPS, Columns
from statemetric.errors import InputError, listed, notice
from statemetric.files.archives import check_version

Mask = NDArray[np.bool_]


def read_episodes(source: str, files: Segments, layout: Layout) -> Buffer:
    """`files` holds one set of arrays under "", or several by name, each ending an episode."""
    if (version := next(iter(files.values())).get("format_version")) is not None:
        check_version(source, np.asarray(version).tolist(), FORMAT_VERSION)
    separate = "" not in files or layout.split is not None
    found, unused = list[Columns](), set[str]()
    for name, arrays in files.items():
        with _located(source), _located(name):
            if not layout.fits(arrays):
                raise InputError(f"it holds {listed(arrays)}, unlike the first. Move it away.")
            if not (pieces := layout.split(arrays) if layout.split else {"": arrays}):
                raise InputError("it holds no steps.")
            for place, piece in pieces.items():
                with _located(place):
                    found.append(segments.read_segment(piece, layout, separate, unused))
                    segments.check_alike(found[-1], found[0])
    with _located(source):
        labels = _labels(files, unused, strict=version is not None)
        columns = {name: segments.concatenate(name, [f[name] for f in found]) for name in found[0]}
        truth = {name: columns[name] for name in GROUND_TRUTH if name in columns}
        bare = Buffer(columns["observations"], **truth, **labels)
        check_categories(bare.observations, bare.categories)
        ends = np.roll(columns.get("episode_starts", np.zeros(len(bare), bool)), -1)
        if not (layout.one_episode or columns.keys() & {"episode_starts", "final observation"}):
            ends = np.any([ends, *(columns[name] for name in FLAGS if name in columns)], axis=0)
        ends[np.cumsum([len(segment["observations"]) for segment in found]) - 1] = True
        buffer = _align(bare, columns, ends, layout, separate)
    if layout.note:
        notice(f"{source}: {layout.note}")
    private = "|".join(["@.*", "format_version", layout.private, *labels])
    if unused := {name for name in unused if not re.fullmatch(private, name)}:
        notice(f"{source} was read as {layout.name}. Not used: {listed(sorted(unused))}.")
    return buffer


@contextmanager
def _located(place: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        if not place or place in str(error).partition(" ")[0]:
            raise
        raise InputError(f"{place}: {error}") from error


def _labels(files: Segments, names: set[str], strict: bool) -> dict[str, Any]:
    """Our format's JSON entries. In other people's files, their names may mean other things."""

    def parse(value: Any) -> Any:
        if value is not None and not isinstance(value, Mapping | tuple | list):
            value = np.asarray(value).astype(str).tolist()
        return json.loads(value) if isinstance(value, str) else value

    labels = {}
    for name in names & {"categories", *LABELS}:
        try:
            value, *others = (parse(arrays.get(name)) for arrays in files.values())
            if name == "categories" and not isinstance(value, Mapping):
                raise ValueError("it is not a JSON object")
        except ValueError as error:
            if strict:
                raise InputError(f"{name} is damaged ({error}). Save the buffer again.") from error
            continue
        if any(other != value for other in others):
            raise InputError(f"The files differ in their {name}. Load them one at a time.")
        labels[name] = value
    return labels


def _align(bare: Buffer, columns: Columns, ends: Mask, layout: Layout, separate: bool) -> Buffer:
    steps, padded = _steps(columns), "final observation" in columns
    flagged = columns.keys() & {*FLAGS, "next_observations"}
    unordered = layout.name == "buffer" and "episode_starts" not in columns
    if unordered or not (flagged or layout.has_final_obs or separate):
        return replace(bare, **steps)
    if layout.delayed and not padded:
        if "actions" in layout.delayed and "episode_starts" not in columns:
            ends |= _unmarked_ends(steps, ends)
        steps = _undo_delay(steps, ends, layout)
    if layout.has_final_obs or padded:
        if lost := [n for n in STEPS[1:] if n in steps and _nonzero(steps[n][ends]).any()]:
            notice(
                f"An episode's last row is padding, so the {lost[0]} there are not used. If every "
                "row is a step, give terminations and truncations, and no episode_starts."
            )
        return replace(bare, episode_starts=np.roll(ends, 1), **steps)
    if not flagged and not layout.split:
        if steps:
            notice(
                f"Nothing says which row the {listed(steps)} belong to, so they were left out. "
                "Give each episode one more observation than steps, or add terminations."
            )
        return replace(bare, episode_starts=np.roll(ends, 1))
    if (next_obs := columns.get("next_observations")) is None:
        return _without_next_obs(replace(bare, episode_starts=np.roll(ends, 1), **steps), ends)
    if columns.keys() & GROUND_TRUTH:
        notice("Factors and states were left out. To keep them, leave out next_observations.")
    if (jumps := find_resets(bare.observations, next_obs) & ~ends).mean() > 0.5:
        notice(
            f"{jumps.sum():,} of {len(ends):,} steps do not lead to the next row's observation, so "
            "each ends an episode. Temporal methods and scores need the rows in their order."
        )
    rows = replace(
        bare, episode_starts=np.roll(ends | jumps, 1), factors=None, states=None, **steps
    )
    return with_final_rows(rows, ends | jumps, next_obs)


def _unmarked_ends(steps: Columns, ends: Mask) -> Mask:
    """Files of one episode each may have been joined. Then a dummy action follows each last row."""
    before_dummy = np.roll(~_nonzero(steps["actions"]) & ~_nonzero(steps["rewards"]), -1) & ~ends
    terminated = before_dummy & steps.get("terminations", np.False_) & ~np.roll(ends, 1)
    if (unsure := (before_dummy & ~terminated).sum()) and _continuous(steps["actions"]):
        notice(
            f"{unsure:,} rows inside episodes have an action and a reward of zeros, as a first row "
            "has. If episodes begin there, add is_first."
        )
    return terminated


def _steps(columns: Columns) -> Columns:
    steps = {name: columns[name] for name in STEPS if name in columns}
    if (rewards := steps.get("rewards")) is not None and rewards.size > len(rewards):
        notice(f"Each row has rewards of shape {rewards.shape[1:]}, not one. {SPLIT_THEM}")
    if (discounts := columns.get("discounts")) is not None:
        if discounts.dtype.kind not in "biuf" or discounts.size != len(discounts):
            raise InputError("The masks or discounts must be one number per row.")
        steps.setdefault("terminations", (discounts.ravel() == 0) & columns.get("dones", True))
        if ((discounts > 0) & (discounts < 1)).any():
            notice("A discount of 0 terminates an episode; other discounts are not used.")
    if "dones" in columns:
        steps.setdefault("terminations", columns["dones"] & ~columns.get("truncations", np.False_))
    return steps


def _nonzero(column: NDArray[Any]) -> Mask:
    """Per row, whether it holds anything but zeros and NaN."""
    if column.dtype.kind not in "biuf":
        return np.ones(len(column), bool)
    return np.nan_to_num(column).any(tuple(range(1, column.ndim)))


def _continuous(actions: NDArray[Any]) -> bool:
    """If so, an action of zeros is unlikely to be one that was taken."""
    return actions.dtype.kind == "f" and bool(_nonzero(actions % 1).any())


def _may_be_undelayed(steps: Columns, ends: Mask) -> bool:
    """RLDS has Dreamer's names, with the dummy step in an episode's last row and not its first."""
    acted, rewarded = _nonzero(steps["actions"]), _nonzero(steps["rewards"])
    starts = np.roll(ends, 1)
    if steps["actions"].dtype.kind not in "iu" or acted[starts].any():
        return bool(acted[starts].any())
    # A first discrete action of 0 may be a coincidence.
    return bool(rewarded[starts].any() or (acted.any() and not (acted | rewarded)[ends].any()))


def _undo_delay(steps: Columns, ends: Mask, layout: Layout) -> Columns:
    """Move what is stored beside a step's next_obs to the row of its obs."""
    starts = np.roll(ends, 1)
    if layout.zero_first and _may_be_undelayed(steps, ends):
        raise InputError(
            f"its names are {layout.name}'s, whose episodes begin with a step of zeros, and these "
            "do not clearly do so. So it is unclear which row an action belongs to. Save "
            "observations, episode_starts, and the action and reward that follow each observation."
        )
    if "actions" in layout.delayed and _nonzero(steps["actions"][starts]).any():
        notice(
            "Each action and reward was read as leading to its row's observation, though a first "
            "row's action is not zeros. If they follow the observation, add episode_starts."
        )
    if "rewards" in steps and _nonzero(steps["rewards"][starts]).any():
        notice("No step leads to an episode's first row, so its reward was left out.")
    moved = {name: np.roll(c, -1 if name in layout.delayed else 0, 0) for name, c in steps.items()}
    for column in moved.values():
        column[ends] = 0
    return moved


def _without_next_obs(steps: Buffer, ends: Mask) -> Buffer:
    """A step that terminates needs no next observation. One that is truncated is lost."""
    actions = steps.actions if steps.actions is not None and ends.sum() > 1 else np.zeros(0)
    if _continuous(actions) and np.array_equal(_nonzero(actions), ~np.roll(ends, 1)):
        raise InputError(
            "every episode begins with an action of zeros, as if each row held the step that "
            "led to it. Add next_observations or episode_starts, and put each action and "
            "reward beside the observation that they follow."
        )
    terminated = ends & (False if steps.terminations is None else steps.terminations)
    if terminated.any():
        notice(
            f"Each of the {terminated.sum():,} episodes that terminate got one more row, which "
            "repeats its last observation, so that its last step is kept."
        )
    if (truncated := ends & ~terminated).any():
        lost = 0 if steps.rewards is None else _nonzero(steps.rewards[truncated]).sum()
        notice(
            f"In the {truncated.sum():,} episodes that were truncated, the last step has no next "
            f"observation and was left out{f', with {lost:,} rewards' if lost else ''}."
        )
    return with_final_rows(steps, terminated, None) if terminated.any() else steps
