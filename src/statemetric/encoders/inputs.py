"""Preprocessing: from stored observations to the input of each trunk."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional as F

from statemetric.buffers.observations import Part, columns_of
from statemetric.encoders.migration import rename_statistics
from statemetric.errors import InputError

Columns = dict[str, Tensor]  # by key of the observation; "" if it has no keys
Tensors = Tensor | dict[str, Tensor]  # a lone trunk's input, or several by the trunks' names
OBSERVATION, VECTORS = "observation", "vectors"  # a lone trunk; the trunk beside a Dict's images


def by_trunk(inputs: Tensors) -> dict[str, Tensor]:
    return inputs if isinstance(inputs, dict) else {OBSERVATION: inputs}


def map_tensors(function: Callable[[Tensor], Tensor], inputs: Tensors) -> Tensors:
    if isinstance(inputs, dict):
        return {name: function(tensor) for name, tensor in inputs.items()}
    return function(inputs)


def to_tensors(batch: NDArray[np.generic], device: torch.device | str = "cpu") -> Columns:
    """Each part on the device. Bytes travel as bytes."""

    def one(column: NDArray[np.generic]) -> Tensor:
        kind = column.dtype if column.dtype in (np.uint8, np.int64) else np.float32
        return torch.from_numpy(np.array(column, dtype=kind, order="C")).to(device)

    return {key: one(column) for key, column in columns_of(batch).items()}


class Preprocessor(nn.Module):
    """One trunk's input: one-hot categories, scaled and shrunk images, standardised vectors.

    A lone image comes out as (n, planes, height, width); anything else as (n, features).
    """

    mean: Tensor
    deviation: Tensor

    def __init__(self, parts: Sequence[Part], largest_side: int, centred: bool) -> None:
        super().__init__()
        self.parts, self.largest_side = tuple(parts), largest_side
        self.is_image = len(parts) == 1 and bool(parts[0].layout)
        shapes = [self._shape(part) for part in parts]
        self.sizes = [math.prod(shape) for shape in shapes]
        self.shape = shapes[0] if self.is_image else (sum(self.sizes),)
        statistics = () if self.is_image else self.shape
        self.register_buffer("mean", torch.zeros(self.shape if centred else statistics))
        self.register_buffer("deviation", torch.ones(statistics))

    def _shrink(self, part: Part) -> tuple[int, ...]:
        factor = math.ceil(max(part.sides) / self.largest_side)
        return tuple(min(factor, side) for side in part.sides)

    def _shape(self, part: Part) -> tuple[int, ...]:
        if not part.layout:
            return (part.categories or math.prod(part.shape),)
        (height, width), (down, across) = part.sides, self._shrink(part)
        return math.prod(part.shape) // (height * width), -(-height // down), -(-width // across)

    def _read(self, part: Part, column: Tensor) -> Tensor:
        if part.categories:
            entries = zip(column.reshape(column.shape[0], -1).long().T, part.entries, strict=True)
            codes = [F.one_hot(values - start, stop - start) for values, (start, stop) in entries]
            return torch.cat(codes, 1).float()
        if not part.layout:
            return column.reshape(column.shape[0], -1).float()
        planes = column.movedim([1 + part.layout.index(axis) for axis in "HW"], [-2, -1])
        planes = planes.reshape(column.shape[0], -1, *planes.shape[-2:]).float()
        if (factors := self._shrink(part)) != (1, 1):
            planes = F.avg_pool2d(planes, factors, ceil_mode=True)
        return planes / part.divisor

    def forward(self, columns: Columns) -> Tensor:
        pieces = [self._read(part, columns[part.key]) for part in self.parts]
        joined = pieces[0] if len(pieces) == 1 else torch.cat([p.flatten(1) for p in pieces], 1)
        return (joined - self.mean).div_(self.deviation)

    def standardise(self, sample: Columns) -> None:
        """Per feature for a vector; by one mean and deviation for an image or a one-hot code.

        A centred image loses the mean frame instead, so that only what changes is left.
        """
        if self.is_image and self.mean.ndim:
            self.mean.copy_(self(sample).mean(0))
            deviation = self(sample).square().mean().sqrt()
            self.deviation.fill_(deviation if deviation > 1e-6 * self.mean.abs().max() else 1.0)
            return
        whole = self(sample).flatten(1)
        means, deviations = [], []
        for part, piece in zip(self.parts, whole.split(self.sizes, 1), strict=True):
            axes = (0, 1) if part.layout or part.categories else (0,)
            deviation, mean = torch.std_mean(piece, axes, correction=0)
            constant = deviation <= 1e-6 * mean.abs()
            means.append(mean.expand(piece.shape[1]))
            deviations.append(torch.where(constant, 1.0, deviation).expand(piece.shape[1]))
        self.mean.copy_(means[0][0] if self.is_image else torch.cat(means))
        self.deviation.copy_(deviations[0][0] if self.is_image else torch.cat(deviations))

    def restore(self, inputs: Tensor) -> Columns:
        """Undo the standardisation, and split by key."""
        whole = inputs * self.deviation + self.mean
        pieces = [whole] if self.is_image else whole.split(self.sizes, 1)
        return {part.key: piece for part, piece in zip(self.parts, pieces, strict=True)}


class Inputs(nn.ModuleDict):
    """A preprocessor for each trunk: one for each image key, and one for all other keys.

    With `flat` there is one, which reads every key. A lone one is `OBSERVATION`, unless `named`.
    """

    def __init__(
        self,
        parts: Sequence[Part],
        largest_side: int,
        centred: bool = False,
        flat: bool = False,
        named: bool = False,
    ) -> None:
        groups: dict[str, list[Part]] = {}
        for part in parts:
            name = "image:" + part.key.replace("%", "%25").replace(".", "%2E")  # torch bans dots
            groups.setdefault(name if part.layout else VECTORS, []).append(part)
        if flat or (len(groups) == 1 and not named):
            groups = {OBSERVATION: list(parts)}
        made = {name: Preprocessor(own, largest_side, centred) for name, own in groups.items()}
        super().__init__(made)
        self.parts, self.largest_side, self._each = tuple(parts), largest_side, made
        self.shapes = {name: one.shape for name, one in made.items()}
        self.size = sum(map(math.prod, self.shapes.values()))
        self.is_image = len(parts) == 1 and bool(parts[0].layout)

    @property
    def device(self) -> torch.device:
        return next(self.buffers()).device

    def forward(self, columns: Columns) -> Tensors:
        inputs = {name: preprocessor(columns) for name, preprocessor in self.items()}
        return inputs.get(OBSERVATION, inputs)

    def standardise(self, sample: Columns) -> None:
        for preprocessor in self._each.values():
            preprocessor.standardise(sample)

    def restore(self, inputs: Tensors) -> Tensor:
        """Unstandardised: a lone image, or else one vector with the keys in order."""
        columns: Columns = {}
        for name, tensor in by_trunk(inputs).items():
            columns |= self._each[name].restore(tensor)
        pieces = [columns[part.key] for part in self.parts]
        return pieces[0] if self.is_image else torch.cat([p.flatten(1) for p in pieces], 1)

    def _load_from_state_dict(self, state: Any, prefix: str, *rest: Any) -> None:
        rename_statistics(state, prefix, OBSERVATION)
        super()._load_from_state_dict(state, prefix, *rest)

    def checked(self, batch: NDArray[np.generic], kind: str = "observations") -> Columns:
        """The batch as tensors, or an error that says how it differs from what is expected."""
        columns = to_tensors(batch, self.device)
        for part in self.parts:
            name = f'The values of the key "{part.key}"' if part.key else f"The {kind}"
            if part.key not in columns:
                found = f"have the keys {list(columns)}" if "" not in columns else "are one array"
                wanted = f'the key "{part.key}"' if part.key else "one array"
                raise InputError(f"The {kind} {found}, but the encoder reads {wanted}.")
            column = columns[part.key]
            if _squeezed(column.shape[1:]) != _squeezed(part.shape):
                alone = " For a single one, pass x[None]." * (column.shape == part.shape)
                raise InputError(
                    f"{name} have shape {tuple(column.shape[1:])}, but the encoder reads "
                    f"{part.shape}. Give a batch, with one such {kind[:-1]} per row.{alone}"
                )
            columns[part.key] = column.reshape(len(column), *part.shape)
            if column.is_floating_point() and not column.isfinite().all():
                raise InputError(f"{name} hold NaN or infinity. Remove or fix those rows.")
            if part.categories and not part.holds(columns_of(batch)[part.key]):
                raise InputError(f"{name} must be whole numbers {part.values_in_words}.")
            if (
                part.layout
                and part.divisor == 255
                and column.is_floating_point()
                and 0 < column.max() <= 1
            ):
                raise InputError(
                    f"{name} lie in [0, 1], but the encoder was trained on bytes from 0 to 255. "
                    "Give the frames unscaled."
                )
        return columns


def _squeezed(shape: Sequence[int]) -> list[int]:
    return [side for side in shape if side != 1]
