"""What observations are: categories, vectors or images, alone or as the parts of a Dict.

Many observations are always one array. Dict and Tuple observations become a structured array.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from statemetric.envs.checks import leaves
from statemetric.envs.pixels import SMALLEST_IMAGE_SIDE
from statemetric.errors import InputError, listed, notice
from statemetric.files.archives import release_pages

MOST_CATEGORIES = 100_000
MAPPED_AT_ONCE = 32  # scattered rows; the system may map megabytes around each one


class Rows(Protocol):
    """An array, or something on disk that gives the rows asked of it."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> np.dtype[Any]: ...
    def __len__(self) -> int: ...
    def __getitem__(self, rows: Any, /) -> Any: ...


def take(observations: Rows, rows: NDArray[Any] | slice) -> NDArray[Any]:
    if (
        isinstance(observations, np.memmap)
        and isinstance(rows, np.ndarray)
        and len(rows) > MAPPED_AT_ONCE
    ):
        groups = np.array_split(rows, -(-len(rows) // MAPPED_AT_ONCE))
        return np.concatenate([take(observations, group) for group in groups])
    taken = np.array(observations[rows], copy=True if isinstance(rows, slice) else None)
    release_pages(observations)
    return taken


def row_bytes(observations: Rows) -> int:
    return int(np.prod(observations.shape[1:])) * observations.dtype.itemsize


def row_shape(rows: Rows) -> object:
    """A tuple, or one per key for Dict observations."""
    return {key: rows.dtype[key].shape for key in rows.dtype.names or ()} or rows.shape[1:]


def chunks(observations: Rows, most_bytes: int = 8 << 20, most_rows: int = 1 << 16) -> list[slice]:
    size = min(most_rows, max(1, most_bytes // max(row_bytes(observations), 1)))
    return [slice(first, first + size) for first in range(0, len(observations), size)]


def categories_of(space: spaces.Space[Any]) -> dict[str, int]:
    return {
        key: int(part.start + part.n)
        for key, part in leaves(space).items()
        if isinstance(part, spaces.Discrete) and part.start >= 0
    }


def from_columns(columns: Mapping[str, Any]) -> NDArray[Any]:
    """One array from a batch per part. Text, such as MiniGrid's mission, is left out."""
    try:
        arrays = {key: np.asarray(column) for key, column in sorted(columns.items())}
    except ValueError as error:
        raise InputError("The observations differ in shape. Bring them to one size.") from error
    arrays = {key: array for key, array in arrays.items() if array.dtype.kind in "biuf"}
    if not arrays:
        raise InputError("The observations hold no numbers. Use arrays, or a Dict of arrays.")
    if "" in arrays:
        return arrays[""]
    if len(lengths := {array.shape[:1] for array in arrays.values()}) > 1 or () in lengths:
        raise InputError("Each part of a Dict observation needs one row per observation.")
    batch = np.empty(lengths.pop(), [(key, a.dtype, a.shape[1:]) for key, a in arrays.items()])
    for key, array in arrays.items():
        batch[key] = array
    return batch


def note_text(observation: Any) -> None:
    """Name the parts that `from_columns` leaves out."""
    parts = leaves(observation)
    if text := [
        key for key, part in parts.items() if key and np.asarray(part).dtype.kind not in "biuf"
    ]:
        notice(f"Parts of the observations are not numbers, and were left out: {listed(text)}.")


def stack(observations: Sequence[Any]) -> NDArray[Any]:
    rows = [leaves(observation) for observation in observations]
    if any(row.keys() != rows[0].keys() for row in rows):
        raise InputError("The observations differ in their keys. Give each the same parts.")
    return from_columns({key: [row[key] for row in rows] for key in rows[0]})


def as_batch(observations: Any) -> Any:
    """`Rows` from an array, a tensor, a Dict of batches or a list of observations."""
    if hasattr(observations, "detach"):
        return observations.detach().cpu().numpy()
    if hasattr(observations, "shape") and hasattr(observations, "dtype"):
        return observations
    if isinstance(observations, Mapping):
        return from_columns(leaves(observations))
    if isinstance(observations, Sequence) and not isinstance(observations, str) and observations:
        return stack(observations)
    raise InputError(f"Expected an array with one observation per row, not {observations!r:.60}.")


def as_column(name: str, given: Any) -> NDArray[Any]:
    try:
        return np.asarray(given.detach().cpu() if hasattr(given, "detach") else given)
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"The rows of {name} differ in length. Bring them to one.") from error


def columns_of(batch: NDArray[Any]) -> dict[str, NDArray[Any]]:
    return {key: batch[key] for key in batch.dtype.names} if batch.dtype.names else {"": batch}


@dataclass(frozen=True)
class Part:
    """How to read one part of an observation."""

    key: str
    shape: tuple[int, ...]
    categories: int = 0  # above 0 for a Discrete part
    layout: str = ""  # for an image, its axes: Height, Width, Channel, Stack
    divisor: float = 1.0  # 255 for pixels in bytes

    @property
    def sides(self) -> tuple[int, ...]:
        return tuple(self.shape[self.layout.index(axis)] for axis in "HW")

    def as_planes(self, batch: NDArray[Any]) -> NDArray[Any]:
        """(rows, planes, height, width). Anything but an image is one plane of one line."""
        if not self.layout:
            return batch.reshape(len(batch), 1, 1, -1)
        planes = np.moveaxis(batch, [1 + self.layout.index(axis) for axis in "HW"], [-2, -1])
        return planes.reshape(len(batch), -1, *planes.shape[-2:])


def _guess_layout(shape: tuple[int, ...]) -> str:
    if len(shape) == 2:
        layout = "HW"
    elif len(shape) in (3, 4):
        layout = "S" * (len(shape) - 3) + ("CHW" if shape[-3] < shape[-1] else "HWC")
    else:
        return ""
    return layout if min(Part("", shape, layout=layout).sides) >= SMALLEST_IMAGE_SIDE else ""


def may_be_stack(shape: tuple[int, ...]) -> bool:
    """Whether it could be several images along the first axis."""
    return _guess_layout(shape)[:1] in ("S", "C") and shape[0] > 1


def _span(observations: Rows, key: str) -> tuple[Any, Any]:
    blocks = (columns_of(take(observations, part))[key] for part in chunks(observations))
    least, most = zip(*((block.min(), block.max()) for block in blocks), strict=True)
    return min(least), max(most)


def check_categories(observations: Rows, categories: Mapping[str, int]) -> None:
    """Check the stated sizes of Discrete parts, unless that would read from disk."""
    if type(observations) is not np.ndarray:
        return
    for key, column in columns_of(observations).items():
        count = categories.get(key, 0)
        if count and (column.size != len(column) or not 0 <= column.min() <= column.max() < count):
            raise InputError(
                f"categories says that {key or 'each observation'} is one number from 0 to "
                f"{count - 1}, which is not so. Correct or remove categories."
            )


def describe(
    observations: Rows, categories: Mapping[str, int], layout: str | None = None
) -> tuple[Part, ...]:
    """Work out the parts. `layout` overrides the guess for images, as in "CHW" or "flat"."""
    parts = []
    for key, column in columns_of(take(observations, slice(1))).items():
        shape, count = column.shape[1:], categories.get(key, 0)
        if not count and not shape and column.dtype.kind in "iu":
            least, most = _span(observations, key)
            count = int(most) + 1 if least >= 0 else 0
        if count > MOST_CATEGORIES:
            raise InputError(
                f"The observations are {count:,} categories; the limit is {MOST_CATEGORIES:,}. "
                "Number them from 0, or give a quantity as floats."
            )
        axes = _guess_layout(shape)
        if layout is not None and (len(shape) > 1 or not key):
            axes = "" if layout.lower() == "flat" else layout.upper()
            known = set("HW") <= set(axes) <= set("SCHW") and len(set(axes)) == len(axes)
            if axes and not (known and len(axes) == len(shape)):
                raise InputError(
                    f"The layout {layout!r} does not fit observations of shape {shape}. Give one "
                    'letter per axis (H, W, C for channels, S for a stack), or "flat".'
                )
        divisor = 255.0 if axes and column.dtype == np.uint8 else 1.0
        parts.append(Part(key, shape, count, axes, divisor))
    if layout and layout.lower() != "flat" and not any(part.layout for part in parts):
        raise InputError(f"No part of the observations is an image. Leave layout {layout!r} out.")
    return tuple(parts)


def in_words(parts: Sequence[Part]) -> str:
    def one(part: Part) -> str:
        if part.categories:
            return f"one of {part.categories} categories"
        if part.layout:
            return f"an image {part.shape} with layout {part.layout}"
        return f"a vector of {int(np.prod(part.shape))} numbers"

    return ", ".join(f"{part.key}: {one(part)}" if part.key else one(part) for part in parts)
