"""From columns to a buffer: which row each action belongs to, and each episode's last row."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from statemetric.buffers.buffer import Buffer
from statemetric.buffers.rows import Joined, Selected
from statemetric.buffers.transitions import find_resets, with_final_rows
from statemetric.datasets.boundaries import Mask, flags_precede_ends
from statemetric.datasets.layout import STARTS, Layout
from statemetric.datasets.segments import (
    FLAGS,
    GROUND_TRUTH,
    SPLIT_THEM,
    STEPS,
    Columns,
    concatenate,
    flagged_rows,
)
from statemetric.errors import InputError, notice

SAY_WHICH = 'Pass format="{}" if a row holds the step that led to it, or "{}" if the step from it.'
OR_BUFFER = ' If each episode ends in its final observation, pass format="buffer".'


def align(columns: Columns, labels: dict[str, Any], layout: Layout, separate: bool) -> Buffer:
    """With `separate`, the columns were joined from segments that each end an episode."""
    truth = {name: columns[name] for name in GROUND_TRUTH if name in columns}
    bare, steps = Buffer(columns["observations"], **truth, **labels), _steps(columns, layout)
    marked, padded = "episode_starts" in columns, "final observation" in columns
    known = marked or separate or layout.delayed or columns["breaks"][1:].any()
    if not (known or columns.keys() & {*FLAGS, "next_observations"}) or (
        layout.name == "buffer" and not marked
    ):
        return replace(bare, **steps)
    ends = np.roll(columns["breaks"] | columns.get("episode_starts", False), -1)
    if not (marked or padded or layout.one_episode):
        ends |= flagged_rows(columns)
    if layout.delayed and not padded:
        if "actions" in layout.delayed and not marked:
            ends |= _joined_ends(steps, ends, sure=separate or layout.certain)
        steps = _undo_delay(steps, ends, layout)
    elif marked and not (padded or layout.has_final_obs or layout.one_episode):
        blank, has_next = _ends_in_padding(steps, ends), "next_observations" in columns
        advice = OR_BUFFER if layout.name == STARTS.name and not has_next else ""
        padded = flags_precede_ends(flagged_rows(columns), ends, blank or not has_next, advice)
        if not padded and (padded := blank) and "terminations" in steps:
            # The flag describes the final observation, so it belongs to the step before.
            steps["terminations"] = np.roll(steps["terminations"], -1) & ~ends
    if "next_observations" in columns and not padded:
        return _with_next_obs(bare, columns, steps, ends)
    if padded or layout.has_final_obs:
        return replace(bare, episode_starts=np.roll(ends, 1), **steps)
    if not layout.certain:
        _check_first_steps(steps, ends, bare=not (marked or columns.keys() & FLAGS))
    if not columns.keys() & FLAGS[1:] and "terminations" not in steps:
        steps |= _goals(steps, ends)
    return without_next_obs(bare, steps, ends)


def _steps(columns: Columns, layout: Layout) -> Columns:
    steps = {name: columns[name] for name in STEPS if name in columns}
    shape = steps["rewards"].shape if "rewards" in steps and layout.name != "buffer" else (0,)
    if shape[1:2] > (1,) and columns["observations"].shape[:2] == shape[:2]:
        raise InputError(f"the rewards have shape {shape}, and not one for each row. {SPLIT_THEM}")
    actions = steps.get("actions", np.empty(0))
    if actions.dtype == object and all(isinstance(cell, str) for cell in actions.flat):
        steps["actions"] = np.unique(actions, return_inverse=True)[1]
    if (discounts := columns.get("discounts")) is not None:
        if discounts.dtype.kind not in "biuf" or discounts.size != len(discounts):
            raise InputError("The masks or discounts must be one number per row.")
        steps.setdefault("terminations", (discounts.ravel() == 0) & columns.get("dones", True))
        if ((discounts > 0) & (discounts < 1)).any():
            notice("A discount of 0 terminates an episode; other discounts are not used.")
    if "dones" in columns:
        if (stray := columns.get("terminations", False) & ~columns["dones"]).any():
            raise InputError(
                f"row {stray.argmax():,} terminates an episode, but its dones say that it goes on. "
                "Correct them, or leave one of the two out."
            )
        steps.setdefault("terminations", columns["dones"] & ~columns.get("truncations", np.False_))
    return steps


def _nonzero(steps: Columns, name: str) -> Mask:
    """Per row, whether the column holds anything but zeros and NaN."""
    if (column := steps[name]).dtype.kind not in "biuf":
        return np.ones(len(column), bool)
    return np.nan_to_num(column).any(tuple(range(1, column.ndim)))


def _dummies(steps: Columns) -> Mask:
    """The rows whose action and reward are zeros, as in a row that holds no step."""
    return ~np.any([_nonzero(steps, name) for name in STEPS[:2] if name in steps], axis=0)


def _zero_is_rare(actions: NDArray[Any]) -> bool:
    """Whether the actions are continuous, or mark a missing one with NaN."""
    return actions.dtype.kind == "f" and bool((actions % 1 != 0).any())


def _ends_in_padding(steps: Columns, ends: Mask) -> bool:
    if "actions" not in steps or not _dummies(steps)[ends].all():
        return False
    no_coincidence = ends.sum() > 4 and _nonzero(steps, "actions").any()
    return _zero_is_rare(steps["actions"]) or bool(no_coincidence)


def _check_first_steps(steps: Columns, ends: Mask, bare: bool) -> None:
    """Where files are `bare` of flags, nothing else hints at their convention."""
    if "actions" not in steps or ends.sum() < 2:
        return
    starts, acted = np.roll(ends, 1), _nonzero(steps, "actions")
    if _zero_is_rare(steps["actions"]):
        delayed = np.array_equal(acted, ~starts) or np.isnan(steps["actions"][starts]).all()
    else:
        delayed = bare and "rewards" in steps and not acted[starts].any()
        delayed = delayed and np.array_equal(_nonzero(steps, "rewards"), ~starts)
    if delayed:
        raise InputError(
            "every episode begins with an action of zeros, so it is unclear which row an action "
            f"belongs to. {SAY_WHICH.format('delayed', 'transitions')}"
        )


def _goals(steps: Columns, ends: Mask) -> Columns:
    """Without flags: a reward that only last steps get is that of reaching a goal."""
    if "rewards" not in steps or steps["rewards"].size != len(ends) or ends.all():
        return {}
    rewards = steps["rewards"].ravel()
    reached = ends & _nonzero(steps, "rewards") & (rewards != rewards[~ends][0])
    if len(np.unique(rewards[~ends])) > 1 or not reached.any():
        return {}
    notice(
        f"The only steps whose reward differs from the rest ({reached.sum():,} in all) end "
        "episodes, so they were read as terminations. Add terminations to say otherwise."
    )
    return {"terminations": reached}


def _joined_ends(steps: Columns, ends: Mask, sure: bool) -> Mask:
    """Files of one episode each may have been joined. Then a dummy step follows each last row."""
    before_dummy = np.roll(_dummies(steps), -1) & ~ends & ~np.roll(ends, 1)
    terminated = steps.get("terminations", np.zeros_like(ends))
    if not (before_dummy & ~terminated).any() or not _zero_is_rare(steps["actions"]):
        return before_dummy & terminated
    last = np.flatnonzero(before_dummy | ends)
    lengths = np.diff(last, prepend=-1)
    if (terminated[last] | (lengths == lengths.max())).all():  # the others met one time limit
        return before_dummy
    if not sure:
        raise InputError(
            f"row {before_dummy.argmax() + 1:,} has an action and a reward of zeros, as a first "
            "row has. Add is_first if episodes begin at such rows, or name the format= if not."
        )
    return before_dummy & terminated


def _undo_delay(steps: Columns, ends: Mask, layout: Layout) -> Columns:
    """Move what is stored beside a step's next_obs to the row of its obs."""
    starts = np.roll(ends, 1)
    if "actions" in layout.delayed and not layout.certain:
        acted, dummies = _nonzero(steps, "actions"), _dummies(steps)
        # RLDS has Dreamer's names and its dummy last. A first discrete 0 may be a coincidence.
        discrete = layout.like_rlds and steps["actions"].dtype.kind in "iu"
        dummy_last = not dummies[starts].all() or (acted.any() and dummies[ends].all())
        if acted[starts].any() or (discrete and dummy_last):
            raise InputError(
                f"its names are {layout.name}'s, whose episodes begin with a step of zeros, and "
                "these do not clearly do so. So it is unclear which row an action belongs to. "
                + SAY_WHICH.format(layout.name, "rlds")
            )
    if "rewards" in steps.keys() & layout.delayed and _nonzero(steps, "rewards")[starts].any():
        notice("No step leads to an episode's first row, so its reward was left out.")
    moved = {name: np.roll(c, -1 if name in layout.delayed else 0, 0) for name, c in steps.items()}
    for column in moved.values():
        column[ends] = 0
    return moved


def _with_next_obs(bare: Buffer, columns: Columns, steps: Columns, ends: Mask) -> Buffer:
    size, next_obs = len(bare), columns["next_observations"]
    jumps = find_resets(bare.observations, next_obs) & ~ends
    if jumps.any() and "episode_starts" in columns:
        raise InputError(
            f"the next observation of row {jumps.argmax():,} is not the next row's observation, "
            "but its episode_starts, ids or offsets say that the episode goes on. Add a step "
            "counter t if rows are missing or out of order, or leave one of the two out."
        )
    if jumps.mean() > 0.5:
        notice(
            f"{jumps.sum():,} of {size:,} steps do not lead to the next row's observation, so "
            "each ends an episode. Temporal methods and scores need the rows in their order."
        )
    ends, names = ends | jumps, columns.keys() & GROUND_TRUTH
    if all(f"next_{name}" in columns for name in names):
        truth = {n: concatenate(n, [columns[n], columns[f"next_{n}"]]) for n in names}
        both = replace(bare, observations=Joined([bare.observations, next_obs]), **truth)
        return with_final_rows(both, steps, ends, np.where(ends, np.arange(size) + size, -1))
    # A final observation has no factors, unless it was seen elsewhere and determines them.
    finals = Selected(next_obs, np.flatnonzero(ends))
    alike, seen = Buffer(Joined([bare.observations, finals])).first_alike, np.full(size, -1)
    if all(np.array_equal(c := getattr(bare, name), c[alike[:size]]) for name in names):
        seen[ends] = np.where(alike[size:] < size, alike[size:], -1)
    if unknown := (ends & (seen < 0)).sum():
        fix = f"Add {' and '.join(f'next_{name}' for name in sorted(names))} to keep them."
        problem = f"{unknown:,} final observations have no {' or '.join(sorted(names))}"
        if (jumps & (seen < 0)).mean() > 0.5:
            raise InputError(f"{problem}, and most steps lead to one. {fix}")
        notice(f"{problem}, and were left out. {fix}")
    return without_next_obs(bare, steps, ends, seen)


def without_next_obs(bare: Buffer, steps: Columns, ends: Mask, seen: Any = -1) -> Buffer:
    """A step that terminates needs no next observation. `seen` has the row of any that is known."""
    repeated = ends & steps.get("terminations", False) & (seen < 0)
    if repeated.any():
        notice(
            f"Each episode that terminates ({repeated.sum():,} in all) got one more row, which "
            "repeats its last observation, so that its last step is kept."
        )
    final = np.where(repeated, np.arange(len(ends)), seen)
    if "rewards" in steps and (lost := (ends & (final < 0) & _nonzero(steps, "rewards")).sum()):
        notice(
            f"A truncated episode's last step has a reward but no next observation ({lost:,} in "
            "all). It stays in the episode's last row, which no method learns from."
        )
    return with_final_rows(bare, steps, ends, final)
