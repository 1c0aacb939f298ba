"""The parts of a Gymnasium space, and which of them are discrete."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from statemetric.errors import InputError, check_count

# One number from 0 to n - 1, or else the (start, stop) of each entry of a flattened array.
Categories = int | tuple[tuple[int, int], ...]


def leaves(value: Any, prefix: str = "") -> dict[str, Any]:
    """The members of a nested Dict or Tuple (of spaces or values) by path. "" if it is neither."""
    if isinstance(value, Mapping):
        members = list(value.items())
    elif isinstance(value, tuple | spaces.Tuple):
        members = list(enumerate(value))
    else:
        return {prefix.removesuffix("/"): value}
    found = [leaf for key, part in members for leaf in leaves(part, f"{prefix}{key}/").items()]
    if len(by_path := dict(found)) < len(found):
        raise InputError(
            f"Two parts of one observation share a path among {[*by_path]}. Rename one."
        )
    return by_path


def as_categories(name: str, given: Any) -> Categories:
    """From a count, or a list with a count or a (start, stop) for each entry."""
    if not isinstance(given, list | tuple | np.ndarray):
        check_count(name, given, 0)
        return int(given)
    try:
        table = np.array([(0, entry) if np.ndim(entry) == 0 else entry for entry in given])
    except ValueError:
        table = np.zeros(0)
    if table.dtype.kind not in "iu" or table.shape[1:] != (2,) or (np.diff(table) < 1).any():
        raise InputError(
            f"{name} must be a number of categories, or a list with such a number or a "
            f"(start, stop) for each entry, not {given!r:.60}."
        )
    ranges = tuple((start, stop) for start, stop in table.tolist())
    return ranges[0][1] if len(ranges) == 1 and ranges[0][0] == 0 else ranges


def ranges_of(categories: Categories) -> tuple[tuple[int, int], ...]:
    return ((0, categories),) if isinstance(categories, int) else categories


def _bounds(part: Any) -> NDArray[np.int64] | None:
    """(entries, 2): the start and stop of each entry of a discrete space."""
    if isinstance(part, spaces.MultiBinary):
        return np.tile([0, 2], (math.prod(part.shape), 1))
    if not isinstance(part, spaces.Discrete | spaces.MultiDiscrete):
        return None
    starts = np.ravel(part.start).astype(np.int64)
    sizes = np.ravel(part.n if isinstance(part, spaces.Discrete) else part.nvec).astype(np.int64)
    return np.column_stack([starts, starts + sizes])


def categories_of(space: spaces.Space[Any]) -> dict[str, Categories]:
    """Of each discrete part, by its path."""
    bounds = {key: _bounds(part) for key, part in leaves(space).items()}
    return {key: as_categories(key, own) for key, own in bounds.items() if own is not None}


def is_discrete(space: spaces.Space[Any]) -> bool:
    return all(_bounds(part) is not None for part in leaves(space).values())


def _entries(space: spaces.Space[Any]) -> list[tuple[int, int]]:
    return [entry for own in categories_of(space).values() for entry in ranges_of(own)]


def n_members(space: spaces.Space[Any]) -> int:
    """Of a discrete space."""
    return math.prod(stop - start for start, stop in _entries(space))


def member_index(space: spaces.Space[Any], value: Any) -> int:
    """Numbers a discrete space's members from 0, with the last entry changing fastest."""
    parts, index = leaves(value), 0
    numbers = np.concatenate([np.ravel(parts[key]) for key in leaves(space)])
    for number, (start, stop) in zip(numbers, _entries(space), strict=True):
        index = index * (stop - start) + int(number) - start
    return index


def member(space: spaces.Space[Any], index: int) -> Any:
    """The inverse of `member_index`."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts = dict(space.items() if isinstance(space, spaces.Dict) else enumerate(space))
        own = np.unravel_index(index, [n_members(part) for part in parts.values()])
        found = {key: member(parts[key], int(i)) for key, i in zip(parts, own, strict=True)}
        return found if isinstance(space, spaces.Dict) else tuple(found.values())
    starts, stops = np.transpose(_entries(space))
    value = (starts + np.unravel_index(index, stops - starts)).reshape(space.shape)
    return int(value) if isinstance(space, spaces.Discrete) else value.astype(space.dtype)
