"""A buffer's steps, as they stand in an agent's replay before its own."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from statemetric.agents.senses import Encoded
from statemetric.buffers.buffer import Buffer
from statemetric.buffers.observations import chunks, take
from statemetric.buffers.steps import steps_of
from statemetric.errors import InputError
from statemetric.mdp.model import MDP


class Past(NamedTuple):
    before: NDArray[np.float32]  # (steps, inputs)
    after: NDArray[np.float32]
    actions: NDArray[Any]  # as the environment takes them
    rewards: NDArray[np.float64]
    ended: NDArray[np.bool_]


def latest_steps(buffer: Buffer, senses: Encoded, most: int) -> Past:
    buffer = buffer.subset(slice(steps_of(buffer).taken[-most:][0], None))
    steps, seen = steps_of(buffer), buffer.observations
    inputs = np.concatenate([senses.of_batch(take(seen, part)) for part in chunks(seen)])
    rows = steps.taken
    assert buffer.actions is not None
    return Past(
        inputs[rows], inputs[rows + 1], buffer.actions[rows], steps.rewards[rows], steps.ends[rows]
    )


def steps_in_model(buffer: Buffer, mdp: MDP, first_action: int) -> NDArray[np.int32]:
    """Rows of (state, action, outcome)."""
    steps, o = steps_of(buffer), mdp.outcomes
    if buffer.states is None or buffer.states.dtype.kind not in "iu":
        raise InputError("The buffer does not give the model's row for each observation.")
    assert buffer.actions is not None
    rows = steps.taken
    states, actions = buffer.states[rows], buffer.actions[rows].ravel().astype(int) - first_action
    known = zip(o.choice, o.next_state, o.reward.astype(np.float32), strict=True)
    numbers = {outcome: number for number, outcome in enumerate(known)}
    paid = steps.rewards[rows].astype(np.float32)
    met = zip(states * mdp.n_actions + actions, buffer.states[rows + 1], paid, strict=True)
    outcomes = np.array([numbers.get(outcome, -1) for outcome in met])
    if outcomes.min() < 0:
        raise InputError(
            f"The step from the buffer's row {rows[outcomes.argmin()]} is not in the model."
        )
    return np.column_stack([states, actions, outcomes]).astype(np.int32)
