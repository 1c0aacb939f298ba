"""Bounds on one distance in a deterministic MDP, by beam searches of growing width.

The distance is the best discounted sum of reward gaps along a path of pairs. Any path bounds it
from below. From above, it is bounded by the most that any abandoned path could still have gained.
A path's *gain* is its sum so far, and its *hope* adds the prior upper bound on the rest.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from statemetric.compiling import helper, kernel
from statemetric.metrics.pairs.landmarks import Model, prior, slot_of

PATH = np.dtype([("x", "u4"), ("y", "u4"), ("gain", "f8"), ("hope", "f8")])
# The latest path to each pair. Pairs that share a slot forget each other, which costs only time.
VISIT = np.dtype([("key", "u8"), ("gain", "f8"), ("weight", "f8")])
FIRST_WIDTH = 4
MOST_BYTES = 2**34  # so that a slot's number fits in 32 bits
VISITS_PER_PATH = 32
BISECTIONS = 10


@helper()
def _narrow(paths: Any, count: int, beam: Any, visits: Any, enough: float) -> tuple[int, float]:
    """Move the most hopeful paths into the beam. Returns their number, and the rest's best hope."""
    alive, low, high, left_out = 0, enough, enough, 0.0
    for k in range(count):
        key, slot = slot_of(np.int64(paths[k].x), np.int64(paths[k].y), len(visits))
        if visits[slot].key != key or visits[slot].gain <= paths[k].gain:  # else it was overtaken
            paths[alive], alive, high = paths[k], alive + 1, max(high, paths[k].hope)
    above = 0  # the paths with more hope than `high`, which all fit
    for _ in range(BISECTIONS if alive > len(beam) else 0):
        middle, found = (low + high) / 2, 0
        for k in range(alive):
            found += paths[k].hope > middle
        low, high, above = (middle, high, above) if found > len(beam) else (low, middle, found)
    kept, ties = 0, len(beam) - above
    for k in range(alive):
        hope = paths[k].hope
        if hope > high or (hope > low and ties > 0):
            beam[kept], kept, ties = paths[k], kept + 1, ties - (hope <= high)
        else:
            left_out = max(left_out, hope)
    return kept, left_out


@kernel(_nrt=False)
def _search(
    model: Model,
    beam: Any,
    paths: Any,
    visits: Any,
    pair: tuple[int, int],
    lower: float,
    tol: float,
) -> tuple[float, float, int]:
    """Both bounds, starting from a known lower one, and the number of steps tried."""
    n_actions = model.rewards.shape[1]
    beam[0].x, beam[0].y, beam[0].gain = pair[0], pair[1], 0.0
    width, weight, upper, work = 1, 1.0, 0.0, 0
    while width:
        count, later, work = 0, weight * model.c_t, work + width * n_actions
        for k in range(width):
            s, t = np.int64(beam[k].x), np.int64(beam[k].y)
            for a in range(n_actions):
                gain = beam[k].gain + weight * abs(model.rewards[s, a] - model.rewards[t, a])
                x = np.int64(model.successors[s * n_actions + a])
                y = np.int64(model.successors[t * n_actions + a])
                least, most = prior(model, x, y)
                lower, hope = max(lower, gain + later * least), gain + later * most
                if hope <= lower + tol:
                    upper = max(upper, hope)
                    continue
                key, slot = slot_of(x, y, len(visits))
                visit = visits[slot]
                if visit.key == key and gain <= visit.gain:
                    continue
                if visit.key == key and visit.weight > later:
                    # Any bound from `even` up that holds for the earlier path to this pair holds
                    # for this one too. That closes a loop after one lap.
                    even = visit.gain + (gain - visit.gain) * (
                        visit.weight / (visit.weight - later)
                    )
                    if even <= lower + tol:
                        upper = max(upper, even)
                        continue
                visit.key, visit.gain, visit.weight = key, gain, later
                path, count = paths[count], count + 1
                path.x, path.y, path.gain, path.hope = x, y, gain, hope
        width, left_out = _narrow(paths, count, beam, visits, lower + tol)
        weight, upper = later, max(upper, left_out)
    return lower, max(lower, upper), work


@dataclass(frozen=True)
class Beams:
    model: Model
    memory: float
    growth = 4

    def narrow(self, x: int, y: int, tol: float) -> Iterator[tuple[float, float, int]]:
        """Yield the bounds and the work of each search, for as long as the next fits in memory."""
        width, lower, n_actions = FIRST_WIDTH, 0.0, self.model.rewards.shape[1]
        path_bytes = PATH.itemsize * (n_actions + 1) + VISIT.itemsize * VISITS_PER_PATH
        while width * path_bytes <= min(self.memory, MOST_BYTES):
            beam, paths = np.empty(width, PATH), np.empty(width * n_actions, PATH)
            visits = np.zeros(width * VISITS_PER_PATH, VISIT)
            lower, upper, work = _search(self.model, beam, paths, visits, (x, y), lower, tol)
            yield lower, upper, work
            width *= self.growth
