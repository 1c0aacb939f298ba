"""Rows, pairs, triplets and subsequences from a buffer.

Each function checks the buffer once and returns a sampler, which gives (members, size) row numbers.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from statemetric.buffers.buffer import Buffer
from statemetric.buffers.observations import describe
from statemetric.buffers.steps import Steps
from statemetric.errors import InputError

Sampler = Callable[[np.random.Generator, int], NDArray[np.int64]]


def rows_with_future(buffer: Buffer, steps: int, purpose: str) -> NDArray[np.int64]:
    rows = np.flatnonzero(buffer.steps_left >= steps)
    if not rows.size:
        raise InputError(
            f"The episodes are too short for {purpose}: the longest has "
            f"{buffer.steps_left.max() + 1} observations, and it takes {steps + 1}. "
            "Check episode_starts, or collect longer episodes."
        )
    return rows


def usual_batch(buffer: Buffer) -> int:
    """Temporal losses are noisy, so batches are large wherever observations are small or repeat."""
    parts = describe(buffer.observations, buffer.categories)
    small = sum(part.categories or np.prod(part.shape) for part in parts) <= 256
    return 512 if small or len(np.unique(buffer.first_alike)) <= 256 else 64


def single_rows(buffer: Buffer) -> Sampler:
    return lambda rng, size: rng.integers(len(buffer), size=(1, size))


def consecutive_pairs(buffer: Buffer) -> Sampler:
    firsts = rows_with_future(buffer, 1, "a pair")
    return lambda rng, size: rng.choice(firsts, size) + np.arange(2)[:, None]


def transitions(steps: Steps, without: NDArray[np.int64] | None = None) -> Sampler:
    """A row and the next. Absorbing rows are among them, or terminations would not be learned."""
    firsts = np.setdiff1d(np.flatnonzero(steps.next_rows >= 0), [] if without is None else without)

    def sample(rng: np.random.Generator, size: int) -> NDArray[np.int64]:
        rows = rng.choice(firsts, size)
        return np.stack([rows, steps.next_rows[rows]])

    return sample


def subsequences(buffer: Buffer, length: int) -> Sampler:
    """`length` consecutive rows. Past an episode's end its last row repeats, and is masked."""
    firsts, offsets = rows_with_future(buffer, 1, "a pair"), np.arange(length)[:, None]

    def sample(rng: np.random.Generator, size: int) -> NDArray[np.int64]:
        rows = rng.choice(firsts, size)
        left = buffer.steps_left[rows]
        return np.ma.masked_array(rows + np.minimum(left, offsets), offsets > left)

    return sample


def episode_pieces(
    buffer: Buffer, length: int
) -> Callable[[np.random.Generator, int], tuple[NDArray[np.int64], NDArray[np.int64]]]:
    """From `(rng, rows)`, the begins and ends of pieces that hold about so many rows in all.

    A piece is a whole episode, or where that exceeds `length`, what a window that slides over it
    covers. Every row is as likely as any other to be in one.
    """
    stops = np.flatnonzero(buffer.steps_left == 0) + 1
    starts = np.r_[0, stops[:-1]]
    whole = stops - starts <= length
    windows = np.r_[0, np.where(whole, length, stops - starts + length - 1).cumsum()]
    mean_rows = length * len(buffer) / windows[-1]

    def sample(rng: np.random.Generator, rows: int) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        drawn = rng.integers(windows[-1], size=int(2 * rows / mean_rows) + 8)
        e = windows.searchsorted(drawn, "right") - 1
        ends = np.where(whole[e], stops[e], starts[e] + drawn - windows[e] + 1)
        begins, ends = np.maximum(ends - length, starts[e]), np.minimum(ends, stops[e])
        count = (ends - begins).cumsum().searchsorted(rows) + 1
        return begins[:count], ends[:count]

    return sample


def multi_step_triples(buffer: Buffer, firsts: NDArray[np.int64], horizon: int) -> Sampler:
    """One of `firsts`, the next row, and one up to `horizon` rows on in the same episode."""

    def sample(rng: np.random.Generator, size: int) -> NDArray[np.int64]:
        rows = rng.choice(firsts, size)
        reach = rng.integers(min(2, horizon), horizon, size, endpoint=True)
        return rows + np.minimum(buffer.steps_left[rows], [0 * reach, 0 * reach + 1, reach])

    return sample


def temporal_triplets(buffer: Buffer, window: int, both_ways: bool = False) -> Sampler:
    """Anchor, positive and negative in that order in one episode, each up to half a window apart.

    `both_ways` reads every other triplet backwards. Otherwise a state that ends episodes is only
    ever a negative, and is pushed away from all others.
    """
    anchors = rows_with_future(buffer, 2, "a triplet")

    def sample(rng: np.random.Generator, size: int) -> NDArray[np.int64]:
        anchor = rng.choice(anchors, size)
        reach = np.minimum(buffer.steps_left[anchor], window)
        positive = anchor + rng.integers(1, reach // 2, endpoint=True)
        negative = positive + rng.integers(1, reach - reach // 2, endpoint=True)
        rows = np.stack([anchor, positive, negative])
        return np.where(both_ways & (np.arange(size) % 2 == 1), rows[::-1], rows)

    return sample


def _factors(buffer: Buffer) -> NDArray[np.float64]:
    if buffer.factors is None:
        raise InputError("Supervised training needs true factors, and the buffer has none.")
    if buffer.factors.dtype.kind not in "biuf" or not np.isfinite(buffer.factors).all():
        raise InputError("The buffer's factors must all be finite numbers.")
    return buffer.factors.astype(np.float64)


def factor_triplets(buffer: Buffer) -> Sampler:
    """Three random rows; the positive is the nearer in L1, with each factor scaled to [0, 1]."""
    factors = _factors(buffer)
    factors /= np.maximum(np.ptp(factors, axis=0), 1e-300)

    def sample(rng: np.random.Generator, size: int) -> NDArray[np.int64]:
        rows = rng.integers(len(buffer), size=(3, size))
        first, second = np.abs(factors[rows[1:]] - factors[rows[0]]).sum(-1)
        return np.where(first <= second, rows, rows[[0, 2, 1]])

    return sample


def factor_pairs(buffer: Buffer) -> Sampler:
    """Pairs in which some factors are redrawn: one half of the time, else from 1 to all but one.

    A combination that the buffer lacks is drawn again a few times, then left as an equal pair.
    """
    codes = np.column_stack([np.unique(f, return_inverse=True)[1] for f in _factors(buffer).T])
    sizes = codes.max(0) + 1
    if len(buffer) < 0.02 * np.prod(sizes, dtype=float):
        raise InputError(
            "Pairs by factors need rows that differ in few factors, but the buffer holds under 2% "
            "of their combinations. Use a triplet method, or pairs by time."
        )
    lookup = np.full(sizes, -1)
    lookup[tuple(codes.T)] = np.arange(len(buffer))

    def sample(rng: np.random.Generator, size: int) -> NDArray[np.int64]:
        rows = np.tile(rng.integers(len(buffer), size=size), (2, 1))
        wanted = np.arange(size)
        for _ in range(50):
            shape = (len(wanted), len(sizes))
            count = np.where(
                rng.random(shape[0]) < 0.5, 1, rng.integers(1, max(shape[1], 2), shape[0])
            )
            redrawn = rng.random(shape).argsort(1) < count[:, None]
            new = np.where(redrawn, rng.integers(sizes, size=shape), codes[rows[0, wanted]])
            found = lookup[tuple(new.T)]
            rows[1, wanted[found >= 0]] = found[found >= 0]
            if not (wanted := wanted[found < 0]).size:
                break
        return rows

    return sample
