"""Batches for an encoder with memory: subsequences, and the method's own samples among them."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from torch import Tensor

from statemetric.buffers.sampling import episode_pieces
from statemetric.encoders.inputs import by_trunk, map_tensors
from statemetric.encoders.memory import PREVIOUS, RESETS, PreviousAction
from statemetric.errors import InputError
from statemetric.learn.batch import Batch
from statemetric.learn.batches import MOST_CACHED_BYTES, Batches, augmented
from statemetric.learn.method import Method, Rows

FEWEST_SEQUENCES = 8
SAMPLES_PER_ROW, MOST_SAMPLES = 16, 1 << 21


def frames_per_update(method: Method) -> int:
    return max(method.batch or 0, FEWEST_SEQUENCES * method.sequence_length)


class SequenceBatches(Batches):
    """`inputs` holds subsequences end to end, and the memory starts empty in each.

    The method's sampler knows nothing of them. It is asked once for many samples, and an update
    takes those that lie inside its subsequences.
    """

    def __init__(self, previous: PreviousAction, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._previous = previous
        self._pieces = episode_pieces(self._buffer, self._method.sequence_length)

    @cached_property
    def _pool(self) -> tuple[Rows, Rows, Rows]:
        """The samples, with the first and the last row of each, in order of the first."""
        method, size = self._method, min(SAMPLES_PER_ROW * len(self._buffer), MOST_SAMPLES)
        samples = self._sampled(np.random.default_rng([self._seed, 0, 1]), size, 0)
        first, last = np.ma.getdata(samples).min(0), np.ma.getdata(samples).max(0)
        within = last - first <= self._buffer.steps_left[first]
        fits = within & (last - first < method.sequence_length)
        if fits.mean() < 0.5:
            cure = "Leave memory out, or sample rows that are near in time."
            if within.mean() >= 0.5:
                cure = f"Raise sequence_length to {2 * (last - first)[within].max()}."
            raise InputError(
                f"With memory, a sample's rows must lie within {method.sequence_length} steps of "
                f"one episode, and {1 - fits.mean():.0%} of those of {method.name} do not. {cure}"
            )
        order = np.flatnonzero(fits)[first[fits].argsort(kind="stable")]
        return samples[:, order], first[order], last[order]

    @cached_property
    def _all_previous(self) -> Tensor | None:
        fits = 4 * len(self._buffer) * self._previous.size <= MOST_CACHED_BYTES // 8
        return self._previous_of(np.arange(len(self._buffer))) if fits else None

    def _previous_of(self, rows: Rows) -> Tensor:
        return self._previous.of_rows(self._buffer, rows, self._device)

    def __getitem__(self, update: int) -> Batch:
        rng, size = np.random.default_rng([self._seed, update]), self._method.batch or 0
        (samples, first, last), inside = self._pool, np.empty(0, np.int64)
        while not inside.size:
            begins, ends = self._pieces(rng, frames_per_update(self._method))
            candidates, owners = _ranges(first.searchsorted(begins), first.searchsorted(ends))
            inside = np.flatnonzero(last[candidates] < ends[owners])
        # Evenly spaced, so that few frames are encoded in vain.
        chosen = inside[((rng.permutation(size) + rng.random()) * len(inside) / size).astype(int)]
        (frames, pieces), rows = _ranges(begins, ends), samples[:, candidates[chosen]]
        places = np.ma.getdata(rows) + ((ends - begins).cumsum() - ends)[owners[chosen]]
        batch = self.of(rows, self._progress(update), int(rng.integers(2**63)), frames[None])
        if self._augment is None:
            in_order = map_tensors(lambda x: x.index_select(0, batch.index[0]), batch.inputs)
            batch = replace(batch, inputs=in_order, targets=in_order)
        else:
            batch = augmented(batch, self._augment)
        cached = self._all_previous
        history = {
            PREVIOUS: self._previous_of(frames) if cached is None else cached[self._tensor(frames)],
            RESETS: self._tensor(frames == begins[pieces]),
        }
        return replace(batch, inputs=by_trunk(batch.inputs) | history, index=self._tensor(places))


def _ranges(begins: Rows, ends: Rows) -> tuple[Rows, Rows]:
    """The numbers of all these ranges end to end, and which range each is from."""
    owners = np.arange(len(begins)).repeat(ends - begins)
    return np.arange(len(owners)) + (ends - (ends - begins).cumsum())[owners], owners
