"""Whether an MDP, a metric and a buffer are of the same environment."""

import numpy as np

from statemetric.buffers.buffer import Buffer
from statemetric.errors import InputError, notice
from statemetric.mdp.model import MDP
from statemetric.metrics.metric import Metric
from statemetric.scores.bounded import BoundedMetric
from statemetric.scores.references import Indices

ROUNDING = 1e-6  # an MDP may have passed through single precision, or through text


def differs(first: MDP, second: MDP) -> str | None:
    """How two MDPs differ, in words. Names and starts do not count: no metric reads them."""
    if first is second:
        return None
    for kind, a, b in zip(
        ("states", "actions"), first.rewards.shape, second.rewards.shape, strict=True
    ):
        if a != b:
            return f"one has {a} {kind} and the other {b}"
    gaps = {
        "transitions": abs(first.transitions - second.transitions).sum(1),
        "rewards": abs(first.rewards - second.rewards).ravel() / (abs(first.rewards).max() or 1),
    }
    for kind, gap in gaps.items():
        if gap.max() > ROUNDING:
            state, action = divmod(int(gap.argmax()), first.n_actions)
            place = f'state "{first.states[state]}", action "{first.actions[action]}"'
            return f"their {kind} differ, as in {place}"
    return None


def check_same_model(mdp: MDP, metric: Metric | BoundedMetric) -> None:
    if difference := differs(mdp, metric.mdp):
        raise InputError(
            f"The metric was solved for another MDP than the one given: {difference}. "
            "Leave out the metric, to solve this MDP, or the MDP, to use the metric's own."
        )


def notice_impossible_steps(mdp: MDP, buffer: Buffer, states: Indices) -> None:
    """Steps that the MDP rules out show a buffer of another environment, or states out of order."""
    if buffer.episode_starts is None or not (rows := np.flatnonzero(buffer.steps_left)).size:
        return
    o, n = mdp.outcomes, mdp.n_states
    known, taken = o.choice // mdp.n_actions, states[rows]
    actions = None if buffer.actions is None else buffer.actions[rows]
    first = int(mdp.actions[0]) if mdp.actions[0].removeprefix("-").isdecimal() else 0
    if actions is not None and actions.ndim == 1 and actions.dtype.kind in "iu":
        # Buffers number a file's actions from 0, and an environment's as it does.
        readings = [actions.astype(np.int64) - shift for shift in {0, first}]
        fitting = [a for a in readings if a.min() >= 0 and a.max() < mdp.n_actions]
        if len(fitting) == 1:
            known, taken = o.choice, taken * mdp.n_actions + fitting[0]
    possible = np.isin(taken * n + states[rows + 1], known * n + o.next_state)
    if not possible.all():
        row = rows[possible.argmin()]
        notice(
            f"{(~possible).sum():,} of the buffer's {len(rows):,} steps are impossible in the MDP, "
            f'such as that of row {row} from "{mdp.states[states[row]]}" to '
            f'"{mdp.states[states[row + 1]]}". Check that both come from the same environment.'
        )
