"""From a buffer to a method's batches. Row numbers end here."""

import math
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from statemetric.buffers.buffer import Buffer
from statemetric.buffers.observations import chunks, take
from statemetric.buffers.rows import Selected
from statemetric.buffers.steps import Steps
from statemetric.encoders.inputs import (
    OBSERVATION,
    Columns,
    Inputs,
    Tensors,
    by_trunk,
    map_tensors,
    to_tensors,
)
from statemetric.encoders.networks import seeded
from statemetric.encoders.points import PointInputs
from statemetric.errors import InputError
from statemetric.learn.batch import Batch, sent
from statemetric.learn.method import Augment, Method, Rows, has_user_code

Distances = Callable[[Rows, Rows], NDArray[np.float64]]  # between rows, at most about 1
MOST_CACHED_BYTES = 512 << 20


class Batches:
    """An update's batch depends on the seed and the update's number alone, so a run can resume.

    `preprocess` is for a network that reads observations in a way of its own, not through `inputs`.
    """

    def __init__(
        self,
        buffer: Buffer,
        method: Method,
        inputs: Inputs,
        steps: Steps | None,
        distances: Distances | None,
        seed: int,
        preprocess: Callable[[Columns], Any] | None = None,
    ) -> None:
        self._buffer, self._method, self._inputs, self._steps = buffer, method, inputs, steps
        self._distances, self._seed, self._preprocess = distances, seed, preprocess
        self._device, self._distinct = inputs.device, np.unique(buffer.first_alike)
        self._augment = method.augmentation(buffer)
        self._sample, self._fetch = method.sampler(buffer), _fetcher(buffer, self._device)

    @cached_property
    def _cached(self) -> Tensors | None:
        """Preprocessing images can take longer than training on them; then it is done once."""
        rows, inputs = self._buffer.observations, self._inputs
        draws = self._method.steps * (self._method.batch or 0)
        shrinks = inputs.is_image and inputs.size < math.prod(rows.shape[1:]) and draws > len(rows)
        fits = not self._preprocess and 4 * inputs.size * len(rows) <= MOST_CACHED_BYTES
        if not (isinstance(inputs, PointInputs) or (shrinks and fits)):
            return None
        rows = Selected(rows, self._distinct)
        cached = {
            name: torch.empty(len(rows), *shape, device=self._device)
            for name, shape in inputs.shapes.items()
        }
        for part in chunks(rows, 2 << 20):
            for name, tensor in by_trunk(inputs(inputs.checked(take(rows, part)))).items():
                cached[name][part] = tensor
        return cached.get(OBSERVATION, cached)

    def __getitem__(self, update: int) -> Batch:
        rng = np.random.default_rng([self._seed, update])
        sampled = self._sampled(rng, self._method.batch or 0, update)
        batch = self.of(sampled, self._progress(update), int(rng.integers(2**63)))
        return batch if self._augment is None else augmented(batch, self._augment)

    def _progress(self, update: int) -> float:
        return min(1.0, update / max(self._method.steps, 1))

    def _sampled(self, rng: np.random.Generator, size: int, update: int) -> Rows:
        with seeded(update + (self._seed << 32)) if has_user_code(self._method) else nullcontext():
            sampled = np.atleast_2d(self._sample(rng, size))
        rows = np.ma.getdata(sampled)
        whole = rows.ndim == 2 and rows.size and rows.dtype.kind in "iu"
        whole = whole and not rows.shape[0] == size != rows.shape[1]  # transposed
        if not whole or rows.min() < 0 or rows.max() >= len(self._buffer):
            raise InputError(
                f"The sampler of {self._method.name} gave {rows!r:.80}. It must give whole numbers "
                f"from 0 to {len(self._buffer) - 1}, in an array of shape (members, {size})."
            )
        return sampled.astype(np.int64)

    def of(
        self, rows: Rows, progress: float = 1.0, seed: int = 0, frames: Rows | None = None
    ) -> Batch:
        """`inputs` and `index` are those of `frames`, if it is given."""
        rows, valid = np.ma.getdata(rows), ~np.ma.getmaskarray(rows)
        frames = rows if frames is None else frames
        distinct, index = np.unique(self._buffer.first_alike[frames], return_inverse=True)
        if self._cached is None:
            inputs = targets = self._inputs(columns := self._fetch(distinct))
            inputs = self._preprocess(columns) if self._preprocess else inputs
        else:
            places = self._tensor(np.searchsorted(self._distinct, distinct))
            inputs = targets = map_tensors(lambda x: x[places], self._cached)
        nothing = np.empty(0, np.float32)
        arrays: dict[str, NDArray[Any]] = dict.fromkeys(
            ("actions", "rewards", "ends", "absorbing", "distances"), nothing
        )
        arrays |= {"index": index.reshape(frames.shape), "offsets": rows - rows[0], "valid": valid}
        if self._steps is not None:
            arrays |= _steps_at(self._steps, rows, seed)
        if self._distances is not None:
            arrays["distances"] = self._distances(*self._method.pairs(rows))
        return Batch(
            inputs=inputs,
            targets=targets,
            progress=progress,
            generator=torch.Generator().manual_seed(seed),
            **{name: self._tensor(array) for name, array in arrays.items()},
        )

    def _tensor(self, array: NDArray[Any]) -> torch.Tensor:
        single = array.astype(np.float32) if array.dtype == np.float64 else array
        return sent(torch.from_numpy(single), self._device)


def augmented(batch: Batch, augment: Augment) -> Batch:
    """Each member gets a copy of its own, so that equal observations are altered independently."""
    inputs, index = map_tensors(batch.spread, batch.inputs), batch.index
    with seeded(batch.generator.initial_seed() + 2):
        altered = augment(inputs, batch.generator)
    wanted, found = (
        {name: getattr(tensor, "shape", None) for name, tensor in by_trunk(x).items()}
        for x in (inputs, altered)
    )
    if found != wanted:
        raise InputError(f"An augmentation must keep its inputs' shapes, {wanted}, not {found}.")
    return replace(
        batch,
        inputs=map_tensors(lambda x: x.flatten(0, 1), altered),
        targets=map_tensors(lambda x: x[index.flatten()], batch.targets),
        index=torch.arange(index.numel(), device=index.device).view_as(index),
    )


def _steps_at(steps: Steps, rows: Rows, seed: int) -> dict[str, NDArray[Any]]:
    """An absorbing row takes the action of any other, since all of them lead back to it."""
    absorbing = steps.next_rows[rows] == rows
    others = torch.randint(
        len(steps.next_rows), rows.shape, generator=torch.Generator().manual_seed(seed)
    )
    actions = steps.actions[np.where(absorbing, others.numpy(), rows)]
    codes = actions[..., None] == np.arange(steps.n_actions) if steps.n_actions else actions
    return {
        "actions": codes.astype(np.float32),
        "rewards": steps.rewards[rows] / steps.reward_scale,
        "ends": steps.terminated[rows],
        "absorbing": absorbing,
    }


def _fetcher(buffer: Buffer, device: torch.device) -> Callable[[Rows], Columns]:
    """Read rows from the GPU's own copy of the observations, where one fits."""
    observations = buffer.observations
    size = len(buffer) * sum(c.nbytes for c in to_tensors(take(observations, slice(1))).values())
    if device.type != "cuda" or size > torch.cuda.mem_get_info(device)[0] / 4:
        return lambda rows: {
            k: sent(c, device) for k, c in to_tensors(take(observations, rows)).items()
        }
    pieces = [to_tensors(take(observations, rows), device) for rows in chunks(observations)]
    resident = {key: torch.cat([piece[key] for piece in pieces]) for key in pieces[0]}
    return lambda rows: {k: c[sent(torch.from_numpy(rows), device)] for k, c in resident.items()}
