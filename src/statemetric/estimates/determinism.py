"""Whether an environment is deterministic, where its observations never repeat.

Take two steps with one action from nearly the same state. In a deterministic environment their
outcomes differ hardly at all, or less the closer the states are. Randomness stays as it is.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import cdist

from statemetric.buffers.buffer import Buffer, Selected
from statemetric.buffers.steps import Steps
from statemetric.scores.learned import Geometry

MOST_QUERIES, MOST_CANDIDATES, NEIGHBOURS = 2000, 20_000, 32
STEPS_APART = 20  # neighbours in time share their distractors, and often their outcome
NEGLIGIBLE = 0.05  # of an outcome's usual squared difference
# The most that the nearest neighbour's squared difference may be of that of further ones. Rewards
# and terminations jump at a boundary, so theirs falls more slowly than the next state's.
SMOOTH, JUMPING = 0.35, 0.7


def looks_deterministic(
    buffer: Buffer,
    steps: Steps,
    held_out: NDArray[np.int64],
    geometry: Geometry,
    rng: np.random.Generator,
) -> bool:
    """Nearness is that of a `geometry` learned without the `held_out` steps.

    It ignores distractors, and cannot have memorised those steps' outcomes.
    """
    queries = held_out[:MOST_QUERIES]
    others = rng.permutation(np.setdiff1d(steps.taken, held_out))[:MOST_CANDIDATES]
    rows, n = np.concatenate([queries, others]), len(queries)
    needed, at = np.unique([rows, rows + 1], return_inverse=True)
    now, then = geometry.points(Selected(buffer.observations, needed))[at.reshape(2, -1)]

    def neighbours(block: NDArray[np.int64]) -> NDArray[np.int64]:
        own, distances = queries[block, None], cdist(now[block], now[n:], "sqeuclidean")
        distances[steps.actions[own] != steps.actions[others]] = np.inf
        distances[np.abs(own - others) < STEPS_APART] = np.inf
        nearest = distances.argpartition(min(NEIGHBOURS, len(others)) - 1)[:, :NEIGHBOURS]
        order = np.take_along_axis(distances, nearest, 1).argsort()
        return n + np.take_along_axis(nearest, order, 1)

    nearest = np.vstack([neighbours(block) for block in np.array_split(np.arange(n), 20)])

    def follows(outcome: NDArray[Any], usual: float, share: float) -> bool:
        gaps = np.square(outcome[:n, None] - outcome[nearest]).sum(2).mean(0)
        return bool(gaps[0] <= max(NEGLIGIBLE * usual, share * gaps[NEIGHBOURS // 2 :].mean()))

    jumping = (steps.rewards[rows] / steps.reward_scale, steps.terminated[rows].astype(float))
    return follows(then, np.square(then - now).sum(1).mean(), SMOOTH) and all(
        follows(outcome[:, None], 2 * outcome.var(), JUMPING) for outcome in jumping
    )
