"""Where observations repeat, the estimate is a table over the distinct ones.

The sampled updates of Castro 2020 and Castro et al. 2021 are then applied to every pair of recorded
steps until nothing changes, so the only error left is what the buffer did not see.
"""

import hashlib
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from statemetric.buffers.buffer import Buffer
from statemetric.buffers.observations import Rows, chunks, columns_of, take
from statemetric.buffers.steps import Steps
from statemetric.compiling import kernel
from statemetric.learn.checkpoints import Checkpoint, State
from statemetric.mdp.model import MDP
from statemetric.metrics.solve import bisimulation_metric

MOST_OBSERVATIONS, MOST_NOVELTY = 4000, 0.05
PARTNERS = 32  # of each held-out step
TOLERANCE = 1e-7  # relative to the largest reward


def digests(observations: Rows) -> NDArray[np.bytes_]:
    """One key per observation, whatever number type it is stored in."""
    keys: list[str] = []
    for rows in chunks(observations):
        columns = sorted(columns_of(take(observations, rows)).items())
        flat = np.hstack([c.reshape(len(c), -1) for _, c in columns], dtype=np.float32) + 0
        keys += [hashlib.sha256(row.tobytes()).hexdigest()[:32] for row in flat]
    return np.array(keys, dtype="S32")


@dataclass(frozen=True, eq=False)
class Table:
    keys: NDArray[np.bytes_]
    distances: NDArray[np.float64]  # with MICo's self-distances taken out

    def points(self, observations: Rows) -> NDArray[Any]:
        """Each observation's row; -1 for one that the buffer did not hold."""
        row = {key: number for number, key in enumerate(self.keys.tolist())}
        return np.array([row.get(key, -1) for key in digests(observations).tolist()])

    def distance(self, first: NDArray[Any], second: NDArray[Any]) -> NDArray[np.float64]:
        return np.where((first < 0) | (second < 0), np.nan, self.distances[first, second])

    def arrays(self) -> dict[str, Any]:
        return {"keys": self.keys, "table": self.distances}


def observations_repeat(buffer: Buffer, steps: Steps) -> bool:
    """The share of observations seen once is the probability that the next is new (Good 1953)."""
    counts = np.unique(buffer.first_alike[steps.taken], return_counts=True)[1]
    return len(counts) <= MOST_OBSERVATIONS and (counts == 1).sum() <= MOST_NOVELTY * counts.sum()


@kernel()
def _sampled_updates(
    d: NDArray[np.float64], ahead: NDArray[np.int64], rewards: NDArray[np.float64], c_t: float
) -> float:
    """Castro 2020, Theorem 4, once for every action that two observations were both seen with."""
    change = 0.0
    for s in range(len(d)):
        for t in range(s):
            best = d[s, t]
            for a in range(ahead.shape[1]):
                if ahead[s, a] >= 0 and ahead[t, a] >= 0:
                    future = d[ahead[s, a], ahead[t, a]]
                    best = max(best, abs(rewards[s, a] - rewards[t, a]) + c_t * future)
            change = max(change, best - d[s, t])
            d[s, t] = d[t, s] = best
    return change


def _pairs(actions: NDArray[Any] | None, size: int) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Pairs among `size` shuffled steps; given their `actions`, only pairs that share one."""
    order = np.arange(size) if actions is None else np.argsort(actions, kind="stable")
    shifts = range(1, max(2, min(PARTNERS + 1, size)))
    first, second = np.tile(order, len(shifts)), np.concatenate([np.roll(order, s) for s in shifts])
    same = slice(None) if actions is None else actions[first] == actions[second]
    return first[same], second[same]


class _Fit:
    """The fixed point of some steps, and its error on others. The last entry absorbs."""

    def __init__(self, buffer: Buffer, steps: Steps, rows: NDArray[np.int64], kind: str) -> None:
        seen = buffer.first_alike
        self.known = np.union1d(seen[rows], seen[steps.absorbing])
        self.n = n = len(self.known)
        number = np.full(len(buffer), -1)
        number[self.known] = np.arange(n)
        self.steps, self.kind, self.here = steps, kind, number[seen]
        self.there = np.where(steps.terminated, n, self.here[steps.next_rows])
        # A step into an observation whose future was never seen is left out. Where that would leave
        # none, the steps stay put with their rewards: a truncation is no termination.
        stranded = rows[~np.isin(self.here[rows], self.here[rows[self.there[rows] >= 0]])]
        self.there[stranded] = self.here[stranded]
        self.rows = rows[self.there[rows] >= 0]
        self.absorbing = np.setdiff1d(np.arange(n + 1), self.here[self.rows])

    def solve(self, c_t: float, start: State | None) -> Iterator[float]:
        """Yields the last change after each sweep. A sweep depends on the table before it alone."""
        s, n, self.c_t = self.steps, self.n, c_t
        here, there, rows = self.here[self.rows], self.there[self.rows], self.rows
        rewards = s.rewards[rows] / s.reward_scale
        if self.kind == "standard":
            self.ahead = np.full((n + 1, s.n_actions), -1)
            self.rewards = np.zeros(self.ahead.shape)
            self.ahead[self.absorbing] = n
            self.ahead[here, s.actions[rows]], self.rewards[here, s.actions[rows]] = there, rewards
            self.d = np.zeros((n + 1, n + 1))
            self.d[:], change = (start.arrays["table"], start.facts["change"]) if start else (0, 1)
            while change > TOLERANCE:
                yield (change := _sampled_updates(self.d, self.ahead, self.rewards, c_t))
            return
        # MICo's update pairs independent steps, so its mean is the operator of their frequencies.
        counts = np.maximum(np.bincount(here, minlength=n + 1), 1)
        self.rewards = np.bincount(here, rewards, n + 1) / counts
        cells = np.append(here, self.absorbing), np.append(there, np.full(len(self.absorbing), n))
        probabilities = sparse.csr_array((1 / counts[cells[0]], cells), (n + 1, n + 1))
        if start:
            self.d = start.arrays["table"]
            return
        mdp = MDP.from_arrays([probabilities], self.rewards)
        self.d = bisimulation_metric(mdp, c_t, 1.0, TOLERANCE, "mico").distances
        yield 0.0

    def sides(self, rows: NDArray[np.int64]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """For pairs of steps: the distance that the table expects, and the sampled update's."""
        s, standard = self.steps, self.kind == "standard"
        rows = rows[(self.here[rows] >= 0) & (self.there[rows] >= 0)]
        pairs = rows[np.stack(_pairs(s.actions[rows] if standard else None, len(rows)))]
        here, future = self.here[pairs], self.c_t * self.d[tuple(self.there[pairs])]
        if not standard:
            return self.d[tuple(here)], np.abs(np.subtract(*self.rewards[here])) + future
        ahead, rewards = self.ahead[here, s.actions[pairs]], self.rewards[here, s.actions[pairs]]
        expected = np.abs(np.subtract(*rewards)) + self.c_t * self.d[tuple(ahead)]
        expected = np.where((ahead >= 0).all(0), expected, self.d[tuple(here)])
        return expected, np.abs(np.subtract(*s.rewards[pairs])) / s.reward_scale + future


def fit_table(
    buffer: Buffer,
    steps: Steps,
    held_out: NDArray[np.int64],
    kind: str,
    c_t: float,
    checkpoint: Checkpoint,
    report: Callable[[float], None],
) -> tuple[Table, tuple[NDArray[np.float64], NDArray[np.float64]]]:
    """The table of all steps, in units of the largest reward, and `sides` for the held-out ones."""
    partial, whole = (
        _Fit(buffer, steps, rows, kind)
        for rows in (np.setdiff1d(steps.taken, held_out), steps.taken)
    )
    for done, (phase, fit) in enumerate((("partial table", partial), ("whole table", whole))):
        for change in fit.solve(c_t, checkpoint.get(phase)):
            if change <= TOLERANCE or checkpoint.due():
                checkpoint.save(phase, State({"table": fit.d}, {"change": change}))
            # The change falls geometrically, so its logarithm measures the work done.
            report((done + math.log(min(max(change, TOLERANCE), 1), TOLERANCE)) / 2)
    d = whole.d[:-1, :-1]
    reduced = np.maximum(d - (d.diagonal()[:, None] + d.diagonal()) / 2, 0)
    return Table(digests(take(buffer.observations, whole.known)), reduced), partial.sides(held_out)
