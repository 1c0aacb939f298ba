"""Ground-truth factors: named columns of numbers, or of strings that become integer codes."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from statemetric.buffers.observations import as_column
from statemetric.errors import InputError

Words = tuple[tuple[str, ...], ...]  # per column, what each code stands for; () for numbers


class Factors(NamedTuple):
    values: NDArray[Any]  # (rows, factors)
    names: tuple[str, ...] | None
    words: Words | None  # None if every column holds numbers


def is_categorical(column: Any) -> bool:
    """Whether pandas marks it so."""
    return getattr(getattr(column, "dtype", None), "name", None) == "category"


def _columns(given: Any) -> list[Any]:
    return [given] if is_categorical(given) else list(_as_table(given).T)


def _named_columns(given: Any) -> dict[str, NDArray[Any]] | None:
    if isinstance(given, Mapping):
        keys = list(given)
    elif hasattr(given, "columns"):  # a data frame
        keys = list(given.columns)
    elif not (keys := list(getattr(getattr(given, "dtype", None), "names", None) or [])):
        return None
    columns = {}
    for key in keys:
        block = _columns(given[key])
        for i, column in enumerate(block):
            name = f"{key}[{i}]" if len(block) > 1 else str(key)
            if name in columns and keys.count(key) == 1:
                raise InputError(f'Two factors are named "{name}". Rename one.')
            columns[name] = column
    if len({len(column) for column in columns.values()}) != 1:
        raise InputError("Each factor needs one value per row.")
    return columns


def _as_table(given: Any) -> NDArray[Any]:
    table = as_column("factors", given)
    if not table.ndim or not table.size:
        raise InputError(f"The factors have shape {table.shape}. Give one row per observation.")
    return table.reshape(len(table), -1)


def _coded(column: NDArray[Any]) -> tuple[NDArray[Any], tuple[str, ...]]:
    if column.dtype.kind in "biuf":
        return column, ()
    if column.dtype.kind not in "OSTU":
        raise InputError(f"A factor is {column.dtype}. Give real numbers or strings.")
    cells = [c.decode(errors="replace") if isinstance(c, bytes) else c for c in column.tolist()]
    if not is_categorical(column):
        # Beside a column of words, NumPy makes text of the numbers too.
        with suppress(TypeError, ValueError):
            return np.array(cells, np.float64), ()
    words, codes = np.unique([str(cell) for cell in cells], return_inverse=True)
    return codes, tuple(words.tolist())


def _is_list(value: object) -> bool:
    return isinstance(value, Collection) and not isinstance(value, str)


def read_factors(
    given: Any, names: Sequence[str] | None = None, words: Sequence[Sequence[str]] | None = None
) -> Factors:
    """From an array, a data frame or a dict of columns. `words` explains codes made earlier."""
    named = _named_columns(given)
    values = _as_table(given) if named is None and not is_categorical(given) else None
    if values is None or values.dtype.kind not in "biuf":
        columns = named.values() if named else _columns(given)
        coded, found = zip(*map(_coded, columns), strict=True)
        values, words = np.column_stack(coded), found if any(found) else words
    if names is None and named:
        names = list(named)
    for label, listed in (("factor_names", names), ("factor_words", words)):
        if listed is not None and (not _is_list(listed) or len(listed) != values.shape[1]):
            raise InputError(
                f"{label} must have one entry for each of the {values.shape[1]} factors, "
                f"not {listed!r:.60}."
            )
    for codes, listed in zip(values.T, words or (), strict=False):
        if not _is_list(listed) or (len(listed) and not np.isin(codes, range(len(listed))).all()):
            raise InputError(f"factor_words needs a word for each code, not {listed!r:.60}.")
    return Factors(
        values,
        None if names is None else tuple(map(str, names)),
        tuple(tuple(map(str, column)) for column in words) if words and any(words) else None,
    )
