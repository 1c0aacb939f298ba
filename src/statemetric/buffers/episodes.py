"""The one reader of episodes: from named arrays, in any of the `LAYOUTS`, to a buffer."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from statemetric.buffers.buffer import FORMAT_VERSION, LABELS, Buffer
from statemetric.buffers.layouts import (
    LAYOUTS,
    OURS,
    PLAIN,
    Arrays,
    Layout,
    Stretches,
)
from statemetric.buffers.observations import (
    check_categories,
)
from statemetric.buffers.stretches import (
    APART,
    FLAGS,
    STEPS,
    TRUTH,
    Columns,
    Stretch,
    check_alike,
    joined,
    read_stretch,
)
from statemetric.buffers.transitions import from_transitions
from statemetric.errors import InputError, listed, notice
from statemetric.files.archives import check_version

MARKED_STARTS = ("episode_starts", "step_types")


def read_episodes(source: str, files: Stretches) -> Buffer:
    """`files` holds one set of arrays under "", or several by name, each ending an episode."""
    first = next(iter(files.values()))
    layout = next(layout for layout in LAYOUTS if layout.fits(first))
    if "format_version" in first:
        check_version(source, np.asarray(first["format_version"]).tolist(), FORMAT_VERSION)
    bounded = "" not in files or layout.split is not None
    with _at(source):
        stretches = []
        for place, arrays in _stretches(files, layout):
            with _at(place):
                stretches.append(read_stretch(arrays, layout, bounded))
                check_alike(stretches[-1], stretches[0])
        unused = {name for stretch in stretches for name in stretch.unused}
        facts = _facts(files, unused)
        buffer, words = _assembled(stretches, layout, facts, bounded)
        check_categories(buffer.observations, buffer.categories)
    if unused := {name for name in unused if not re.fullmatch(f"@.*|{layout.private}", name)}:
        words.append(f"Not used: {listed(sorted(unused))}.")
    if layout.note or words:
        known = (
            "" if layout.name in (OURS.name, PLAIN.name) else f" (as {layout.name} stores episodes)"
        )
        notice(f"{source}{known}: {' '.join([layout.note, *words]).strip()}")
    return buffer


@contextmanager
def _at(place: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        if not place or place in str(error).partition(" ")[0]:
            raise
        raise InputError(f"{place}: {error}") from error


def _stretches(files: Stretches, layout: Layout) -> Iterator[tuple[str, Arrays]]:
    for name, arrays in files.items():
        with _at(name):
            if not layout.fits(arrays):
                raise InputError(f"it holds {listed(arrays)}, unlike the first. Move it away.")
            if not (pieces := layout.split(arrays) if layout.split else {"": arrays}):
                raise InputError("it holds no steps.")
        yield from ((f"{name} {place}".strip(), piece) for place, piece in pieces.items())


def _facts(files: Stretches, unused: set[str]) -> dict[str, Any]:
    """What our format says of the arrays. In others' files, these names may mean other things."""

    def read(arrays: Arrays, name: str) -> Any:
        value = arrays.get(name)
        if value is not None and not isinstance(value, Mapping | tuple | list):
            value = np.asarray(value).astype(str).tolist()
        return json.loads(value) if isinstance(value, str) else value

    first, facts = next(iter(files.values())), {}
    for name in unused & {"categories", *LABELS}:
        try:
            value, *others = (read(arrays, name) for arrays in files.values())
            if name == "categories" and not isinstance(value, Mapping):
                raise ValueError("it is not a JSON object")
        except ValueError as error:
            if "format_version" in first:
                raise InputError(f"{name} is damaged ({error}). Save the buffer again.") from error
            continue
        if any(other != value for other in others):
            raise InputError(f"The files differ in their {name}. Load them one at a time.")
        facts[name] = value
    unused -= {"format_version", *facts}
    return facts


def _assembled(
    stretches: list[Stretch], layout: Layout, facts: dict[str, Any], bounded: bool
) -> tuple[Buffer, list[str]]:
    """The buffer, and sentences on what was lost or assumed on the way."""
    columns = {role: joined(stretches, role) for role in stretches[0].columns}
    observations, following = columns["observations"], columns.get("next_observations")
    padded, words = stretches[0].padded, list[str]()
    whole = layout.whole or padded
    truth = {role: columns[role] for role in TRUTH if role in columns}
    plain = Buffer(observations, **truth, **facts)
    flagged = columns.keys() & {*FLAGS, "next_observations"}
    lengths = [len(stretch.columns["observations"]) for stretch in stretches]
    ends = _ends(columns, lengths, by_flags=not (layout.one_episode or padded))
    steps = _steps(columns, words)
    if "actions" in layout.late and not padded and not columns.keys() & MARKED_STARTS:
        ends |= _unmarked_ends(steps, ends, words)
    starts = np.append(True, ends[:-1])
    unbounded = layout is OURS and "episode_starts" not in columns
    if unbounded or not (flagged or whole or bounded):
        return replace(plain, **steps), words
    if layout.late and not padded:
        steps = _earlier(steps, starts, layout, words)
    if whole:
        if "rewards" in steps and _any(steps["rewards"][ends]).any():
            words.append(_in_padding("rewards"))
        elif "terminations" in steps and (steps["terminations"] & ends).any():
            words.append(_in_padding("endings"))
        return replace(plain, episode_starts=starts, **steps), words
    if not flagged and not layout.split:
        if steps:
            words.append(
                f"Nothing says which row the {listed(steps)} belong to, so they were left out. "
                "Give each episode one more observation than steps, or add terminations."
            )
        return replace(plain, episode_starts=starts), words
    if following is None:
        return _without_outcomes(plain, steps, ends, words), words
    if truth:
        words.append(
            "Factors and states were left out, as last observations have none. "
            "To keep them, leave out next_observations."
        )
    buffer = from_transitions(observations, following, steps, ends, plain.categories)
    if (jumps := len(buffer) - len(ends) - ends.sum()) > len(ends) / 2:
        words.append(
            f"{jumps:,} of {len(ends):,} steps do not lead to the next row's observation, so each "
            "ends an episode. Whatever goes by time needs the rows in their order."
        )
    return buffer, words


def _in_padding(what: str) -> str:
    return (
        f"An episode's last row is padding, so the {what} there are not used. If every row is a "
        "step, mark the last ones in terminations and truncations, and give no episode_starts."
    )


def _ends(columns: Columns, lengths: list[int], by_flags: bool) -> NDArray[np.bool_]:
    """Which rows are the last of their episodes."""
    ends = np.zeros(sum(lengths), bool)
    if "episode_starts" in columns:
        ends[:-1] = columns["episode_starts"][1:]
    elif "step_types" in columns:  # dm_env's: first, middle or last
        if not np.isin(kinds := columns["step_types"].ravel(), (0, 1, 2)).all() or len(
            kinds
        ) != len(ends):
            raise InputError("step_type must be 0, 1 or 2 in each row.")
        ends[:-1] = kinds[1:] == 0
    elif by_flags:
        for role in columns.keys() & FLAGS:
            ends |= columns[role]
    ends[np.cumsum(lengths) - 1] = True
    return ends


def _unmarked_ends(steps: Columns, ends: NDArray[np.bool_], words: list[str]) -> NDArray[np.bool_]:
    """Files of one episode each may have been joined. Then a dummy action follows each last row."""
    before_dummy = np.roll(~_any(steps["actions"]) & ~_any(steps["rewards"]), -1) & ~ends
    ended = before_dummy & steps.get("terminations", np.False_) & ~np.roll(ends, 1)
    if (unsure := (before_dummy & ~ended).sum()) and _are_real(steps["actions"]):
        words.append(
            f"{unsure:,} rows inside episodes have an action and a reward of zeros, as a first row "
            "has. If episodes begin there, add is_first."
        )
    return ended


def _steps(columns: Columns, words: list[str]) -> Columns:
    steps = {role: columns[role] for role in STEPS if role in columns}
    if (rewards := steps.get("rewards")) is not None and rewards.size > len(rewards):
        words.append(f"Each row has rewards of shape {rewards.shape[1:]}, not one. {APART}")
    if (discounts := columns.get("discounts")) is not None:
        if discounts.dtype.kind in "biuf" and discounts.size == len(discounts):
            steps.setdefault("terminations", (discounts.ravel() == 0) & columns.get("dones", True))
            if ((discounts > 0) & (discounts < 1)).any():
                words.append("A discount of 0 ends an episode; other discounts are not used.")
        elif "dones" in columns:
            words.append("The masks or discounts are not one number per row, and were not used.")
        else:
            raise InputError("discount must be one number per row.")
    if "dones" in columns:
        steps.setdefault("terminations", columns["dones"] & ~columns.get("truncations", np.False_))
    return steps


def _are_real(actions: NDArray[Any]) -> bool:
    """Whether an action of zeros is unlikely to be one that was taken."""
    return actions.dtype.kind == "f" and bool(_any(actions % 1).any())


def _may_be_on_time(steps: Columns, starts: NDArray[np.bool_]) -> bool:
    """RLDS has Dreamer's names, with the dummy step in an episode's last row and not its first."""
    acted, paid = _any(steps["actions"]), _any(steps["rewards"])
    if steps["actions"].dtype.kind not in "iu" or acted[starts].any():
        return bool(acted[starts].any())
    # A first action of 0 may be chance, where actions are numbered.
    return bool(
        paid[starts].any() or (acted.any() and not (acted | paid)[np.roll(starts, -1)].any())
    )


def _any(column: NDArray[Any]) -> NDArray[np.bool_]:
    """Per row, whether it holds anything but zeros and NaN."""
    if column.dtype.kind not in "biuf":
        return np.ones(len(column), bool)
    return np.nan_to_num(column).any(tuple(range(1, column.ndim)))


def _earlier(
    steps: Columns, starts: NDArray[np.bool_], layout: Layout, words: list[str]
) -> Columns:
    """Move what is stored with a step's outcome to the row that the step left."""
    if layout.zero_first and _may_be_on_time(steps, starts):
        raise InputError(
            f"its names are {layout.name}'s, whose episodes begin with a step of zeros, and these "
            "do not clearly do so. So it is unclear which row an action belongs to. Save "
            "observations, episode_starts, and the actions and rewards of the step that leaves "
            "each row."
        )
    if "actions" in layout.late and _any(steps["actions"][starts]).any():
        words.append(
            "Each action and reward was read as that of the step that led to its row, though a "
            "first row's action is not zeros. If it is the step that leaves, add episode_starts."
        )
    if "rewards" in steps and _any(steps["rewards"][starts]).any():
        words.append("No step leads to an episode's first row, so its reward was left out.")
    moved = {role: np.roll(c, -1 if role in layout.late else 0, 0) for role, c in steps.items()}
    for column in moved.values():
        column[np.roll(starts, -1)] = 0
    return moved


def _without_outcomes(
    plain: Buffer, steps: Columns, ends: NDArray[np.bool_], words: list[str]
) -> Buffer:
    """Transitions that lack next observations. A step that terminates needs none."""
    starts = np.append(True, ends[:-1])
    actions = steps.get("actions", np.zeros(0))
    if starts.sum() > 1 and _are_real(actions) and np.array_equal(_any(actions), ~starts):
        raise InputError(
            "every episode begins with an action of zeros, as if each row held the step that "
            "led to it. Add next_observations or episode_starts, and put each action and "
            "reward in the row that its step leaves."
        )
    ended = ends & steps.get("terminations", np.False_)
    words.append(
        "There are no next_observations, and each row was read as the step that leaves it."
    )
    if ended.any():
        words.append(
            f"Each of the {ended.sum():,} episodes that terminate got one more row, which repeats "
            "its last observation, so that its last step is kept."
        )
    if (cut := ends & ~ended).any():
        paid = _any(steps["rewards"][cut]).sum() if "rewards" in steps else 0
        words.append(
            f"In the {cut.sum():,} that were cut off, the last step has no outcome and was left out"
            + (f", with {paid:,} rewards." if paid else ".")
        )
    buffer = from_transitions(
        plain.observations, None, steps, ends, plain.categories, repeated=ended
    )
    truth = {name: getattr(plain, name) for name in (*TRUTH, *LABELS)}
    for role in TRUTH:
        truth[role] = None if truth[role] is None else truth[role].repeat(1 + ended, 0)
    return replace(buffer, **truth)
