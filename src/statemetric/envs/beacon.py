"""An environment in which something that the agent cannot control decides its reward."""

import numpy as np

from statemetric.envs.finite import FiniteEnv
from statemetric.envs.gridworld import HEADINGS, MOVES
from statemetric.errors import InputError, check_count
from statemetric.mdp.model import MDP
from statemetric.mdp.outcomes import Outcomes

HOP, LARGEST_SIZE = 0.04, 100  # HOP: the probability, each step, that the beacon moves on
CORNERS = np.array([(0, 0), (1, 0), (1, 1), (0, 1)])


def beacon_mdp(size: int = 4) -> MDP:
    """State = size² · corner + size · y + x."""
    check_count("size", size, 2)
    if size > LARGEST_SIZE:
        raise InputError(f"size is {size:,}; the limit is {LARGEST_SIZE}.")
    corner, cell = np.divmod(np.arange(4 * size * size), size * size)
    place, beacon = np.column_stack([cell % size, cell // size]), (size - 1) * CORNERS[corner]
    next_cell = np.clip(place[:, None] + MOVES, 0, size - 1) @ (1, size)
    next_corner = (corner[:, None, None] + np.array([0, 1, 3])) % 4
    outcomes = Outcomes.of(
        np.arange(next_cell.size).reshape(-1, 4, 1),
        next_corner * size * size + next_cell[..., None],
        np.array([1 - HOP, HOP / 2, HOP / 2]),
        (place == beacon).all(1)[:, None, None],
    )
    names = (f"({x}, {y}), beacon at ({u}, {v})" for x, y, u, v in np.hstack([place, beacon]))
    return MDP(
        tuple(names),
        HEADINGS,
        outcomes,
        start=np.full(len(cell), 1 / len(cell)),
        observations=np.hstack([np.eye(size * size)[cell], np.eye(4)[corner]], dtype=np.float32),
        factors=np.hstack([place, beacon]),
    )


class Beacon(FiniteEnv):
    """The reward is 1 in the beacon's corner of a grid. The beacon moves whatever the agent does.

    The observation is the agent's cell and then the beacon's corner, each one-hot.
    """

    def __init__(self, size: int = 4) -> None:
        super().__init__(beacon_mdp(size))
