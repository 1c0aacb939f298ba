"""The tabular MDP that every source is turned into."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from statemetric.errors import InputError
from statemetric.mdp.arrays import outcomes_from_arrays
from statemetric.mdp.outcomes import Outcomes, checked
from statemetric.mdp.rounding import rows_sum_to_one


class Names(NamedTuple):
    states: tuple[str, ...]
    actions: tuple[str, ...]

    @classmethod
    def numbered(cls, states: int, actions: int) -> "Names":
        return cls(tuple(map(str, range(states))), tuple(map(str, range(actions))))


def _names(given: Iterable[object] | None, count: int, kind: str) -> tuple[str, ...]:
    if given is None:
        given = range(count)
    names = tuple(map(str, given)) if isinstance(given, Iterable) else ()
    if not len(names) == len(set(names)) == count:
        raise InputError(f"{kind} must be {count:,} different names, one for each of P's {kind}.")
    return names


def checked_start(given: Any, n_states: int, name: str = "start") -> NDArray[np.float64]:
    start = np.asarray(given)
    numbers = start.shape == (n_states,) and start.dtype.kind in "biuf"
    if not (numbers and rows_sum_to_one(start[None])[0]):
        raise InputError(f"{name} must be {n_states} probabilities that sum to 1.")
    return start / start.sum(dtype=np.float64)


@dataclass(frozen=True, eq=False)
class MDP:
    """A tabular MDP. Build one with `MDP.from_arrays` or `load_mdp`.

    A *choice* is a state-action pair, numbered `state * n_actions + action`.

    Attributes:
        states: The states' names.
        actions: The actions' names.
        outcomes: Every possible transition with its probability and reward, sorted by choice.
        start: The start distribution, if known.
        observations: One for each state, if known.
        factors: (states, factors) true factors of variation, if known.
        emissions: A POMDP's observation probabilities, in row `next_state * n_actions + action`.
        origin: If read from a table: the file, and the line on which each state first appears.
        visits: If estimated from transitions: their (states, actions) counts.
    """

    states: tuple[str, ...]
    actions: tuple[str, ...]
    outcomes: Outcomes = field(repr=False)
    start: NDArray[np.float64] | None = field(default=None, repr=False)
    observations: NDArray[Any] | None = field(default=None, repr=False)
    factors: NDArray[Any] | None = field(default=None, repr=False)
    emissions: sparse.csr_array | None = field(default=None, repr=False)
    origin: tuple[str, NDArray[np.int64]] | None = field(default=None, repr=False)
    visits: NDArray[np.int64] | None = field(default=None, repr=False)

    @staticmethod
    def from_arrays(
        P: Any,
        R: Any,
        *,
        layout: str | None = None,
        unseen: str | None = None,
        states: Iterable[object] | None = None,
        actions: Iterable[object] | None = None,
        start: Any = None,
    ) -> "MDP":
        """Build an MDP from NumPy arrays or SciPy sparse matrices.

        Args:
            P: Transition probabilities: (S, A, S), (A, S, S), (S, S, A), or a list with one (S, S)
                matrix per action. Or one matrix with a row for each state and action, as
                `transitions` is; its last column is optional. A row of zeros is an action that the
                state lacks.
            R: Rewards: (S, A), (S,), or laid out like a `P` of three axes.
            layout: "SAS", "ASS" or "SSA". Needed when there are as many actions as states.
            unseen: What an action that a state lacks does, as for `load_mdp`.
            states: The states' names; by default their numbers.
            actions: The actions' names; by default their numbers.
            start: Each state's probability of starting an episode, if known.

        Returns:
            The MDP.
        """
        outcomes, n_states, n_actions = outcomes_from_arrays(P, R, layout)
        names = _names(states, n_states, "states"), _names(actions, n_actions, "actions")
        start = None if start is None else checked_start(start, n_states)
        return MDP(*names, checked(outcomes, *names, "P", unseen=unseen), start)

    def __repr__(self) -> str:
        return f"MDP({self.n_states} states, {self.n_actions} actions)"

    @property
    def n_states(self) -> int:
        """The number of states."""
        return len(self.states)

    @property
    def n_actions(self) -> int:
        """The number of actions."""
        return len(self.actions)

    @cached_property
    def offsets(self) -> NDArray[np.int64]:
        """Choice `c` has the outcomes from `offsets[c]` up to `offsets[c + 1]`."""
        return np.searchsorted(self.outcomes.choice, np.arange(self.n_states * self.n_actions + 1))

    @cached_property
    def available(self) -> NDArray[np.bool_]:
        """(states, actions): whether the state has the action."""
        return (np.diff(self.offsets) > 0).reshape(self.n_states, self.n_actions)

    @cached_property
    def rewards(self) -> NDArray[np.float64]:
        """(states, actions): expected rewards. Read-only: give an edited copy to `from_arrays`."""
        o, n = self.outcomes, self.n_states * self.n_actions
        terms = o.probability * o.reward
        expected = np.bincount(o.choice, terms, n).astype(np.float64)
        # Terms that cancel leave rounding noise, which would split states that are bisimilar.
        expected[np.abs(expected) < 4e-16 * np.bincount(o.choice, np.abs(terms), n)] = 0.0
        expected.flags.writeable = False  # an edit would not reach `outcomes`
        return expected.reshape(self.n_states, self.n_actions)

    @cached_property
    def transitions(self) -> sparse.csr_array:
        """(choices, states + 1), read-only. The last column is the probability of termination."""
        o, n = self.outcomes, self.n_states
        target = np.where(o.terminated, n, o.next_state)
        matrix = sparse.csr_array((o.probability, (o.choice, target)), (n * self.n_actions, n + 1))
        matrix.data.flags.writeable = False
        return matrix

    @cached_property
    def live(self) -> NDArray[np.bool_]:
        """The states in which an agent can find itself having to act."""
        from scipy.sparse.csgraph import breadth_first_order

        o, n = self.outcomes, self.n_states
        starts = np.arange(n) if self.start is None else np.flatnonzero(self.start)
        tails = np.concatenate([o.choice[~o.terminated] // self.n_actions, np.full(len(starts), n)])
        heads = np.concatenate([o.next_state[~o.terminated], starts])
        graph = sparse.csr_array((np.ones(len(tails)), (tails, heads)), (n + 1, n + 1))
        return np.isin(np.arange(n), breadth_first_order(graph, n, return_predecessors=False))

    @cached_property
    def reachable(self) -> NDArray[np.bool_]:
        """The states that an episode can visit, counting its last one."""
        reached = self.live.copy()
        reached[self.outcomes.next_state[self.live[self.outcomes.choice // self.n_actions]]] = True
        return reached

    def require_all_actions(self, purpose: str) -> None:
        if not self.available.all():
            state, action = np.argwhere(~self.available)[0]
            place = f"{self.origin[0]}, line {self.origin[1][state]}: " if self.origin else ""
            raise InputError(
                f'{place}state "{self.states[state]}" lacks action "{self.actions[action]}", and '
                f"{purpose} needs every action in every state. Add it, use the lax kind, "
                "or load the MDP with unseen set to self-loop or end."
            )
