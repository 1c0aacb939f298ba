"""What observations are: categories, vectors or images, alone or as the parts of a Dict.

Many observations are always one array. Dict and Tuple observations become a structured array.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from statemetric.envs.pixels import SMALLEST_IMAGE_SIDE
from statemetric.envs.spaces import Categories, leaves, ranges_of
from statemetric.envs.spaces import categories_of as categories_of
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


def _from_tensor(tensor: Any) -> NDArray[Any]:
    tensor = tensor.detach().cpu()
    return (tensor.float() if "bfloat16" in str(tensor.dtype) else tensor).numpy()


def as_batch(observations: Any) -> Any:
    """`Rows` from an array, a tensor, a Dict of batches or a list of observations."""
    if hasattr(observations, "detach"):
        return _from_tensor(observations)
    if hasattr(observations, "shape") and hasattr(observations, "dtype"):
        return observations
    if isinstance(observations, Mapping):
        return from_columns(leaves(observations))
    if isinstance(observations, Sequence) and not isinstance(observations, str) and observations:
        return stack(observations)
    raise InputError(f"Expected an array with one observation per row, not {observations!r:.60}.")


def as_column(name: str, given: Any) -> NDArray[Any]:
    try:
        return np.asarray(_from_tensor(given) if hasattr(given, "detach") else given)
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
    categories: int = 0  # for a discrete part, the width of its one-hot code
    layout: str = ""  # for an image, its axes: Height, Width, Channel, Stack
    divisor: float = 1.0  # 255 for pixels in bytes
    ranges: tuple[tuple[int, int], ...] = ()  # each entry's (start, stop), if not one from 0

    def __post_init__(self) -> None:
        object.__setattr__(self, "ranges", tuple(map(tuple, self.ranges)))  # JSON has lists

    @classmethod
    def discrete(cls, key: str, shape: tuple[int, ...], categories: Categories) -> "Part":
        if isinstance(categories, int):
            return cls(key, shape, categories)
        return cls(key, shape, sum(stop - start for start, stop in categories), ranges=categories)

    @property
    def entries(self) -> tuple[tuple[int, int], ...]:
        """The (start, stop) of each number in a discrete part."""
        return ranges_of(self.ranges or self.categories)

    @property
    def values_in_words(self) -> str:
        spans = [f"{start} to {stop - 1}" for start, stop in self.entries]
        return f"from {listed(spans if len(set(spans)) > 1 else spans[:1], 10)}"

    def holds(self, batch: NDArray[Any]) -> bool:
        """Whether every row is a member of this discrete part."""
        values, (starts, stops) = batch.reshape(len(batch), -1), np.transpose(self.entries)
        fits = values.shape[1] == len(starts) and ((starts <= values) & (values < stops)).all()
        return bool(fits and (values.dtype.kind != "f" or (values % 1 == 0).all()))

    def codes(self, batch: NDArray[Any]) -> NDArray[np.int64]:
        """(rows, entries): where a discrete part's one-hot code has its ones."""
        starts, stops = np.transpose(self.entries)
        return batch.reshape(len(batch), -1).astype(np.int64) + np.cumsum(stops - starts) - stops

    def one_hot(self, batch: NDArray[Any]) -> NDArray[np.float32]:
        ones = np.zeros((len(batch), self.categories), np.float32)
        np.put_along_axis(ones, self.codes(batch), 1, 1)
        return ones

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


def check_categories(
    values: Rows, categories: Mapping[str, Categories], name: str = "categories"
) -> None:
    """Check the stated ranges of discrete parts, unless that would read from disk."""
    if type(values) is not np.ndarray:
        return
    for key, column in columns_of(values).items():
        part = Part.discrete(key, column.shape[1:], categories.get(key, 0))
        if part.categories and not all(part.holds(column[rows]) for rows in chunks(column)):
            count = f"{len(part.entries)} numbers" if len(part.entries) > 1 else "one number"
            raise InputError(
                f"{name} says that {key or 'each row'} is {count} {part.values_in_words}, which "
                f"is not so. Correct or remove {name}."
            )


def _axes(shape: tuple[int, ...], layout: str) -> str:
    axes = "" if layout.lower() == "flat" else layout.upper()
    known = set("HW") <= set(axes) <= set("SCHW") and len(set(axes)) == len(axes)
    if axes and not (known and len(axes) == len(shape)):
        raise InputError(
            f"The layout {layout!r} does not fit observations of shape {shape}. Give one "
            'letter per axis (H, W, C for channels, S for a stack), or "flat".'
        )
    return axes


def describe(
    observations: Rows, categories: Mapping[str, Categories], layout: str | None = None
) -> tuple[Part, ...]:
    """Work out the parts. `layout` overrides the guess for images, as in "CHW" or "flat"."""
    parts = []
    for key, column in columns_of(take(observations, slice(1))).items():
        shape, stated = column.shape[1:], categories.get(key, 0)
        if not stated and not shape and column.dtype.kind in "iu":
            least, most = _span(observations, key)
            stated = int(most) + 1 if least >= 0 else 0
        part, axes = Part.discrete(key, shape, stated), _guess_layout(shape)
        if layout is not None and (len(shape) > 1 or not key):
            axes = _axes(shape, layout)
        # A picture of bits needs no code, and one of shades would have too long a code.
        is_picture = layout or not 2 * len(part.entries) < part.categories <= MOST_CATEGORIES
        if axes and is_picture:
            part = Part(key, shape, 0, axes, 255.0 if column.dtype == np.uint8 else 1.0)
        elif part.categories > MOST_CATEGORIES:
            raise InputError(
                f"The observations are {part.categories:,} categories; the limit is "
                f"{MOST_CATEGORIES:,}. Number them from 0, or give a quantity as floats."
            )
        parts.append(part)
    if layout and layout.lower() != "flat" and not any(part.layout for part in parts):
        raise InputError(f"No part of the observations is an image. Leave layout {layout!r} out.")
    return tuple(parts)


def in_words(parts: Sequence[Part]) -> str:
    def one(part: Part) -> str:
        if len(part.ranges) > 1:
            return f"{len(part.ranges)} discrete values, one-hot in {part.categories} numbers"
        if part.categories:
            return f"one of {part.categories} categories"
        if part.layout:
            return f"an image {part.shape} with layout {part.layout}"
        return f"a vector of {int(np.prod(part.shape))} numbers"

    return ", ".join(f"{part.key}: {one(part)}" if part.key else one(part) for part in parts)
