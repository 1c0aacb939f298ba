"""Littman's Hallway maze with its goal states merged, as Albers et al. 2021 use it.

A corridor of eleven cells has alcoves below cells 2, 4, 6 and 8; the last alcove is the goal.
State = 4 · cell + heading, the corridor first.
"""

import itertools

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from statemetric.envs.finite import FiniteEnv
from statemetric.envs.gridworld import HEADINGS, MOVES
from statemetric.mdp.model import MDP
from statemetric.mdp.outcomes import Outcomes

ALCOVES = (2, 4, 6, 8)
CELLS = [(x, 0) for x in range(11)] + [(x, 1) for x in ALCOVES]
GOAL, DOWN = 4 * (len(CELLS) - 1), 2
ACTIONS = ("stay", "forward", "right", "around", "left")
# Going forward: (direction moved, direction then faced, probability), in quarter turns clockwise.
SLIPS = ((0, 0, 0.8), (1, 1, 0.05), (3, 3, 0.05), (2, 0, 0.025), (2, 2, 0.025))
# Turning: the probabilities of 0, 1, 2 and 3 quarter turns.
TURNS = {2: (0.1, 0.7, 0.1, 0.1), 3: (0.1, 0.15, 0.6, 0.15), 4: (0.1, 0.1, 0.1, 0.7)}
TRUE_POSITIVE, FALSE_POSITIVE = 0.9, 0.05


def _neighbour(cell: int, heading: int) -> int | None:
    place = tuple(CELLS[cell] + MOVES[heading % 4])
    return CELLS.index(place) if place in CELLS else None


def _successors(state: int, action: int) -> list[tuple[int, float]]:
    cell, heading = divmod(state, 4)
    if state == GOAL or action == 0:
        return [(state, 1.0)]
    if action in TURNS:
        return [(4 * cell + (heading + turn) % 4, p) for turn, p in enumerate(TURNS[action])]
    moves = [
        (min(4 * ahead + (heading + faced) % 4, GOAL), p)
        for moved, faced, p in SLIPS
        if (ahead := _neighbour(cell, heading + moved)) is not None
    ]
    return [*moves, (state, 1 - sum(p for _, p in moves))]


def _emissions(state: int) -> NDArray[np.float64]:
    """Symbols 0-15 are four noisy wall sensors, 16-19 the alcoves' landmarks, 20 the goal."""
    cell, heading = divmod(state, 4)
    if state == GOAL:
        return np.eye(21)[20]
    if cell in ALCOVES and heading == DOWN:
        return np.eye(21)[16 + ALCOVES.index(cell)]
    walls = [_neighbour(cell, heading + turn) is None for turn in range(4)]
    fires = np.where(walls, TRUE_POSITIVE, FALSE_POSITIVE)
    readings = np.array(list(itertools.product((False, True), repeat=4)))
    return np.pad(np.where(readings, fires, 1 - fires).prod(1), (0, 5))


def hallway_mdp() -> MDP:
    states = range(GOAL + 1)
    rows = [
        (state * len(ACTIONS) + action, ahead, p, ahead == GOAL != state, ahead == GOAL)
        for state, action in itertools.product(states, range(len(ACTIONS)))
        for ahead, p in _successors(state, action)
    ]
    return MDP(
        (*(f"{CELLS[state // 4]} {HEADINGS[state % 4]}" for state in range(GOAL)), "goal"),
        ACTIONS,
        Outcomes.of(*np.array(rows).T),
        start=np.append(np.full(GOAL, 1 / GOAL), 0.0),
        emissions=sparse.csr_array(np.repeat([_emissions(s) for s in states], len(ACTIONS), 0)),
    )


class Hallway(FiniteEnv):
    def __init__(self) -> None:
        super().__init__(hallway_mdp())
