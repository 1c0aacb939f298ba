"""Splitting and thinning a buffer by blocks of consecutive rows, which keep their transitions."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from statemetric.buffers.buffer import COLUMNS, Buffer
from statemetric.buffers.rows import Selected

SHORTEST, LONGEST, WANTED = 10, 500, 40  # rows of a block cut from an episode; blocks in a buffer
HELD_OUT = 0.1


def _rows_so_far(buffer: Buffer) -> NDArray[np.int64]:
    """Per row, how many rows lie in the blocks before its own, in a fixed random order of blocks.

    A block is an episode, or a piece of one where episodes are long or few.
    """
    rows = np.arange(len(buffer))
    starts = rows == 0 if buffer.episode_starts is None else buffer.episode_starts
    age = rows - np.maximum.accumulate(rows * starts)
    blocks = np.cumsum(age % np.clip(len(buffer) // WANTED, SHORTEST, LONGEST) == 0) - 1
    places = np.random.default_rng(0).permutation(blocks[-1] + 1)[blocks]
    return np.r_[0, np.bincount(places).cumsum()][places]


def held_out(buffer: Buffer) -> NDArray[np.bool_]:
    """Up to a tenth of the rows, the same for every seed."""
    return _rows_so_far(buffer) >= (1 - HELD_OUT) * len(buffer)


def selected(buffer: Buffer, keep: NDArray[np.bool_]) -> Buffer:
    """Those rows, without reading any. An episode starts wherever rows were skipped."""
    if keep.all():
        return buffer
    rows = np.flatnonzero(keep)
    columns = {name: own[rows] for name in COLUMNS if (own := getattr(buffer, name)) is not None}
    if buffer.episode_starts is not None:
        columns["episode_starts"] |= np.diff(rows, prepend=-1) > 1
    return replace(buffer, observations=Selected(buffer.observations, rows), **columns)


def thinned(buffer: Buffer, most_rows: int) -> Buffer:
    """Blocks from all over the buffer, of about so many rows in all."""
    return selected(buffer, _rows_so_far(buffer) < most_rows)


def training_part(buffer: Buffer, most_rows: int) -> Buffer:
    """About so many of the rows that are not held out."""
    return thinned(selected(buffer, ~held_out(buffer)), most_rows)
