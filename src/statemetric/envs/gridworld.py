"""The Gridworld of Albers et al. 2021: walk forward or turn, and reach the centre."""

import numpy as np

from statemetric.envs.finite import FiniteEnv
from statemetric.envs.wrappers import with_superfluous_feature
from statemetric.errors import InputError, check_count
from statemetric.mdp.model import MDP
from statemetric.mdp.outcomes import Outcomes

HEADINGS = ("up", "right", "down", "left")
MOVES = np.array([(0, -1), (1, 0), (0, 1), (-1, 0)])  # (x, y) for each heading
LARGEST_SIZE = 501


def gridworld_mdp(size: int = 3, modified: bool = False) -> MDP:
    """State = 4 · cell + heading, with cells row by row."""
    check_count("size", size, 3)
    if size % 2 == 0 or size > LARGEST_SIZE:
        raise InputError(f"size must be odd, to have a centre, and at most {LARGEST_SIZE}.")
    state = np.arange(4 * size * size)
    cell, heading = np.divmod(state, 4)
    place = np.column_stack([cell % size, cell // size])
    goal = cell == size * size // 2
    forward = 4 * (np.clip(place + MOVES[heading], 0, size - 1) @ (1, size)) + heading
    turned = 4 * cell + (heading + 1) % 4
    next_state = np.where(goal[:, None], state[:, None], np.column_stack([forward, turned])).ravel()
    reward = goal[next_state] & ~goal.repeat(2)
    outcomes = Outcomes.of(np.arange(len(next_state)), next_state, 1.0, reward, goal[next_state])
    if modified:
        w, h, bottom = size, size // 2, 4 * size * (size - 1)
        turns = 2 * np.array([2 * w - 1, 4 * w * h, 4 * w * (h + 1) - 2, bottom + 2 * w + 1]) + 1
        slips = [2 * w + 2, 2 * w - 3, bottom + 2 * w + 3, bottom + 2 * w - 4]
        outcomes.probability[turns] = 0.5
        outcomes = outcomes.plus(Outcomes.of(turns, slips, 0.5, 0.0))
    names = tuple(f"({x}, {y}) {HEADINGS[h]}" for (x, y), h in zip(place, heading, strict=True))
    factors = np.column_stack([place, heading])
    return MDP(names, ("forward", "turn"), outcomes, ~goal / (~goal).sum(), factors=factors)


class Gridworld(FiniteEnv):
    """`modified` makes four turns slip. `encoding` (N, OH or O) adds the superfluous feature."""

    def __init__(self, size: int = 3, modified: bool = False, encoding: str | None = None) -> None:
        mdp = gridworld_mdp(size, modified)
        super().__init__(mdp if encoding is None else with_superfluous_feature(mdp, encoding))
