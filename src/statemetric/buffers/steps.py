"""A buffer's transitions, checked and in the form that learning from rewards needs."""

from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from statemetric.buffers.buffer import Buffer
from statemetric.buffers.observations import Part, check_categories, columns_of
from statemetric.errors import InputError
from statemetric.limits import check_memory

MOST_JOINT_ACTIONS = 256  # of several entries; among more, few would be seen often enough


class Steps(NamedTuple):
    """One entry per row of the buffer, about the transition from it.

    A row in which an episode terminated is absorbing: it leads to itself with reward 0.
    """

    next_rows: NDArray[np.int64]  # the next row; -1 where the episode was truncated
    actions: NDArray[Any]  # numbered from 0, or real rows in which discrete entries are one-hot
    rewards: NDArray[np.float64]
    terminated: NDArray[np.bool_]  # this transition terminates the episode
    n_actions: int  # 0 for actions that are not discrete
    reward_scale: float  # the largest reward's size, or 1 if there is none

    @property
    def action_size(self) -> int:
        return self.n_actions or self.actions.shape[1]

    @property
    def taken(self) -> NDArray[np.int64]:
        """The rows in which an action was taken."""
        return np.flatnonzero(self.next_rows > np.arange(len(self.next_rows)))

    @property
    def absorbing(self) -> NDArray[np.bool_]:
        return self.next_rows == np.arange(len(self.next_rows))

    @property
    def n_informative_rewards(self) -> int:
        """How many rewards differ from the most common one, or are non-zero at a termination."""
        rewards, ends = self.rewards[self.taken], self.terminated[self.taken]
        values, counts = np.unique(rewards, return_counts=True)
        return int(((rewards != values[counts.argmax()]) | (ends & (rewards != 0))).sum())


def _numbers(name: str, column: Any, taken: NDArray[np.bool_]) -> NDArray[Any]:
    """(rows, numbers). The parts of a Tuple or Dict action stand side by side."""
    table = np.hstack([part.reshape(len(column), -1) for part in columns_of(column).values()])
    is_finite = np.isfinite(table).all(1) if table.dtype.kind in "biuf" else ~taken
    if (rows := np.flatnonzero(taken & ~is_finite)).size:
        raise InputError(f"The buffer's {name} must all be finite numbers. Fix row {rows[0]}.")
    return table


def _actions(buffer: Buffer, taken: NDArray[np.bool_]) -> tuple[NDArray[Any], int]:
    """`Steps.actions` and `Steps.n_actions`."""
    assert buffer.actions is not None
    table, stated = _numbers("actions", buffer.actions, taken), buffer.action_categories
    rows = np.where(taken, np.arange(len(taken)), taken.argmax())  # padding may be anything
    table, columns = table[rows], columns_of(buffer.actions[rows])
    if stated is None:  # plain files often hold discrete actions as floats
        discrete = table.dtype.kind != "f" or (table.shape[1] == 1 and (table % 1 == 0).all())
    else:
        discrete = all(stated.get(key) for key in columns)
    if discrete:
        joint, numbers = np.unique(table.squeeze(), axis=0, return_inverse=True)
        if table.shape[1] == 1 or len(joint) <= MOST_JOINT_ACTIONS:
            return numbers.ravel(), len(joint)
    check_categories(buffer.actions[rows], stated or {}, "action_categories")
    pieces = []
    for key, column in columns.items():
        part = Part.discrete(key, column.shape[1:], (stated or {}).get(key, 0))
        check_memory(8 * len(rows) * part.categories, "One-hot actions", "Use fewer steps.")
        pieces.append(part.one_hot(column) if part.categories else column.reshape(len(rows), -1))
    return np.hstack(pieces), 0


def steps_of(buffer: Buffer, needed: Collection[str] = ("actions", "rewards")) -> Steps:
    """A column that is not `needed` is not looked at, and reads as zeros."""
    if missing := [name for name in needed if getattr(buffer, name) is None]:
        raise InputError(
            f"This learns from {' and '.join(missing)}, and the buffer lacks them. "
            "Store them with it, or use a method that needs neither, such as beta-tvae."
        )
    rows, taken = np.arange(len(buffer)), buffer.steps_left > 0
    if not taken.any():
        raise InputError(
            "Every episode has one observation, so there is no transition to learn from."
        )
    zeros = np.zeros((len(rows), 1), np.int64)
    actions, n_actions = _actions(buffer, taken) if "actions" in needed else (zeros[:, 0], 1)
    given = _numbers("rewards", buffer.rewards, taken) if "rewards" in needed else zeros
    if given.shape[1] != 1:
        raise InputError(f"The rewards have shape {given.shape}. Give one per step.")
    ends = taken & (False if buffer.terminations is None else buffer.terminations)
    # A termination that leaves the observation as it was says nothing about what else it leads to.
    absorbing = np.roll(ends, 1) & ~taken & (buffer.first_alike != np.roll(buffer.first_alike, 1))
    rewards = np.where(taken, given[:, 0], 0).astype(np.float64)
    return Steps(
        np.select([taken, absorbing], [rows + 1, rows], -1),
        actions,
        rewards,
        ends | absorbing,
        n_actions,
        float(np.abs(rewards).max()) or 1.0,
    )


def shows_randomness(buffer: Buffer, steps: Steps) -> bool:
    """Whether one action, taken twice after the same observation, ever had two outcomes."""
    rows, seen = steps.taken, buffer.first_alike
    causes = seen[rows] * steps.n_actions + steps.actions[rows]
    outcomes = np.column_stack(
        [np.where(steps.terminated, -1, seen[steps.next_rows]), steps.rewards]
    )[rows]
    _, first, index = np.unique(causes, return_index=True, return_inverse=True)
    return bool((outcomes != outcomes[first[index]]).any())
