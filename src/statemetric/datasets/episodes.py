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
from statemetric.buffers.transitions import from_transitions
from statemetric.datasets import segments
from statemetric.datasets.layout import Arrays, Layout, Segments
from statemetric.datasets.segments import FLAGS, GROUND_TRUTH, SPLIT_THEM, STEPS, Columns, Segment
from statemetric.datasets.transitions import BUFFER, PLAIN
from statemetric.errors import InputError, listed, notice
from statemetric.files.archives import check_version

Mask = NDArray[np.bool_]
Notes = list[str]  # sentences on what was lost or assumed, which make up one notice


def read_episodes(source: str, files: Segments, layout: Layout) -> Buffer:
    """`files` holds one set of arrays under "", or several by name, each ending an episode."""
    if (version := next(iter(files.values())).get("format_version")) is not None:
        check_version(source, np.asarray(version).tolist(), FORMAT_VERSION)
    separate = "" not in files or layout.split is not None
    notes, found = [layout.note] if layout.note else [], list[Segment]()
    with _located(source):
        for place, arrays in _split(files, layout):
            with _located(place):
                found.append(segments.read_segment(arrays, layout, separate))
                segments.check_alike(found[-1], found[0])
        unused = {name for segment in found for name in segment.unused}
        labels = _labels(files, unused, strict=version is not None)
        buffer = _assemble(found, layout, labels, separate, notes)
        check_categories(buffer.observations, buffer.categories)
    unused -= {"format_version", *labels}
    if unused := {name for name in unused if not re.fullmatch(f"@.*|{layout.private}", name)}:
        notes.append(f"Not used: {listed(sorted(unused))}.")
    if notes:
        read_as = "" if layout in (BUFFER, PLAIN) else f" (read as {layout.name})"
        notice(f"{source}{read_as}: {' '.join(notes)}")
    return buffer


@contextmanager
def _located(place: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        if not place or place in str(error).partition(" ")[0]:
            raise
        raise InputError(f"{place}: {error}") from error


def _split(files: Segments, layout: Layout) -> Iterator[tuple[str, Arrays]]:
    for name, arrays in files.items():
        with _located(name):
            if not layout.fits(arrays):
                raise InputError(f"it holds {listed(arrays)}, unlike the first. Move it away.")
            if not (pieces := layout.split(arrays) if layout.split else {"": arrays}):
                raise InputError("it holds no steps.")
        yield from ((f"{name} {place}".strip(), piece) for place, piece in pieces.items())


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


def _assemble(
    found: list[Segment], layout: Layout, labels: dict[str, Any], separate: bool, notes: Notes
) -> Buffer:
    columns = {name: segments.concatenate(found, name) for name in found[0].columns}
    truth = {name: columns[name] for name in GROUND_TRUTH if name in columns}
    bare, padded = Buffer(columns["observations"], **truth, **labels), found[0].padded
    has_final_obs = layout.has_final_obs or padded
    flagged = columns.keys() & {*FLAGS, "next_observations"}
    ends = _episode_ends(columns, len(bare), by_flags=not (layout.one_episode or padded))
    ends[np.cumsum([len(segment.columns["observations"]) for segment in found]) - 1] = True
    steps = _steps(columns, notes)
    starts_known = padded or columns.keys() & {"episode_starts", "step_types"}
    if "actions" in layout.delayed and not starts_known:
        ends |= _unmarked_ends(steps, ends, notes)
    starts = np.roll(ends, 1)
    unordered = layout is BUFFER and "episode_starts" not in columns
    if unordered or not (flagged or has_final_obs or separate):
        return replace(bare, **steps)
    if layout.delayed and not padded:
        steps = _undo_delay(steps, ends, layout, notes)
    if has_final_obs:
        if lost := [n for n in STEPS[1:] if n in steps and _nonzero(steps[n][ends]).any()]:
            notes.append(
                f"An episode's last row is padding, so the {lost[0]} there are not used. If every "
                "row is a step, mark the last ones in terminations and truncations, and give no "
                "episode_starts."
            )
        return replace(bare, episode_starts=starts, **steps)
    if not flagged and not layout.split:
        if steps:
            notes.append(
                f"Nothing says which row the {listed(steps)} belong to, so they were left out. "
                "Give each episode one more observation than steps, or add terminations."
            )
        return replace(bare, episode_starts=starts)
    if "next_observations" not in columns:
        return _without_next_obs(bare, steps, ends, notes)
    if truth:
        notes.append(
            "Factors and states were left out, as final observations have none. "
            "To keep them, leave out next_observations."
        )
    next_obs = columns["next_observations"]
    buffer = from_transitions(bare.observations, next_obs, steps, ends, bare.categories)
    if (jumps := len(buffer) - len(ends) - ends.sum()) > len(ends) / 2:
        notes.append(
            f"{jumps:,} of {len(ends):,} steps do not lead to the next row's observation, so each "
            "ends an episode. Temporal methods and scores need the rows in their order."
        )
    return buffer


def _episode_ends(columns: Columns, size: int, by_flags: bool) -> Mask:
    if "episode_starts" in columns:
        return np.roll(columns["episode_starts"], -1)
    if "step_types" in columns:  # dm_env's: first, middle or last
        kinds = columns["step_types"].ravel()
        if len(kinds) != size or not np.isin(kinds, (0, 1, 2)).all():
            raise InputError("step_type must be 0, 1 or 2 in each row.")
        return np.roll(kinds == 0, -1)
    flags = [columns[name] for name in FLAGS if by_flags and name in columns]
    return np.any([np.zeros(size, bool), *flags], axis=0)


def _unmarked_ends(steps: Columns, ends: Mask, notes: Notes) -> Mask:
    """Files of one episode each may have been joined. Then a dummy action follows each last row."""
    before_dummy = np.roll(~_nonzero(steps["actions"]) & ~_nonzero(steps["rewards"]), -1) & ~ends
    terminated = before_dummy & steps.get("terminations", np.False_) & ~np.roll(ends, 1)
    if (unsure := (before_dummy & ~terminated).sum()) and _continuous(steps["actions"]):
        notes.append(
            f"{unsure:,} rows inside episodes have an action and a reward of zeros, as a first row "
            "has. If episodes begin there, add is_first."
        )
    return terminated


def _steps(columns: Columns, notes: Notes) -> Columns:
    steps = {name: columns[name] for name in STEPS if name in columns}
    if (rewards := steps.get("rewards")) is not None and rewards.size > len(rewards):
        notes.append(f"Each row has rewards of shape {rewards.shape[1:]}, not one. {SPLIT_THEM}")
    if (discounts := columns.get("discounts")) is not None:
        if discounts.dtype.kind in "biuf" and discounts.size == len(discounts):
            steps.setdefault("terminations", (discounts.ravel() == 0) & columns.get("dones", True))
            if ((discounts > 0) & (discounts < 1)).any():
                notes.append("A discount of 0 terminates an episode; other discounts are not used.")
        elif "dones" in columns:
            notes.append("The masks or discounts are not one number per row, and were not used.")
        else:
            raise InputError("discount must be one number per row.")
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


def _undo_delay(steps: Columns, ends: Mask, layout: Layout, notes: Notes) -> Columns:
    """Move what is stored beside a step's next_obs to the row of its obs."""
    starts = np.roll(ends, 1)
    if layout.zero_first and _may_be_undelayed(steps, ends):
        raise InputError(
            f"its names are {layout.name}'s, whose episodes begin with a step of zeros, and these "
            "do not clearly do so. So it is unclear which row an action belongs to. Save "
            "observations, episode_starts, and the action and reward that follow each observation."
        )
    if "actions" in layout.delayed and _nonzero(steps["actions"][starts]).any():
        notes.append(
            "Each action and reward was read as leading to its row's observation, though a first "
            "row's action is not zeros. If they follow the observation, add episode_starts."
        )
    if "rewards" in steps and _nonzero(steps["rewards"][starts]).any():
        notes.append("No step leads to an episode's first row, so its reward was left out.")
    moved = {name: np.roll(c, -1 if name in layout.delayed else 0, 0) for name, c in steps.items()}
    for column in moved.values():
        column[ends] = 0
    return moved


def _without_next_obs(bare: Buffer, steps: Columns, ends: Mask, notes: Notes) -> Buffer:
    """A step that terminates needs no next observation. One that is truncated is lost."""
    actions, starts = steps.get("actions", np.zeros(0)), np.roll(ends, 1)
    if starts.sum() > 1 and _continuous(actions) and np.array_equal(_nonzero(actions), ~starts):
        raise InputError(
            "every episode begins with an action of zeros, as if each row held the step that "
            "led to it. Add next_observations or episode_starts, and put each action and "
            "reward beside the observation that they follow."
        )
    terminated = ends & steps.get("terminations", np.False_)
    notes.append("There are no next_observations, so each was taken from the next row.")
    if terminated.any():
        notes.append(
            f"Each of the {terminated.sum():,} episodes that terminate got one more row, which "
            "repeats its last observation, so that its last step is kept."
        )
    if (truncated := ends & ~terminated).any():
        lost = _nonzero(steps["rewards"][truncated]).sum() if "rewards" in steps else 0
        notes.append(
            f"In the {truncated.sum():,} that were truncated, the last step has no next "
            f"observation and was left out{f', with {lost:,} rewards' if lost else ''}."
        )
    buffer = from_transitions(bare.observations, None, steps, ends, bare.categories, terminated)
    truth = {name: getattr(bare, name) for name in (*GROUND_TRUTH, *LABELS)}
    for name in GROUND_TRUTH:
        truth[name] = None if truth[name] is None else truth[name].repeat(1 + terminated, 0)
    return replace(buffer, **truth)
