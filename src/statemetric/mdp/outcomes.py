"""What can follow each choice, and the one place where an MDP's numbers are checked."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from statemetric.errors import InputError, check_choice, notice
from statemetric.mdp.rounding import sums_to_one

UNSEEN = ("self-loop", "end", "error", "omit")
Lines = NDArray[np.int64] | None  # of each outcome, in the file that it was read from


class Outcomes(NamedTuple):
    """Parallel arrays with one entry per outcome. Repeated entries add up."""

    choice: NDArray[np.int64]
    next_state: NDArray[np.int64]
    probability: NDArray[np.float64]
    reward: NDArray[np.float64]
    terminated: NDArray[np.bool_]

    @classmethod
    def of(
        cls, choice: Any, next_state: Any, probability: Any, reward: Any, terminated: Any = False
    ) -> "Outcomes":
        """From arrays of any type, or single values that stand for every outcome."""
        columns = np.broadcast_arrays(choice, next_state, probability, reward, terminated)
        types = (np.int64, np.int64, np.float64, np.float64, np.bool_)
        return cls(*(c.astype(t).ravel() for c, t in zip(columns, types, strict=True)))

    def take(self, rows: NDArray[Any]) -> "Outcomes":
        return Outcomes(*(column[rows] for column in self))

    def plus(self, other: "Outcomes") -> "Outcomes":
        both = Outcomes._make(np.concatenate(pair) for pair in zip(self, other, strict=True))
        return both.take(np.argsort(both.choice, kind="stable"))

    def merged(self) -> "Outcomes":
        """With equal outcomes joined, so that many transitions give a small MDP."""
        keys = np.column_stack([self.choice, self.next_state, self.terminated, self.reward])
        _, first, group = np.unique(keys, True, True, axis=0)
        mass, choice = np.bincount(group, self.probability), self.choice[first]
        return self.take(first)._replace(probability=mass / np.bincount(choice, mass)[choice])


def checked(
    outcomes: Outcomes,
    states: Sequence[str],
    actions: Sequence[str],
    source: object,
    lines: Lines = None,
    unseen: str | None = None,
    *,
    printed: Any = 0,
    loop_rewards: Any = 0.0,
) -> Outcomes:
    """Validate, renormalise and sort, and fill in the choices with no outcome as `unseen` says.

    `printed` is as for `sums_to_one`. `loop_rewards` are those of each state's added self-loops.
    """
    o, n_actions = outcomes, len(actions)

    def refuse(row: int, problem: str, cure: str) -> InputError:
        state, action = divmod(int(o.choice[row]), n_actions)
        line = "" if lines is None else f", line {lines[row]}"
        subject = f'state "{states[state]}", action "{actions[action]}"'
        return InputError(f"{source}{line}: {problem.replace('{}', subject)}. {cure}")

    for row in np.flatnonzero(~(o.probability >= 0) | np.isinf(o.probability))[:1]:
        problem = f"{{}} has the probability {o.probability[row]:g}"
        raise refuse(row, problem, "Probabilities lie between 0 and 1.")
    for row in np.flatnonzero(~np.isfinite(o.reward))[:1]:
        raise refuse(row, f"{{}} has the reward {o.reward[row]:g}", "Rewards must be finite.")
    for row in np.flatnonzero((o.next_state < 0) | (o.next_state >= len(states)))[:1]:
        problem = f"{{}} leads to state {o.next_state[row]}"
        raise refuse(row, problem, f"States run from 0 to {len(states) - 1}.")
    total = np.bincount(o.choice, o.probability)[o.choice]
    miss = np.abs(total - 1)
    whole = sums_to_one(o.choice, o.probability, len(states) * n_actions, printed)
    for row in np.flatnonzero(~whole[o.choice])[:1]:
        problem = f"the probabilities of {{}} sum to {total[row]:.7g}, not 1"
        raise refuse(row, problem, "Add the missing outcomes, or correct the numbers.")
    if rounded := np.unique(o.choice[miss > 1e-12]).size:
        notice(
            f"{source}: {rounded} rows of probabilities missed 1 by up to {miss.max():.2g} "
            "and were renormalised."
        )
    kept, unseen = o.probability > 0, unseen or "omit"
    o = o._replace(probability=o.probability / total).take(kept)
    lines = None if lines is None else lines[kept]

    check_choice("rule for unseen actions", unseen, UNSEEN)
    missing = np.bincount(o.choice, minlength=len(states) * n_actions) == 0
    missing = missing.reshape(len(states), n_actions)
    final = np.zeros(len(states), bool)
    final[o.next_state[o.terminated]] = True
    final[o.next_state[~o.terminated]] = False
    final &= missing.all(1)
    lacking = missing & ~final[:, None]
    refused = lacking & (unseen == "error" or (unseen == "omit") & missing.all(1, keepdims=True))
    for state, action in np.argwhere(refused)[:1]:
        own = np.flatnonzero(o.choice // n_actions == state)
        mentions = own if own.size else np.flatnonzero(o.next_state == state)
        line = f", line {lines[mentions].min()}" if lines is not None and mentions.size else ""
        raise InputError(
            f'{source}{line}: state "{states[state]}" has no outcome for action '
            f'"{actions[action]}". Add one, or set unseen to self-loop or end. '
            "The lax kind accepts states with different, non-empty sets of actions."
        )
    if unseen == "omit":
        missing &= ~lacking
    elif lacking.any():
        became = "self-loops" if unseen == "self-loop" else "terminations"
        notice(
            f"{source}: {lacking.any(1).sum()} of {len(states)} states lack an action; those "
            f"{lacking.sum()} pairs became {became}."
        )
    added = np.flatnonzero(missing)
    owner = added // n_actions
    ends = final[owner] | (unseen == "end")
    rewards = np.where(ends, 0.0, np.broadcast_to(loop_rewards, len(states))[owner])
    return o.plus(Outcomes.of(added, owner, 1.0, rewards, ends))
