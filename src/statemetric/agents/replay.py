"""SAC's replay, and a buffer's transitions in the form in which they start off any agent's."""

from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from statemetric.agents.observations import ObservationTransform
from statemetric.agents.task import Task
from statemetric.buffers.buffer import Buffer
from statemetric.buffers.observations import chunks, columns_of, take
from statemetric.buffers.steps import steps_of
from statemetric.envs.spaces import categories_of, ranges_of
from statemetric.errors import InputError
from statemetric.mdp.model import MDP

MOST_REPLAY_BYTES = 512 << 20


class Transitions(NamedTuple):
    obs: NDArray[np.float32]  # (transitions, inputs)
    next_obs: NDArray[np.float32]
    actions: NDArray[Any]  # as the environment takes them
    rewards: NDArray[np.float64]
    terminated: NDArray[np.bool_]
    over: NDArray[np.bool_]  # it is the last of its episode


class NStepReplay:
    """A ring of transitions for each run, whose returns grow by each of the next `n - 1` steps.

    A slot holds the discounted rewards so far, and the slot whose next observation follows them.
    """

    def __init__(
        self, runs: int, capacity: int, inputs: int, actions: int, gamma: float, n: int
    ) -> None:
        self._gamma, self._n, self.added = gamma, min(n, capacity), 0
        self._both = np.zeros((runs, 2, capacity, inputs), np.float32)
        self.obs, self.next_obs = self._both.swapaxes(0, 1)
        self.actions = np.zeros((runs, capacity, actions), np.float32)
        self.returns, self.discounts = np.zeros((2, runs, capacity), np.float32)
        self.last = np.zeros((runs, capacity), np.intp)
        self._ages = np.zeros(runs, np.intp)  # of the runs' episodes

    def __len__(self) -> int:
        return min(self.added, self.last.shape[1])

    def add(self, *step: NDArray[Any]) -> None:
        """The fields of `Transitions`, with a row for each run."""
        obs, next_obs, actions, rewards, terminated, over = step
        slot = self.added % self.last.shape[1]
        self.obs[:, slot], self.next_obs[:, slot], self.actions[:, slot] = obs, next_obs, actions
        self.returns[:, slot], self.discounts[:, slot] = 0, 1
        runs, back = np.nonzero(np.arange(self._n) <= self._ages[:, None])
        growing = runs, slot - back
        self.returns[growing] += self.discounts[growing] * rewards[runs]
        self.discounts[growing] *= self._gamma * ~terminated[runs]
        self.last[growing] = slot
        self._ages, self.added = (self._ages + 1) * ~over, self.added + 1

    def fill(self, given: Transitions) -> None:
        """Add the same transitions for every run."""
        shared = (
            np.broadcast_to(x[:, None], (len(x), len(self._ages), *x.shape[1:])) for x in given
        )
        for step in zip(*shared, strict=True):
            self.add(*step)

    def sample(self, slots: NDArray[np.intp]) -> tuple[NDArray[np.float32], ...]:
        """From (runs, batch): the observations and then those to bootstrap from, in one array;
        the actions; the returns; the discounts.
        """
        (runs, capacity), inputs = self.last.shape, self.obs.shape[2]
        firsts = capacity * np.arange(runs)[:, None]
        rows = slots + firsts
        both = np.hstack([slots, self.last.take(rows) + capacity]) + 2 * firsts
        return (
            self._both.reshape(-1, inputs).take(both, 0),
            self.actions.reshape(runs * capacity, -1).take(rows, 0),
            *(column.take(rows[..., None]) for column in (self.returns, self.discounts)),
        )


def replay_capacity(wanted: int, inputs: int) -> int:
    return max(1, min(wanted, MOST_REPLAY_BYTES // (8 * inputs)))


def action_indices(space: gym.Space[Any], actions: NDArray[Any]) -> NDArray[np.intp]:
    """A buffer's actions, numbered as the members of a discrete space are."""
    columns, categories = columns_of(actions), categories_of(space)
    starts, stops = np.concatenate([ranges_of(own) for own in categories.values()]).T
    if columns.keys() == categories.keys():
        table = np.hstack([columns[key].reshape(len(actions), -1) for key in categories])
        if (
            table.shape[1] == len(starts)
            and ((starts <= table) & (table < stops) & (table % 1 == 0)).all()
        ):
            return np.ravel_multi_index(
                tuple((table - starts).astype(int).T), tuple(stops - starts)
            )
    raise InputError(f"The buffer's actions are not those of {space}.")


def check_replayable(buffer: Buffer, task: Task) -> None:
    taken, space = steps_of(buffer).taken, task.action_space
    actions = np.asarray(buffer.actions)[taken]
    if task.discrete:
        action_indices(space, actions)
    elif actions[0].size != gym.spaces.flatdim(space):
        raise InputError(f"The buffer's actions are not those of {space}.")
    if task.table is not None:
        tabular_transitions(buffer, task.table, task.first_action)


def last_transitions(buffer: Buffer, transform: ObservationTransform, most: int) -> Transitions:
    buffer = buffer.subset(slice(steps_of(buffer).taken[-most:][0], None))
    steps, obs = steps_of(buffer), buffer.observations
    inputs = np.concatenate([transform.of_batch(take(obs, part)) for part in chunks(obs)])
    rows = steps.taken
    columns: Any = buffer.actions, steps.rewards, steps.terminated, buffer.steps_left == 1
    return Transitions(inputs[rows], inputs[rows + 1], *(column[rows] for column in columns))


def tabular_transitions(buffer: Buffer, mdp: MDP, first_action: int) -> NDArray[np.int32]:
    """Rows of (state, action, outcome)."""
    steps, o = steps_of(buffer), mdp.outcomes
    if buffer.states is None or buffer.states.dtype.kind not in "iu":
        raise InputError("The buffer does not give the MDP's state for each observation.")
    assert buffer.actions is not None
    rows = steps.taken
    states, actions = buffer.states[rows], buffer.actions[rows].ravel().astype(int) - first_action
    known = zip(o.choice, o.next_state, o.reward.astype(np.float32), strict=True)
    numbers = {outcome: number for number, outcome in enumerate(known)}
    rewards = steps.rewards[rows].astype(np.float32)
    taken = zip(states * mdp.n_actions + actions, buffer.states[rows + 1], rewards, strict=True)
    outcomes = np.array([numbers.get(outcome, -1) for outcome in taken])
    if outcomes.min() < 0:
        raise InputError(
            f"The transition in the buffer's row {rows[outcomes.argmin()]} cannot occur in the MDP."
        )
    return np.column_stack([states, actions, outcomes]).astype(np.int32)
